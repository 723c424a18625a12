"""The image encoder that agent and discriminator share."""

import math

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.networks.convolution import convolve
from cail_jax.types import Array, PyTree


class Encoder(nn.Module):
    """Unpadded convolutions with ReLU. With no layers it passes state vectors through."""

    channels: tuple[int, ...]
    kernels: tuple[int, ...]
    strides: tuple[int, ...]
    differences: bool

    @staticmethod
    def from_config(config: ConfigDict) -> "Encoder":
        layers = (config.encoder_channels, config.encoder_kernels, config.encoder_strides)
        channels, kernels, strides = (
            tuple(sizes) if config.observation == "pixels" else () for sizes in layers
        )
        return Encoder(channels, kernels, strides, config.encoder_input == "differences")

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, 3) uint8 into the (B, H, W, 3K) floats that the first layer reads."""
        if not self.channels:
            return observation
        images = [observation[:, k].astype(jnp.float32) for k in range(observation.shape[1])]
        if not self.differences:
            return jnp.concatenate(images, axis=-1) / 255 - 0.5
        motion = [images[k + 1] - images[k] for k in range(len(images) - 1)]
        return jnp.concatenate([*motion, images[-1] - 127.5], axis=-1) * (4 / 255)

    @nn.nowrap
    def features(self, params: PyTree, observation: Array) -> Array:
        return jnp.asarray(self.apply(params, self.inputs(observation)))

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = nn.initializers.orthogonal(math.sqrt(2))
        for i, (channels, size, stride) in enumerate(
            zip(self.channels, self.kernels, self.strides, strict=True)
        ):
            kernel = self.param(f"kernel_{i}", init, (size, size, x.shape[-1], channels))
            bias = self.param(f"bias_{i}", nn.initializers.zeros, (channels,))
            x = nn.relu(convolve(x, kernel, stride) + bias)
        return x.reshape(len(x), -1)
