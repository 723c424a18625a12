import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cail_jax.config.fields import part
from cail_jax.config.presets import PRESETS
from cail_jax.methods.configs import make_config
from cail_jax.networks import layers
from cail_jax.networks.config import EncoderConfig, make_encoder
from cail_jax.networks.convolution import convolve
from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.networks.heads import product
from cail_jax.networks.patches import PatchEncoder
from cail_jax.networks.winograd import winograd
from cail_jax.standalone import make_agent


def reference(x, w, stride):
    return jax.lax.conv_general_dilated(
        x, w, (stride,) * 2, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (4, 2), (3, 3), (2, 3), (5, 3)])
def test_convolution_has_the_first_and_second_derivatives_that_autodiff_gives(size, stride):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 10, 13, 3)), rng.normal(size=(size, size, 3, 4)) / size

    def derivatives(conv):
        first = jax.grad(lambda x, w: jnp.tanh(conv(x, w, stride)).mean(), (0, 1))
        second = jax.grad(lambda x, w: sum(jnp.sum(part**2) for part in first(x, w)), (0, 1))
        return jax.jit(lambda x, w: (conv(x, w, stride), *first(x, w), *second(x, w)))(x, w)

    for ours, theirs in zip(derivatives(convolve), derivatives(reference), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("height", [3, 6, 7, 8, 9])
def test_winograd_matches_a_plain_loop_for_any_remainder_of_rows(height, pad):
    rng = np.random.default_rng(height)
    x, w = rng.normal(size=(2, height, 5, 3)), rng.normal(size=(3, 3, 3, 4))
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    rows, columns = height + 2 * pad - 2, 3 + 2 * pad
    expected = sum(padded[:, i : i + rows, j : j + columns] @ w[i, j] for i in range(3) for j in range(3))
    np.testing.assert_allclose(jax.jit(winograd, static_argnums=2)(x, w, pad), expected, atol=5e-5)


def kernel_shapes(params):
    return [leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim > 1]


def test_the_paper_preset_has_the_papers_sizes():
    state = jax.eval_shape(make_agent("cail", (3, 84, 84, 3), 6, "paper").init, jax.random.key(0)).weights
    trunk, heads = (39_200, 50), state.reward_model.params
    assert kernel_shapes(state.ddpg.encoder) == [(3, 3, 9, 32)] + [(3, 3, 32, 32)] * 3
    assert kernel_shapes(state.ddpg.actor) == [(50, 1024), (1024, 1024), (1024, 6), trunk]
    assert kernel_shapes(state.ddpg.critics) == [(56, 1024), (1024, 1024), (1024, 1)] * 2 + [trunk]
    assert kernel_shapes(heads["trunk"]) == [trunk]
    assert kernel_shapes(heads["logit"]) == [(50, 1024), (1024, 1024), (1024, 1)]
    assert kernel_shapes(heads["sup"]) == kernel_shapes(heads["unsup"]) == [(39_200, 256), (256, 128)]


def test_weights_start_orthogonal_and_biases_at_zero():
    state = make_agent("drqv2", (3, 20, 20, 3), 1, "paper", hidden_dim=64).init(jax.random.key(0)).weights
    for params, squared_gain in [(state.encoder, 2), (state.actor, 1), (state.critics, 1)]:
        for path, leaf in jax.tree.leaves_with_path(params):
            if leaf.ndim > 1:
                singular = np.linalg.svd(np.reshape(leaf, (-1, leaf.shape[-1])), compute_uv=False)
                np.testing.assert_allclose(singular**2, squared_gain, rtol=1e-4)
            elif "bias" in path[-1].key:
                assert not leaf.any()


def test_encoder_inputs():
    observation = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 5, 3), np.uint8)
    old, middle, new = observation.astype(float).swapaxes(0, 1)
    plain, differences = (ConvEncoder((8,), (3,), (1,), flag).inputs(observation) for flag in (False, True))
    np.testing.assert_allclose(plain, np.concatenate([old, middle, new], -1) / 255 - 0.5, atol=1e-6)
    expected = (
        np.concatenate([new - old, new - middle, new - new.mean((1, 2, 3), keepdims=True)], -1) * 4 / 255
    )
    np.testing.assert_allclose(differences, expected, atol=1e-6)


