"""A stack of convolutions with ReLU, in the form that is fastest for its size and platform."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cail_jax.fusion import unfused
from cail_jax.networks.convolution import convolve
from cail_jax.networks.packed import Weights, packed
from cail_jax.types import Array, PyTree

# Past this many values for one image, a batch's patches no longer stay in a CPU's cache.
_MOST_UNFOLDED = 2**15
# So many of the paper's images, with all their activations, do stay there.
_CHUNK = 8


# Jitted, so that it is traced and differentiated once for all batches of a size.
@functools.partial(jax.jit, static_argnums=(2, 3))
def apply_layers(x: Array, weights: Weights, strides: Sequence[int], form: str) -> Array:
    """Applies unpadded layers to (B, H, W, C). An accelerator computes them `packed`.

    A CPU takes the `form` of that name in `FORMS`, and `auto` goes by the layers' size.
    """
    size, unfolded = x.shape[1], []
    for (kernel, _), stride in zip(weights, strides, strict=True):
        size = (size - len(kernel)) // stride + 1
        unfolded.append(size**2 * kernel.size // kernel.shape[-1])
    if not weights:
        return x
    if form == "auto":
        form = "chunked" if max(unfolded) > _MOST_UNFOLDED else "unfolded"

    def on_cpu(x: Array, weights: Weights) -> Array:
        if form != "unfolded":
            # A row that no window reaches would add a tap to the first kernel's gradient.
            height, width = (side - (side - len(weights[0][0])) % strides[0] for side in x.shape[1:3])
            x = x[:, :height, :width]
        return FORMS[form](x, weights, strides)

    return lax.platform_dependent(x, weights, cpu=on_cpu, default=lambda x, w: packed(x, w, strides))


def convolved(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """Applies the layers to the whole batch, as plain convolutions."""
    return _activations(x, weights, strides)[-1]


def chunked(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """Applies the layers a few images at a time, in both directions."""
    chunks = x.reshape(-1, math.gcd(len(x), _CHUNK), *x.shape[1:])
    outputs = _over_chunks(chunks, list(weights), tuple(strides))
    return outputs.reshape(-1, *outputs.shape[2:])


def multiplied(x: Array, weights: Weights, strides: Sequence[int]) -> Array:
    """Applies the layers as products with unfolded patches.

    The batch goes last, so unfolding copies whole rows.
    """
    # Fused into the unfolding, all that makes the input would be repeated for every patch that reads it.
    x = unfused(lambda x: x.transpose(3, 1, 2, 0), x)
    for (kernel, bias), stride in zip(weights, strides, strict=True):
        (channels, height, width, batch), size = x.shape, len(kernel)
        rows, columns = ((side - size) // stride + 1 for side in (height, width))
        i, j, channel, row, column = np.ogrid[:size, :size, :channels, :rows, :columns]
        pixels = (channel * height + i + stride * row) * width + j + stride * column
        # Fused with the reshaping below, this would copy one number at a time.
        patches = unfused(functools.partial(_rows, pixels.ravel()), x.reshape(-1, batch))
        products = _wide_product(kernel.reshape(-1, len(bias)), patches.reshape(size * size * channels, -1))
        x = jax.nn.relu(products + bias[:, None]).reshape(-1, rows, columns, batch)
    return x.transpose(3, 1, 2, 0)


FORMS: dict[str, Callable[..., Array]] = {"plain": convolved, "chunked": chunked, "unfolded": multiplied}


@jax.custom_vjp
def _wide_product(kernel: Array, patches: Array) -> Array:
    """Returns `kernel.T @ patches`. It and its gradients transpose first, which a CPU does faster."""
    return lax.optimization_barrier(kernel.T) @ patches


_wide_product.defvjp(
    lambda kernel, patches: (_wide_product(kernel, patches), (kernel, patches)),
    lambda saved, g: (saved[1] @ lax.optimization_barrier(g.T), saved[0] @ g),
)


def _rows(rows: np.ndarray, x: Array) -> Array:
    return x.at[rows].get(mode="promise_in_bounds")


def _activations(x: Array, weights: Weights, strides: Sequence[int]) -> list[Array]:
    outputs = []
    for (kernel, bias), stride in zip(weights, strides, strict=True):
        x = jax.nn.relu(convolve(x, kernel, stride) + bias)
        outputs.append(x)
    return outputs


# Autodiff would keep each ReLU's mask beside its output, and sum a bias's gradient with a slow kernel.
@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _over_chunks(chunks: Array, weights: Weights, strides: Sequence[int]) -> Array:
    return lax.map(lambda x: convolved(x, weights, strides), chunks)


def _forward(chunks: Array, weights: Weights, strides: Sequence[int]) -> tuple[Array, PyTree]:
    outputs = lax.map(lambda x: _activations(x, weights, strides), chunks)
    return outputs[-1], ([chunks, *outputs], weights)


def _backward(strides: Sequence[int], saved: PyTree, gradients: Array) -> tuple[Array, Weights]:
    values, weights = saved

    def through_chunk(total: Weights, chunk: tuple[list[Array], Array]) -> tuple[Weights, Array]:
        (values, g), own = chunk, []
        for layer, (kernel, _) in reversed(list(enumerate(weights))):
            g = jnp.where(values[layer + 1] > 0, g, 0)
            rows = g.reshape(-1, g.shape[-1])
            g, d_kernel = jax.vjp(functools.partial(convolve, stride=strides[layer]), values[layer], kernel)[
                1
            ](g)
            own.append((d_kernel, jnp.ones(len(rows), rows.dtype) @ rows))
        return jax.tree.map(jnp.add, total, own[::-1]), g

    zeros = jax.tree.map(lambda w: jnp.zeros(w.shape, jnp.float32), weights)
    d_weights, d_chunks = lax.scan(through_chunk, zeros, (values, gradients))
    return d_chunks, jax.tree.map(lambda d, w: d.astype(w.dtype), d_weights, weights)


_over_chunks.defvjp(_forward, _backward)
