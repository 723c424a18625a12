"""Augmentation of observations."""

import jax
import jax.numpy as jnp

from cail_jax.parallel import Devices
from cail_jax.types import Array


def shift(observation: Array, offsets: Array) -> Array:
    """Reads stack b of (B, K, H, W, C) images at `offsets[b]` = (down, right), repeating the edge pixels."""
    height, width = observation.shape[2:4]

    def read(stack: Array, offset: Array) -> Array:
        rows = jnp.clip(jnp.arange(height) + offset[0], 0, height - 1)
        columns = jnp.clip(jnp.arange(width) + offset[1], 0, width - 1)
        return stack.at[:, rows[:, None], columns].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.vmap(read)(observation, offsets)


def random_shift(key: Array, observation: Array, pad: int, devices: Devices) -> Array:
    """The same as replicate-padding each stack by `pad` and cropping it back at a random place."""
    if pad == 0:
        return observation
    return shift(observation, devices.draw(jax.random.randint, key, (len(observation), 2), -pad, pad + 1))
