"""Keeps XLA from fusing an operation with its neighbours, where that makes a CPU slower."""

from collections.abc import Callable

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from cail_jax.types import Array


def unfused(function: Callable[..., Array], *args: Array) -> Array:
    """Returns `function(*args)`, compiled as a call that XLA does not inline."""
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*args)
