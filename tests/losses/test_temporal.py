"""The temporal losses against plain loops in float64, and the occupancy against its definition."""

import doctest
import functools
import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cail_jax import losses
from cail_jax.losses import (
    binary_nce,
    c_learning,
    goal_actor_loss,
    mc_info_nce,
    relative_td_info_nce,
    td_info_nce,
)
from cail_jax.occupancy import ESTIMATORS, Gridworld, estimate_occupancy

close = functools.partial(pytest.approx, rel=1e-4, abs=1e-4)
UNIFORM, SOUTH_EAST = np.full((9, 5), 0.2), np.tile([0, 0.1, 0.4, 0.1, 0.4], (9, 1))


def surprise(row, j):
    return -math.log(math.exp(row[j]) / sum(map(math.exp, row)))


def bce(logit, label):
    return math.log1p(math.exp(-logit if label else logit))


@given(st.integers(0, 2**16), st.sampled_from([1, 4]), st.sampled_from([1, 3]), st.sampled_from([0, 0.9, 1]))
def test_each_loss_is_its_formula(seed, b, n, gamma):
    rng = np.random.default_rng(seed)
    (square, twin), (future, target) = 3 * rng.normal(size=(2, b, b)), 3 * rng.normal(size=(2, b, n))
    rows, pairs = range(b), list(itertools.product(range(b), range(n)))
    diagonal = np.mean([surprise(square[i], i) for i in rows])
    assert mc_info_nce(square) == close(diagonal)
    penalty = np.mean([math.log(sum(map(math.exp, row))) ** 2 for row in square])
    assert mc_info_nce(square, logsumexp_weight=0.01) == close(diagonal + 0.01 * penalty)
    later = sum(math.exp(-surprise(target[i], j)) * surprise(future[i], j) for i, j in pairs) / b
    assert td_info_nce(square, future, target, discount=gamma) == close(
        (1 - gamma) * diagonal + gamma * later
    )

    def capped(ratio):
        return ratio if ratio < 10 else 10 * (1 + math.log(ratio / 10))

    first = [capped((1 - gamma) * math.exp(surprise(square[i], i)) / b) for i in rows]
    rest = [
        capped(gamma * math.exp(surprise(future[i], j) - surprise(target[i], j)))
        + math.log(n)
        - surprise(future[i], j)
        for i, j in pairs
    ]
    assert relative_td_info_nce(square, future, target, discount=gamma) == close(
        np.mean(first) + np.mean(rest)
    )
    assert binary_nce(square) == close(np.mean([bce(square[i, j], i == j) for i in rows for j in rows]))
    terms = [
        (1 - gamma) * bce(square[i, i], 1)
        + gamma * min(math.exp(target[i, j]), 20) * bce(future[i, j], 1)
        + bce(future[i, j], 0)
        for i, j in pairs
    ]
    assert c_learning(square, future, target, discount=gamma) == close(np.mean(terms))
    least = np.minimum(square, twin)
    assert goal_actor_loss([square, twin]) == close(np.mean([surprise(least[i], i) for i in rows]))


