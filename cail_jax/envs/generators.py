"""Seeds Python's and NumPy's global generators for a task's own code, and gives the user's back after it."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


def _state() -> tuple[Any, Any]:
    numpys: Any = np.random.get_state(legacy=False)
    if numpys["bit_generator"] == "MT19937":
        numpys["state"]["key"] = numpys["state"]["key"].tolist()  # NumPy takes a list far faster.
    return random.getstate(), numpys


def _set_state(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


class Generators:
    """Inside `with`, the global generators start from `seed`, or go on from the last block's end."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._own: tuple[Any, Any] | None = None

    def __enter__(self) -> None:
        self._users = _state()
        if self._own:
            _set_state(self._own)
        else:
            # Both are Mersenne Twisters, which Python seeds in another way, so their streams differ.
            random.seed(self._seed)
            np.random.seed(self._seed)

    def __exit__(self, *error: object) -> None:
        self._own = _state()
        _set_state(self._users)


@contextlib.contextmanager
def without_draws() -> Iterator[None]:
    """Raises `ValueError` if the block, which traces a function, draws from a global generator."""
    with Generators(0):
        before = _state()
        yield
        after = _state()
    if before != after:
        raise ValueError(
            "it draws from `random` or `numpy.random`, which would happen only once, as JAX traces it; "
            "draw with `jax.random` from the key of `reset`"
        )
