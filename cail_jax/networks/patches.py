"""An encoder over patches that do not overlap, so that each layer is one matrix product."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from cail_jax.networks.product import product
from cail_jax.parallel import Devices
from cail_jax.types import Array, LastLayer, PyTree

_PATCH = 4
"""The side of a patch. As bytes, its rows are whole 32-bit words, which are faster to rearrange."""
_BLOCK = 2 * _PATCH


class PatchEncoder(nn.Module):
    """Three layers with ReLU: over 4x4 pixels, over 2x2 of those, and over the whole image.

    Images are padded at the bottom and the right to a multiple of 8.
    """

    widths: tuple[int, ...]
    differences: bool
    dtype: str = "float32"
    """Of the arithmetic and the features. Weights are float32."""

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, C) uint8 into floats, (B, H/8, W/8, 4 patches, K, 16C)."""
        batch, stack, size, _, colours = observation.shape
        side, edge = -(-size // _BLOCK), (0, -size % _BLOCK)
        x = jnp.pad(observation, [(0, 0), (0, 0), edge, edge, (0, 0)])
        x = x.reshape(batch, stack, side, 2, _PATCH, side, 2, colours, 4)
        # Fused with the conversion to floats, the rearranging would move one byte at a time.
        with set_xla_metadata(inlineable="false"):
            words = jax.jit(lambda x: lax.bitcast_convert_type(x, "u4").transpose(0, 2, 5, 3, 6, 1, 4, 7))(x)
        x = jnp.float32(lax.bitcast_convert_type(words, "u1")).reshape(batch, side, side, 4, stack, -1)
        return (x - 64) / 64

    @nn.nowrap
    def features(self, params: PyTree, observation: Array) -> Array:
        return jnp.asarray(self.apply(params, self.inputs(observation)))

    @nn.nowrap
    def last_layer(self, params: PyTree, observation: Array, score: Callable[[Array], Array]) -> LastLayer:
        """The last one that has places. `score` reads features."""

        def from_blocks(blocks: Array) -> Array:
            return score(self._layer(params["params"], 2, blocks.reshape(len(blocks), -1)))

        blocks = self._blocks(params["params"], self.inputs(observation))
        return LastLayer(blocks, from_blocks, (_BLOCK - 1) / 2, _BLOCK)

    @nn.nowrap
    def track(self, params: PyTree, observation: Array, updates: Array, devices: Devices) -> PyTree:
        """Images need no statistics."""
        return params

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weights = {}
        sizes = math.prod(x.shape[-2:]), 4 * self.widths[0], x.shape[1] ** 2 * self.widths[1]
        for i, shape in enumerate(zip(sizes, self.widths, strict=True)):
            weights[f"kernel_{i}"] = self.param(f"kernel_{i}", nn.initializers.he_normal(), shape)
            weights[f"bias_{i}"] = self.param(f"bias_{i}", nn.initializers.zeros, shape[1:])
        return self._layer(weights, 2, self._blocks(weights, x).reshape(len(x), -1))

    @nn.nowrap
    def _blocks(self, weights: PyTree, x: Array) -> Array:
        if self.differences:
            # The kernel reads the newest image and its differences from the others. That is linear, and
            # cheaper done to the kernel than to the batch.
            kernel = weights["kernel_0"].reshape(*x.shape[-2:], -1)
            kernel = jnp.concatenate([-kernel[:-1], kernel.sum(axis=0, keepdims=True)])
            weights = weights | {"kernel_0": kernel.reshape(-1, self.widths[0])}
        patches = x.reshape(-1, math.prod(x.shape[-2:]))
        hidden = self._layer(weights, 0, patches).reshape(-1, 4 * self.widths[0])
        return self._layer(weights, 1, hidden).reshape(*x.shape[:3], -1)

    @nn.nowrap
    def _layer(self, weights: PyTree, index: int, x: Array) -> Array:
        kernel, bias = (weights[f"{name}_{index}"].astype(self.dtype) for name in ("kernel", "bias"))
        return jax.nn.relu(product(x.astype(self.dtype), kernel) + bias)
