"""Each loss against a plain loop over the paper's equation, in float64."""

import doctest
import functools
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cail_jax import losses
from cail_jax.losses import (
    actor_loss,
    calibrated_sup_con,
    discriminator_loss,
    gradient_penalty,
    info_nce,
    sup_con,
    td_loss,
)

seeds, sizes = st.integers(0, 2**16), st.sampled_from([1, 2, 5])
temperatures = st.sampled_from([0.01, 0.1, 1.0])
close = functools.partial(pytest.approx, rel=1e-4, abs=1e-4)
CONTRASTIVE = [(info_nce, 2), (sup_con, 3), (calibrated_sup_con, 3)]


def normal(seed, *shape):
    return 3 * np.random.default_rng(seed).normal(size=shape)


def nce(views, i, j, temperature):
    def score(k):
        return math.exp(
            views[i] @ views[k] / np.linalg.norm(views[i]) / np.linalg.norm(views[k]) / temperature
        )

    return -math.log(score(j) / sum(score(k) for k in range(len(views)) if k != i))


@given(seeds, sizes, temperatures)
def test_info_nce_is_equation_4(seed, n, t):
    a, b = normal(seed, 2, n, 4)
    expected = np.mean([nce([*a, *b], i, (i + n) % (2 * n), t) for i in range(2 * n)])
    assert jax.jit(info_nce)(a, b, temperature=t) == close(expected)


@given(seeds, sizes, temperatures)
def test_sup_con_is_equation_6(seed, n, t):
    expert, a, b = normal(seed, 3, n, 4)
    terms = [nce([*expert, *a, *b], i, j, t) for i in range(n) for j in range(n) if i != j]
    assert jax.jit(sup_con)(expert, a, b, temperature=t) == close(np.mean(terms) if terms else 0)


@given(seeds, sizes, temperatures, st.floats(0, 1, width=32, allow_subnormal=False))
def test_calibrated_sup_con_is_equation_7(seed, n, t, alpha):
    expert, a, b = normal(seed, 3, n, 4)
    views, terms = [*a, *b, *expert], []
    for i in range(2 * n):
        sibling = (i + n) % (2 * n)
        as_expert = np.mean([nce(views, i, j, t) for j in [sibling, *range(2 * n, 3 * n)]])
        terms.append(alpha * as_expert + (1 - alpha) * nce(views, i, sibling, t))
    assert jax.jit(calibrated_sup_con)(expert, a, b, alpha=alpha, temperature=t) == close(np.mean(terms))


@given(seeds, sizes)
def test_discriminator_loss_is_equation_2(seed, n):
    expert, agent = normal(seed, 2, n)
    d_expert, d_agent = 1 / (1 + np.exp(-expert)), 1 / (1 + np.exp(-agent))
    expected = sum(-math.log(d_expert[i]) - math.log(1 - d_agent[i]) for i in range(n)) / n
    assert discriminator_loss(expert, agent) == close(expected)


@given(seeds, sizes)
def test_control_losses_are_equations_9_and_10(seed, n):
    q, next_q, (reward, discount) = normal(seed, 3, 2, n)
    errors = [q[c, i] - reward[i] - discount[i] * min(next_q[:, i]) for c in range(2) for i in range(n)]
    assert td_loss(q, reward, discount, next_q) == close(sum(error**2 for error in errors) / n)
    assert actor_loss(q) == close(-sum(min(q[:, i]) for i in range(n)) / n)


def test_no_gradient_reaches_the_td_target():
    q, next_q, (reward, discount) = normal(0, 3, 2, 4)
    on_q, *on_target = jax.grad(td_loss, (0, 1, 2, 3))(q, reward, discount, next_q)
    assert on_q.all() and not any(gradient.any() for gradient in on_target)


@given(seeds, sizes)
def test_gradient_penalty_and_its_gradient_match_the_closed_form(seed, n):
    """The logit c |x|^2 / 2 has the gradient c x."""
    expert, agent = normal(seed, 2, n, 2, 3)
    mix = np.random.default_rng(seed).uniform(size=n)
    norms = np.array([np.linalg.norm(mix[i] * expert[i] + (1 - mix[i]) * agent[i]) for i in range(n)])

    def penalty(c):
        return gradient_penalty(lambda x: c * jnp.sum(x**2, axis=(1, 2)) / 2, expert, agent, mix)

    value, slope = jax.value_and_grad(penalty)(0.5)
    assert value == close(np.mean((0.5 * norms - 1) ** 2))
    assert slope == close(np.mean(2 * (0.5 * norms - 1) * norms))


