"""An encoder that reads where colours differ, and not what they are."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from cail_jax.fusion import unfused
from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.types import Array

_NEIGHBOURHOOD = 1 / 16
"""How far a pixel's surroundings reach to each side, as a share of the image."""
_FAINT = 0.02
"""Contrasts are divided by their root mean square plus this, so that a blank image stays blank."""


class ContrastEncoder(ConvEncoder):
    """Convolutions over how far each pixel's colour is from that around it, and from its own a step before.

    Exchanging or inverting the colour channels does not change its features. It takes grey images too.
    """

    channels: tuple[int, ...] = (24, 32, 48)
    kernels: tuple[int, ...] = (4, 3, 3)
    strides: tuple[int, ...] = (2, 2, 2)
    form: str = "unfolded"

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, C) uint8 into (B, H, W, 2K - 1) floats."""
        x = unfused(lambda x: jnp.moveaxis(jnp.float32(x) / 255, -1, 0), observation)
        rows, columns = map(_averaging, x.shape[-2:])
        in_space, in_time = _length(x - rows @ (x @ columns.T)), _length(x[:, :, 1:] - x[:, :, :-1])
        usual = jnp.sqrt(jnp.mean(in_space**2, axis=(1, 2, 3), keepdims=True)) + _FAINT
        return jnp.moveaxis(jnp.concatenate([in_space, in_time], axis=1) / usual - 0.5, 1, -1)


def _averaging(size: int) -> np.ndarray:
    """Returns the matrix that takes the mean over each place's neighbourhood, (size, size)."""
    is_near = np.abs(np.arange(size)[:, None] - np.arange(size)) <= size * _NEIGHBOURHOOD
    return (is_near / is_near.sum(axis=1, keepdims=True)).astype(np.float32)


def _length(colours: Array) -> Array:
    """Returns the length of RGB differences on the first axis. A grey one counts for all three channels."""
    return jnp.sqrt(sum(channel**2 for channel in colours) * (3 / len(colours)))
