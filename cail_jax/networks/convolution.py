"""Unpadded convolutions whose gradients stay fast to any order. The gradient penalty needs the second.

A convolution and its two gradients are the three partial derivatives of one trilinear form,
<g, convolve(x, w)>, so each one's gradient is made of the other two. Autodiff would give other shapes of
convolution, for which neither a CPU nor cuDNN has a fast kernel.

XLA's CPU backend has a fast kernel for one layout, NHWC by HWIO. It rewrites other layouts into that one
only outside loops. So for a CPU the two gradients are written as convolutions in that layout.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from cail_jax.networks.winograd import winograd
from cail_jax.types import Array

_conv = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
# Keeps the compiler from folding a transposition back into a convolution's layout.
_pinned = lax.optimization_barrier

Shape = tuple[int, ...]
_Bilinear = Callable[[Array, Array], Array]


def convolve(x: Array, w: Array, stride: int) -> Array:
    """Returns the convolution, (B, H', W', O), of `x`, (B, H, W, I), with `w`, (k, k, I, O), for a CPU."""
    x_shape, w_shape = x.shape, w.shape
    return _to_any_order(
        lambda x, w: winograd(x, w) if _suits_winograd(w, stride) else _conv(x, w, (stride, stride), "VALID"),
        lambda g, w: _input_gradient(g, w, stride, x_shape),
        lambda x, g: _kernel_gradient(x, g, stride, w_shape),
    )(x, w)


def convolve_on_accelerator(x: Array, w: Array, strides: tuple[int, int]) -> Array:
    """Returns the same for any shape of kernel, from the three convolutions that cuDNN has kernels for."""
    x_like, w_like = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in (x, w))

    def plain(x: Array, w: Array) -> Array:
        return _conv(x, w, strides, "VALID")

    return _to_any_order(
        plain,
        lambda g, w: jax.linear_transpose(lambda x: plain(x, w), x_like)(g)[0],
        lambda x, g: jax.linear_transpose(lambda w: plain(x, w), w_like)(g)[0],
    )(x, w)


def _to_any_order(forward: _Bilinear, input_gradient: _Bilinear, kernel_gradient: _Bilinear) -> _Bilinear:
    """Returns `forward(x, w)`, whose derivatives call only it, `input_gradient(g, w)` and the like."""
    out, d_x, d_w = (jax.custom_vjp(each) for each in (forward, input_gradient, kernel_gradient))

    def define(function: jax.custom_vjp, gradients: Callable[..., tuple[Array, Array]]) -> None:
        function.defvjp(lambda *args: (function(*args), args), lambda args, ct: gradients(*args, ct))

    define(out, lambda x, w, g: (d_x(g, w), d_w(x, g)))
    define(d_x, lambda g, w, x: (out(x, w), d_w(x, g)))
    define(d_w, lambda x, g, w: (d_x(g, w), out(x, w)))
    return out


def _suits_winograd(w: Array, stride: int) -> bool:
    """Returns whether Winograd's form applies. It needs float32, since its sums cancel."""
    return len(w) == 3 and stride == 1 and w.dtype == jnp.float32


def _input_gradient(g: Array, w: Array, stride: int, x_shape: Shape) -> Array:
    if _suits_winograd(w, stride):
        return winograd(g, _pinned(w[::-1, ::-1].swapaxes(2, 3)), pad=2)
    # Each of the stride^2 phases of the input gets its own channels, so no zeros are multiplied.
    (batch, height, width, inputs), (size, _, _, outputs) = x_shape, w.shape
    taps, rows, columns = (-(-n // stride) for n in (size, height, width))
    w = jnp.pad(w, [(0, taps * stride - size)] * 2 + [(0, 0)] * 2)
    w = w.reshape(taps, stride, taps, stride, inputs, outputs)[::-1, :, ::-1].transpose(0, 2, 5, 1, 3, 4)
    padding = [(taps - 1, rows - g.shape[1]), (taps - 1, columns - g.shape[2])]
    phases = _conv(g, _pinned(w.reshape(taps, taps, outputs, -1)), (1, 1), padding)
    phases = phases.reshape(batch, rows, columns, stride, stride * inputs).swapaxes(2, 3)
    return phases.reshape(batch, rows * stride, columns * stride, inputs)[:, :height, :width]


def _kernel_gradient(x: Array, g: Array, stride: int, w_shape: Shape) -> Array:
    x, g = _pinned((x.transpose(3, 1, 2, 0), g.transpose(1, 2, 0, 3)))
    gradient = _pinned(_conv(x, g, (1, 1), "VALID", rhs_dilation=(stride, stride)))
    return gradient[:, : w_shape[0], : w_shape[1]].transpose(1, 2, 0, 3)
