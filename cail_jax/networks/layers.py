"""A stack of convolutions with ReLU, in the form that is fastest for its size and platform."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from cail_jax.networks.convolution import convolve
from cail_jax.types import Array

Weights = Sequence[tuple[Array, Array]]
"""Each layer's square kernel, (k, k, I, O), and bias."""

# Past this many values for one image, a batch's patches no longer stay in a CPU's cache.
_MOST_UNFOLDED = 2**15


def apply_layers(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """Unpadded layers over (B, H, W, C)."""
    size, unfolded = x.shape[1], []
    for (kernel, _), stride in zip(weights, strides, strict=True):
        size = (size - len(kernel)) // stride + 1
        unfolded.append(size**2 * kernel.size // kernel.shape[-1])
    if not weights or max(unfolded) > _MOST_UNFOLDED:
        return convolved(x, weights, strides)
    return lax.platform_dependent(
        x,
        weights,
        cpu=lambda x, weights: multiplied(x, weights, strides),
        default=lambda x, weights: convolved(x, weights, strides),
    )


def convolved(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    for (kernel, bias), stride in zip(weights, strides, strict=True):
        x = jax.nn.relu(convolve(x, kernel, stride) + bias)
    return x


def multiplied(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """The same as products with unfolded patches. The batch goes last, so unfolding copies whole rows."""
    # Fused into the unfolding, all that makes the input would be repeated for every patch that reads it.
    with set_xla_metadata(inlineable="false"):
        x = jax.jit(lambda x: x.transpose(3, 1, 2, 0))(x)
    for (kernel, bias), stride in zip(weights, strides, strict=True):
        (channels, height, width, batch), size = x.shape, len(kernel)
        rows, columns = ((side - size) // stride + 1 for side in (height, width))
        i, j, channel, row, column = np.ogrid[:size, :size, :channels, :rows, :columns]
        pixels = (channel * height + i + stride * row) * width + j + stride * column
        patches = x.reshape(-1, batch).at[pixels.ravel()].get(mode="promise_in_bounds")
        products = kernel.reshape(-1, len(bias)).T @ patches.reshape(size * size * channels, -1)
        x = jax.nn.relu(products + bias[:, None]).reshape(-1, rows, columns, batch)
    return x.transpose(3, 1, 2, 0)
