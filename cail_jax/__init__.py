"""Imitation learning from pixels in JAX.

The public interface is the `cail-jax` command, the names below, and the `__all__` of `cail_jax.augment`,
`.demos`, `.losses`, `.methods`, `.networks`, `.occupancy`, `.replay`, `.sweep.script` and `.tasks`. Every
other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cail_jax.api import load_actor, load_encoder, load_policy, load_reward, train
    from cail_jax.errors import UserError
    from cail_jax.standalone import make_agent

__all__ = ["UserError", "load_actor", "load_encoder", "load_policy", "load_reward", "make_agent", "train"]

_HOMES = {
    "UserError": "errors",
    "load_actor": "api",
    "load_encoder": "api",
    "load_policy": "api",
    "load_reward": "api",
    "make_agent": "standalone",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    """They are loaded on first use, so that importing the losses loads no simulator."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"cail_jax.{_HOMES[name]}"), name)
