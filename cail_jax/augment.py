"""Augmentation of observations."""

import jax
import jax.numpy as jnp
from jax import lax

from cail_jax.parallel import Devices
from cail_jax.types import Array


def shift(observation: Array, offsets: Array, pad: int) -> Array:
    """Replicate-pads (B, K, H, W, C) images and crops stack b back to size at `offsets[b]` = (top, left)."""
    batch, stack, height, width, channels = observation.shape
    padded = jnp.pad(observation, [(0, 0), (0, 0), (pad, pad), (pad, pad), (0, 0)], mode="edge")

    def crop(images: Array, offset: Array) -> Array:
        return lax.dynamic_slice(
            images, (0, offset[0], offset[1] * channels), (stack, height, width * channels)
        )

    rows = padded.reshape(batch, stack, height + 2 * pad, -1)
    return jax.vmap(crop)(rows, offsets).reshape(observation.shape)


def random_shift(key: Array, observation: Array, pad: int, devices: Devices) -> Array:
    """Moves each stack as a whole by up to `pad` pixels along each axis."""
    if pad == 0:
        return observation
    return shift(
        observation, devices.draw(jax.random.randint, key, (len(observation), 2), 0, 2 * pad + 1), pad
    )
