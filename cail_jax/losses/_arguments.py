"""Checks on the losses' arguments."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cail_jax.types import Array


def checked(**arguments: tuple[ArrayLike, str]) -> list[Array]:
    """Checks the shapes of arrays, and returns them in at least float32.

    Each keyword is an array and the names of its axes, as in `view=(x, "N D")`. Axes of one name must be
    equally long, and none may be empty. Nothing is broadcast.
    """
    sizes: dict[str, int] = {}
    arrays = []
    for name, (value, names) in arguments.items():
        array, axes = jnp.asarray(value), names.split()
        wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
        shape = tuple(sizes.setdefault(*axis) for axis in zip(axes, array.shape, strict=False))
        if array.ndim != len(axes) or array.shape != shape or not array.size:
            raise ValueError(f"{name} must have shape ({wanted}) with no empty axis, not {array.shape}")
        arrays.append(array.astype(jnp.promote_types(array.dtype, jnp.float32)))
    return arrays


def check_scalar(name: str, value: ArrayLike, wanted: str, holds: Callable[[float], bool]) -> None:
    """Raises `ValueError` unless `value` is a scalar for which `holds` is true, as `wanted` describes.

    Under tracing only the shape is checked.
    """
    if jnp.ndim(value) != 0:
        raise ValueError(f"{name} must be a scalar, not of shape {jnp.shape(value)}")
    if not isinstance(value, jax.core.Tracer) and not holds(float(np.asarray(value))):
        raise ValueError(f"{name} must be {wanted}, not {value}")