@functools.cache
def with_gradients(loss, count):
    return jax.jit(jax.value_and_grad(loss, range(count)))


def assert_finite(loss, *args):
    result = with_gradients(loss, len(args))(*args)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(result))


@pytest.mark.parametrize(("loss", "count"), CONTRASTIVE)
@pytest.mark.parametrize("n", [1, 4])
def test_contrastive_losses_stay_finite(loss, count, n):
    cold, views = functools.partial(loss, temperature=0.01), normal(0, count, n, 8)
    one_zero = views.copy()
    one_zero[0, 0] = 0
    for case in (views, 0 * views, one_zero, 1e4 * views, 1e-20 * views, np.ones_like(views)):
        assert_finite(cold, *case)
    assert_finite(cold, *one_zero.astype(np.float16))
    assert not with_gradients(cold, count)(*one_zero)[1][0][0].any()


@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize("value", [1e4, -1e4, 0.0])
def test_the_other_losses_stay_finite(n, value):
    x, q = jnp.full(n, value), jnp.full((2, n), value)
    assert_finite(discriminator_loss, x, -x)
    assert_finite(td_loss, q, x, jnp.ones(n), -q)
    assert_finite(actor_loss, q)
    assert_finite(lambda w: gradient_penalty(lambda z: z @ w, q.T, q.T, jnp.ones(n)), jnp.full(2, value))
    assert discriminator_loss(x, -x) == close(2 * np.logaddexp(0, -value))


@pytest.mark.parametrize(("loss", "count"), CONTRASTIVE)
def test_contrastive_losses_ignore_scale_and_work_under_vmap(loss, count):
    views, temperature = normal(1, count, 2, 4, 8), jnp.array([0.1, 0.5])
    mapped = jax.jit(jax.vmap(lambda t, *v: loss(*v, temperature=t)))(temperature, *views)
    for i, scale in enumerate([1e-6, 1e6]):
        assert mapped[i] == close(float(loss(*scale * views[:, i], temperature=temperature[i])))


@pytest.mark.parametrize(
    ("loss", "shapes", "named"),
    [
        (info_nce, [(4, 8), (3, 8)], "view_b"),
        (info_nce, [(8,), (8,)], "view_a"),
        (info_nce, [(0, 8), (0, 8)], "view_a"),
        (sup_con, [(4, 8), (4, 7), (4, 8)], "view_a"),
        (calibrated_sup_con, [(4, 8), (4, 8), (1, 8)], "view_b"),
        (discriminator_loss, [(4, 1), (4,)], "expert_logits"),
        (td_loss, [(2, 4), (4, 1), (4,), (2, 4)], "reward"),
        (td_loss, [(2, 4), (4,), (1,), (2, 4)], "discount"),
        (td_loss, [(2, 4), (4,), (4,), (4, 2)], "next_q"),
        (actor_loss, [(4,)], "q"),
        (functools.partial(gradient_penalty, jnp.sum), [(4, 2), (4, 2), (4, 1)], "mix"),
        (functools.partial(gradient_penalty, jnp.sum), [(4, 2), (4, 2), (4,)], "the_result_of_logits_of"),
    ],
)
def test_a_wrong_shape_is_named(loss, shapes, named):
    with pytest.raises(ValueError, match=f"^{named} must have shape"):
        loss(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", 0), ("temperature", np.ones(2)), ("alpha", 1.5), ("alpha", jnp.array(-1.0))],
)
def test_a_wrong_constant_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        calibrated_sup_con(*np.ones((3, 2, 2)), **{name: value})


@pytest.mark.parametrize("module", [losses.adversarial, losses.contrastive, losses.control])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_importing_the_losses_loads_no_simulator():
    code = "import sys, cail_jax.losses; print({'mujoco', 'dm_control', 'flax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize(
    ("loss", "count"), [(losses.info_nce, 2), (losses.sup_con, 3), (losses.calibrated_sup_con, 3)]
)
def test_an_embedding_that_has_diverged_makes_the_loss_nan(loss, count, bad):
    for view in range(count):
        views = np.ones((count, 4, 3), np.float32)
        views[view, 1, 2] = bad
        assert np.isnan(jax.jit(loss)(*views))


def test_the_penalty_of_a_nan_input_is_nan():
    x = np.float32([[1, np.nan]])
    assert np.isnan(losses.gradient_penalty(lambda rows: jax.nn.relu(rows).sum(axis=1), x, x, np.ones(1)))
