"""The image encoder that agent and discriminator share."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from cail_jax.networks.layers import apply_layers
from cail_jax.networks.patches import PatchEncoder
from cail_jax.parallel import Devices
from cail_jax.types import Array, LastLayer, PyTree

_SLOWEST_TRACKING = 1e-4


def tracking_rate(updates: Array) -> Array:
    """A batch's weight in the running moments of states: a plain mean at first, and then a moving one."""
    return jnp.maximum(1 / (updates + 1), _SLOWEST_TRACKING)


class Encoder(nn.Module):
    """Unpadded convolutions with ReLU. With no layers it standardises state vectors instead."""

    channels: tuple[int, ...]
    kernels: tuple[int, ...]
    strides: tuple[int, ...]
    differences: bool
    dtype: str = "float32"
    """Of the arithmetic and the features. Weights are float32."""

    @staticmethod
    def from_config(config: ConfigDict) -> "Encoder":
        layers = (config.encoder_channels, config.encoder_kernels, config.encoder_strides)
        channels, kernels, strides = (
            tuple(sizes) if config.observation == "pixels" else () for sizes in layers
        )
        return Encoder(
            channels, kernels, strides, config.encoder_input == "differences", config.compute_dtype
        )

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, C) uint8 into the (B, H, W, KC) floats that the first layer reads."""
        if not self.channels:
            return observation
        batch, stack, height, width, _ = observation.shape
        x = observation.astype(jnp.float32)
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
    def features(self, params: PyTree, observation: Array) -> Array:
        return jnp.asarray(self.apply(params, self.inputs(observation)))

    @nn.nowrap
    def last_layer(self, params: PyTree, observation: Array, score: Callable[[Array], Array]) -> LastLayer:
        """`score` reads features."""
        features, first, step = self.features(params, observation), 0.0, 1
        for size, stride in zip(self.kernels, self.strides, strict=True):
            first, step = first + step * (size - 1) / 2, step * stride
        side = math.isqrt(features.shape[1] // self.channels[-1])
        activations = features.reshape(len(features), side, side, -1)
        return LastLayer(activations, lambda x: score(x.reshape(features.shape)), first, step)

    @nn.nowrap
    def track(self, params: PyTree, observation: Array, updates: Array, devices: Devices) -> PyTree:
        """Moves the mean and variance of states toward a batch's."""
        if self.channels:
            return params
        rate = tracking_rate(updates)
        old, mean = params["params"], devices.mean(observation.mean(axis=(0, 1)))
        new = {"mean": mean, "variance": devices.mean(jnp.mean((observation - mean) ** 2, axis=(0, 1)))}
        return {"params": optax.incremental_update(new, old, rate)}

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if not self.channels:
            mean = self.param("mean", nn.initializers.zeros, x.shape[-1:])
            variance = self.param("variance", nn.initializers.ones, x.shape[-1:])
            x = (x - jax.lax.stop_gradient(mean)) * jax.lax.rsqrt(jax.lax.stop_gradient(variance) + 1e-4)
        init, inputs, weights = nn.initializers.orthogonal(math.sqrt(2)), x.shape[-1], []
        for i, (channels, size) in enumerate(zip(self.channels, self.kernels, strict=True)):
            kernel = self.param(f"kernel_{i}", init, (size, size, inputs, channels))
            weights.append((kernel, self.param(f"bias_{i}", nn.initializers.zeros, (channels,))))
            inputs = channels
        x, weights = jax.tree.map(lambda value: value.astype(self.dtype), (x, weights))
        return apply_layers(x, weights, self.strides).reshape(len(x), -1)


def make_encoder(config: ConfigDict) -> Encoder | PatchEncoder:
    if config.encoder == "patch" and config.observation == "pixels":
        differences = config.encoder_input == "differences"
        return PatchEncoder(tuple(config.encoder_widths), differences, config.compute_dtype)
    return Encoder.from_config(config)