@pytest.mark.parametrize("loss", [td_info_nce, relative_td_info_nce, c_learning])
def test_targets_get_no_gradient_and_huge_logits_stay_finite_under_jit_and_vmap(loss):
    logits = 1e4 * np.random.default_rng(0).normal(size=(3, 2, 4, 4))
    value, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1, 2))))(*logits)
    assert np.isfinite(value).all() and np.isfinite(gradients).all()
    assert [bool(gradient.any()) for gradient in gradients] == [True, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc_info_nce(np.ones((2, 3))), "logits must have shape"),
        (lambda: binary_nce(np.ones(3)), "logits must have shape"),
        (lambda: goal_actor_loss(np.ones((3, 3))), "logits must have shape"),
        (lambda: td_info_nce(np.ones((2, 2)), np.ones((2, 3)), np.ones((2, 4))), "target_logits must"),
        (lambda: c_learning(*np.ones((3, 2, 2)), discount=1.5), "discount must be from 0 to 1"),
        (lambda: Gridworld(3).occupancy(np.ones((9, 5))), "sum to 1"),
        (lambda: Gridworld(4).walk(UNIFORM, 5), r"shape \(16, 5\)"),
        (lambda: estimate_occupancy([0, 9], [0], UNIFORM), "states must be .* from 0 to 8"),
        (lambda: estimate_occupancy([0, 1], [0, 1], UNIFORM), "2 actions need 3 states"),
        (lambda: estimate_occupancy([0, 1], [0], UNIFORM, method="td"), "choose from: td_infonce"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_docstring_examples():
    failed, attempted = doctest.testmod(losses.temporal)
    assert attempted and not failed


def test_the_gridworld_moves_and_slips_as_it_says():
    assert Gridworld(3).dynamics[[4, 0]].argmax(axis=2).tolist() == [[4, 1, 7, 3, 5], [0, 0, 3, 0, 1]]
    world = Gridworld(3, slip=0.5)
    assert world.dynamics[0, 4].tolist() == close([0.3, 0.6, 0, 0.1, 0, 0, 0, 0, 0])
    (states, actions), counts = world.walk(SOUTH_EAST, 50_000), np.zeros((9, 5, 9))
    np.add.at(counts, (states[:-1], actions, states[1:]), 1)
    shares = counts / counts.sum(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(shares, SOUTH_EAST[..., None] * world.dynamics, atol=0.04)


def test_the_closed_form_is_the_discounted_sum():
    world = Gridworld(3, slip=0.3)
    at, total = world.dynamics, 0
    for t in range(200):
        total = total + 0.2 * 0.8**t * at
        at = np.einsum("sax,xb,xby->say", at, SOUTH_EAST, world.dynamics)
    np.testing.assert_allclose(world.occupancy(SOUTH_EAST, discount=0.8), total, atol=1e-12)


@pytest.mark.parametrize("method", ESTIMATORS)
def test_an_estimate_converges_and_all_but_monte_carlo_do_so_for_another_policy(monkeypatch, method):
    monkeypatch.setattr("cail_jax.occupancy.estimators._BATCH", 128)  # The time goes with its square.
    world = Gridworld(3, slip=0.2)
    walk = world.walk(UNIFORM, 50_000)

    def distance(policy):
        estimate = estimate_occupancy(*walk, policy, method=method, discount=0.8, updates=1000)
        return np.abs(estimate - world.occupancy(policy, discount=0.8)).sum(axis=2).mean() / 2

    assert distance(UNIFORM) < 0.05
    assert distance(SOUTH_EAST) > 0.2 if method == "mc_infonce" else distance(SOUTH_EAST) < 0.05


@pytest.mark.parametrize("loss", [td_info_nce, c_learning])
def test_a_logit_of_minus_infinity_masks_its_pair_and_nan_stays_nan(loss):
    logits = np.float32(np.random.default_rng(0).normal(size=(3, 4, 4)))
    mask, both = (
        np.roll(np.eye(4, dtype=bool), 1, axis=0),
        jax.jit(jax.value_and_grad(lambda x: loss(*x, discount=0.7))),
    )
    masked, low = (both(np.where(mask, np.float32(value), logits)) for value in (-np.inf, -60))
    assert np.isfinite(low[0])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6, equal_nan=False), masked, low)
    assert np.isnan(both(np.where(mask, np.float32(np.nan), logits))[0])


def test_the_relative_loss_rests_at_the_true_occupancy_and_notices_an_error_in_a_distant_state():
    start = np.repeat(np.arange(16), 2)
    end, moves = np.clip(start + np.tile([-1, 1], 16), 0, 15), np.zeros((16, 16))
    np.add.at(moves, (start, end), 0.5)
    truth = np.log(0.3 * moves @ np.linalg.inv(np.eye(16) - 0.7 * moves))
    wrong = truth.copy()
    wrong[0, 15] += 3

    def slopes(loss, table):
        return jax.grad(lambda x: loss(x[start][:, end], x[start], truth[end], discount=0.7))(table)

    assert np.abs(slopes(relative_td_info_nce, truth)).max() < 1e-6
    assert slopes(relative_td_info_nce, wrong)[0, 15] == close((1 - np.exp(-3)) / 256)
    assert slopes(td_info_nce, wrong)[0, 15] < 1e-5


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo("f4").min])
def test_the_relative_loss_leaves_out_a_masked_candidate(mask):
    square, future, target = np.random.default_rng(0).normal(size=(3, 4, 4))
    padded = (np.pad(x, [(0, 0), (0, 1)], constant_values=mask) for x in (future, target))
    value, slopes = jax.value_and_grad(relative_td_info_nce, 1)(square, *padded)
    assert value == close(float(relative_td_info_nce(square, future, target))) and np.isfinite(slopes).all()
    future[0, 0] = np.nan
    assert np.isnan(relative_td_info_nce(square, future, target))


def test_a_discount_may_be_a_jax_scalar():
    walk, policy = ([0, 1, 0, 1, 1], [0, 0, 0, 0]), np.ones((2, 1))
    for method in ("td_infonce", "successor"):
        plain, array = (
            estimate_occupancy(*walk, policy, method=method, discount=x, updates=2)
            for x in (0.5, jax.numpy.float32(0.5))
        )
        np.testing.assert_array_equal(array, plain, strict=True)
