"""Imitation learning from pixels in JAX.

The public interface is the `cail-jax` command, the names below, `cail_jax.losses`, `cail_jax.occupancy` and
`cail_jax.tasks`. Every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cail_jax.api import load_policy, train
    from cail_jax.types import UserError

__all__ = ["UserError", "load_policy", "train"]


def __getattr__(name: str) -> Any:
    """They are loaded on first use, so that importing the losses loads no simulator."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("cail_jax.api"), name)
