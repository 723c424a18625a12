"""An encoder over patches that do not overlap, so that each layer is one matrix product."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from cail_jax.fusion import unfused
from cail_jax.networks.encoder import Encoder
from cail_jax.networks.heads import product
from cail_jax.types import Array, LastLayer, PyTree

_PATCH = 4
"""The side of a patch. As bytes, its rows are whole 32-bit words, which are faster to rearrange."""
_BLOCK = 2 * _PATCH


class PatchEncoder(Encoder):
    """Three layers with ReLU: over 4x4 pixels, over 2x2 of those, and over the whole image.

    Images are padded at the bottom and the right to a multiple of 8.
    """

    widths: tuple[int, ...] = (16, 16, 256)
    differences: bool = False
    """Whether the input is the differences between a stack's images, in place of the images."""
    dtype: str = "float32"
    """The type of the arithmetic and the features. Weights are float32."""

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        """Turns (B, K, H, W, C) uint8 into floats, (B, H/8, W/8, 4 patches, K, 16C)."""
        batch, stack, height, width, colours = observation.shape
        x = jnp.pad(observation, [(0, 0), (0, 0), (0, -height % _BLOCK), (0, -width % _BLOCK), (0, 0)])
        rows, columns = (side // _BLOCK for side in x.shape[2:4])
        x = x.reshape(batch, stack, rows, 2, _PATCH, columns, 2, colours, 4)
        # Fused with the conversion to floats, the rearranging would move one byte at a time.
        words = unfused(lambda x: lax.bitcast_convert_type(x, "u4").transpose(0, 2, 5, 3, 6, 1, 4, 7), x)
        x = jnp.float32(lax.bitcast_convert_type(words, "u1")).reshape(batch, rows, columns, 4, stack, -1)
        return (x - 64) / 64

    @nn.nowrap
    def last_layer(self, params: PyTree, observation: Array, score: Callable[[Array], Array]) -> LastLayer:
        def from_blocks(blocks: Array) -> Array:
            return score(self._layer(params["params"], 2, blocks.reshape(len(blocks), -1)))

        blocks = self._blocks(params["params"], self.inputs(observation))
        return LastLayer(blocks, from_blocks, (_BLOCK - 1) / 2, _BLOCK)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weights = {}
        sizes = math.prod(x.shape[-2:]), 4 * self.widths[0], math.prod(x.shape[1:3]) * self.widths[1]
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
