"""The convolutional encoder of DrQ-v2."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.networks.encoder import Encoder
from cail_jax.networks.heads import orthogonal_for_relu
from cail_jax.networks.layers import apply_layers
from cail_jax.types import Array, LastLayer, PyTree


class ConvEncoder(Encoder):
    """Unpadded convolutions with ReLU, over observations of (B, K, H, W, C) uint8."""

    channels: tuple[int, ...] = (32, 32, 32, 32)
    kernels: tuple[int, ...] = (3, 3, 3, 3)
    strides: tuple[int, ...] = (2, 1, 1, 1)
    differences: bool = False
    """Whether the input is the differences between a stack's images, in place of the images."""
    dtype: str = "float32"
    """The type of the arithmetic and the features. Weights are float32."""
    form: str = "auto"
    """How a CPU computes the layers: `plain`, `chunked`, `unfolded`, or `auto` to choose by their size."""

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, C) uint8 into the (B, H, W, KC) floats that the first layer reads."""
        batch, stack, height, width, _ = observation.shape
        # Without the barrier a GPU would look up each pixel in replay anew, for every window that reads it.
        x = jax.lax.optimization_barrier(observation).astype(jnp.float32)
        if self.differences:
            # How the newest image differs from each earlier one, and from its own mean.
            is_newest = np.arange(stack).reshape(-1, 1, 1, 1) == stack - 1
            x = (x[:, -1:] - jnp.where(is_newest, x[:, -1:].mean(axis=(2, 3, 4), keepdims=True), x)) * (
                4 / 255
            )
        else:
            x = x / 255 - 0.5
        return x.transpose(0, 2, 3, 1, 4).reshape(batch, height, width, -1)

    @nn.nowrap
    def last_layer(self, params: PyTree, observation: Array, score: Callable[[Array], Array]) -> LastLayer:
        features, first, step = self.features(params, observation), 0.0, 1
        for size, stride in zip(self.kernels, self.strides, strict=True):
            first, step = first + step * (size - 1) / 2, step * stride
        side = math.isqrt(features.shape[1] // self.channels[-1])
        activations = features.reshape(len(features), side, side, -1)
        return LastLayer(activations, lambda x: score(x.reshape(features.shape)), first, step)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs, weights = x.shape[-1], []
        for i, (channels, size) in enumerate(zip(self.channels, self.kernels, strict=True)):
            kernel = self.param(f"kernel_{i}", orthogonal_for_relu, (size, size, inputs, channels))
            weights.append((kernel, self.param(f"bias_{i}", nn.initializers.zeros, (channels,))))
            inputs = channels
        x, weights = jax.tree.map(lambda value: value.astype(self.dtype), (x, weights))
        return apply_layers(x, weights, tuple(self.strides), self.form).reshape(len(x), -1)