@pytest.mark.parametrize("form", [layers.convolved, layers.chunked, layers.multiplied, layers.packed])
def test_each_form_of_a_stack_of_layers_matches_plain_convolutions_to_the_second_derivative(form):
    rng, strides = np.random.default_rng(0), (2, 1, 3)
    x = rng.normal(size=(6, 17, 22, 3))
    shapes = [(4, 4, 3, 5), (3, 3, 5, 4), (2, 2, 4, 6)]
    weights = [(rng.normal(size=shape) / shape[0], rng.normal(size=shape[-1])) for shape in shapes]

    def plain(x, weights, strides):
        for (kernel, bias), stride in zip(weights, strides, strict=True):
            x = jnp.maximum(reference(x, kernel, stride) + bias, 0)
        return x

    def derivatives(stack):
        first = jax.grad(lambda x, weights: jnp.sin(stack(x, weights, strides)).mean(), (0, 1))
        second = jax.grad(lambda weights: jnp.sum(first(x, weights)[0] ** 2))
        return jax.tree.leaves(
            jax.jit(lambda x, w: (stack(x, w, strides), first(x, w), second(w)))(x, weights)
        )

    for ours, theirs in zip(derivatives(form), derivatives(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("seed", range(8))
def test_packing_leaves_layers_of_any_size_unchanged(seed):
    rng, weights, strides = np.random.default_rng(seed), [], []
    x = expected = rng.normal(size=(2, *rng.integers(45, 60, 2), rng.integers(1, 10)))
    for _ in range(rng.integers(1, 4)):
        size, stride, outputs = rng.integers(1, 5), int(rng.integers(1, 4)), rng.choice([3, 16, 20, 32, 70])
        kernel, bias = rng.normal(size=(size, size, expected.shape[3], outputs)), rng.normal(size=outputs)
        windows = np.lib.stride_tricks.sliding_window_view(expected, (size, size), (1, 2))
        expected = np.einsum("bhwcij,ijco->bhwo", windows[:, ::stride, ::stride], kernel, optimize=True)
        expected, weights, strides = (
            np.maximum(expected + bias, 0),
            [*weights, (kernel, bias)],
            [*strides, stride],
        )
    found = jax.jit(lambda x, weights: layers.packed(x, weights, strides))(x, weights)
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_a_gpus_gradient_penalty_has_only_convolutions_that_suit_its_matrix_units():
    encoder, x = ConvEncoder(), np.zeros((2, 84, 84, 9), np.float32)

    def penalty(params):
        return jnp.sum(jax.grad(lambda x: jnp.sum(encoder.apply(params, x) ** 2))(x) ** 2)

    traced = jax.jit(jax.grad(penalty)).trace(jax.eval_shape(encoder.init, jax.random.key(0), x))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    lines = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    # The forward one and its two gradients. Autodiff's own would add a fourth, which cuDNN does by FFT.
    assert len({re.search(r"dim_numbers = (.*?), window.*reverse = (.*?)}", x).groups() for x in lines}) == 3
    assert {*re.findall(r"x(\d+)xf32>", "".join(lines))} == {"48", "64"}


@pytest.mark.parametrize(
    ("preset", "platform", "convolves"),
    [("quick", "cpu", False), ("quick", "cuda", True), ("paper", "cpu", True)],
)
def test_only_a_small_encoder_on_a_cpu_is_unfolded(preset, platform, convolves):
    config = make_config(PRESETS[preset])
    encoder, x = (
        make_encoder(part(EncoderConfig, config), np.zeros((3, 1, 1, 1))),
        np.zeros((1, config.image_size, config.image_size, 3), np.float32),
    )
    params = jax.eval_shape(encoder.init, jax.random.key(0), x)
    lowered = jax.jit(encoder.apply).trace(params, x).lower(lowering_platforms=(platform,))
    assert ("convolution" in lowered.as_text()) == convolves


@pytest.mark.parametrize(("size", "colours", "differences"), [(16, 1, True), (13, 3, True), (8, 3, False)])
def test_the_patch_encoder_is_two_strided_convolutions_and_a_dense_layer(size, colours, differences):
    rng, encoder = np.random.default_rng(0), PatchEncoder((5, 6, 7), differences)
    seen = rng.integers(0, 256, (2, 3, size, size, colours), np.uint8)
    like = jax.eval_shape(encoder.init, jax.random.key(0), encoder.inputs(seen))["params"]
    weights = {name: np.float32(rng.normal(size=x.shape)) for name, x in like.items()}
    edge = (0, -size % 8)
    x = np.pad(seen, [(0, 0), (0, 0), edge, edge, (0, 0)]) / 64 - 1
    if differences:
        x[:, :-1] = x[:, -1:] - x[:, :-1]
    x = np.concatenate(x.swapaxes(0, 1), axis=-1)
    first = weights["kernel_0"].reshape(3, 4, 4, colours, 5).transpose(1, 2, 0, 3, 4).reshape(4, 4, -1, 5)
    x = np.maximum(reference(x, first, 4) + weights["bias_0"], 0)
    x = np.maximum(reference(x, weights["kernel_1"].reshape(2, 2, 5, 6), 2) + weights["bias_1"], 0)
    expected = np.maximum(x.reshape(2, -1) @ weights["kernel_2"] + weights["bias_2"], 0)
    layer = encoder.last_layer({"params": weights}, seen, lambda features: features)
    for found in (jax.jit(encoder.features)({"params": weights}, seen), layer.score(layer.activations)):
        np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize(("rows", "inputs"), [(3, 4), (50, 4), (3, 100)])
def test_a_product_has_the_plain_one_s_derivatives(rows, inputs):
    rng = np.random.default_rng(0)
    x, w = np.float32(rng.normal(size=(rows, inputs))), np.float32(rng.normal(size=(inputs, 5)))

    def derivatives(multiply):
        first = jax.grad(lambda x, w: jnp.sin(multiply(x, w)).sum(), (0, 1))
        second = jax.grad(lambda w: jnp.sum(first(x, w)[0] ** 2))
        return jax.jit(lambda x, w: (*first(x, w), second(w)))(x, w)

    for ours, theirs in zip(derivatives(product), derivatives(jnp.matmul), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
