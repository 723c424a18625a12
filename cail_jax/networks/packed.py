"""A stack of convolutions with ReLU for an accelerator, with neighbouring pixels packed into channels.

A GPU's matrix units take 64 channels at a time, so narrower layers leave them half idle, and cuDNN does not
use them at all for an image's 9 channels. Here each row is read as groups of a few pixels, which is only a
reshape, and each kernel is laid out to map groups to groups. The function and its weights are unchanged.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from cail_jax.networks.convolution import convolve_on_accelerator
from cail_jax.types import Array

Weights = Sequence[tuple[Array, Array]]
"""Each layer's square kernel, (k, k, I, O), and bias."""

_FULL_CHANNELS, _MOST_PIXELS, _ALIGNED_CHANNELS = 64, 4, 8


def packed(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """Applies unpadded layers to (B, H, W, C), so that cuDNN computes each with its bias and its ReLU."""
    width = x.shape[2]
    for (kernel, _), stride in zip(weights, strides, strict=True):
        width = (width - len(kernel)) // stride + 1
    return _columns(x, weights, strides, width)


def _columns(x: Array, weights: Weights, strides: Sequence[int], width: int) -> Array:
    """Returns `width` columns of the last layer's output. Any past the true edge are of a padded image."""
    (*earlier, (kernel, bias)), stride = weights, strides[-1]
    pixels = max(1, min(_FULL_CHANNELS // len(bias), _MOST_PIXELS))
    # A group of output reads `reach` columns, which span `taps` groups of the input.
    groups, step, reach = math.ceil(width / pixels), pixels * stride, (pixels - 1) * stride + len(kernel)
    taps = math.ceil(reach / step)
    needed = (groups + taps - 1) * step
    x = _columns(x, earlier, strides[:-1], needed) if earlier else _resized(x, 2, needed)
    x = x.reshape(*x.shape[:2], -1, step * x.shape[3])
    kernel = _for_groups(kernel, pixels, stride, taps * step)
    kernel = kernel.reshape(len(kernel), taps, -1, kernel.shape[3])
    if not earlier:
        # The image has to be copied anyway, so each group takes all the columns that it reads.
        used = reach * kernel.shape[2] // step
        x = jnp.concatenate([x[:, :, tap : tap + groups] for tap in range(taps)], 3)[..., :used]
        kernel = kernel.reshape(len(kernel), 1, -1, kernel.shape[3])[:, :, :used]
    channels = math.ceil(x.shape[3] / _ALIGNED_CHANNELS) * _ALIGNED_CHANNELS
    x, kernel = _resized(x, 3, channels), _resized(kernel, 2, channels)
    y = _relu(convolve_on_accelerator(x, kernel, (stride, 1)) + jnp.tile(bias, pixels))
    return y.reshape(*y.shape[:2], -1, len(bias))[:, :, :width]


def _for_groups(kernel: Array, pixels: int, stride: int, width: int) -> Array:
    """Returns the kernel, (k, width, I, pixels * O), that gives that many neighbouring outputs at once."""
    size, outputs = len(kernel), kernel.shape[3]

    def placed(pixel: int) -> Array:
        columns = pixel * stride, width - size - pixel * stride
        return jnp.pad(kernel, [(0, 0), columns, (0, 0), (pixel * outputs, (pixels - 1 - pixel) * outputs)])

    return sum(map(placed, range(1, pixels)), placed(0))


def _resized(x: Array, axis: int, size: int) -> Array:
    """Cuts an axis to `size`, or pads it with zeros."""
    edges = [(0, size - length if each == axis else 0, 0) for each, length in enumerate(x.shape)]
    return x if x.shape[axis] == size else lax.pad(x, jnp.zeros((), x.dtype), edges)


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Returns max(x, 0). Its slope is read from its output, so that its input need not be kept."""
    # Without the barrier XLA rewrites the slope in terms of the input.
    return lax.optimization_barrier(jnp.maximum(x, 0))


_relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))
