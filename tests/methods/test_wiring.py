"""One update of TD InfoNCE against the paper's algorithm in NumPy, and against ways to wire it wrongly."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

from cail_jax.envs.spec import EnvSpec
from cail_jax.methods.configs import run_config
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.parallel import Devices
from cail_jax.types import Batch, Clock, Goals, Steps

ROWS, GAMMA, TEMPERATURE, CLONING, EMA, RATE = 6, 0.7, 0.5, 0.2, 0.1, 0.05
RNG = np.random.default_rng(0)
SEEN, AFTER = RNG.normal(size=(2, ROWS, 3))
ACTION, NOISE, LATER, GOAL = RNG.uniform(-1, 1, (4, ROWS, 2))


class FixedNoise(Devices):
    def draw(self, sample, key, shape):
        return jnp.asarray(NOISE[:, : shape[1]])


@functools.cache
def updated(**more):
    """Returns the state before and after an update by plain gradient descent, and its metrics."""
    settings = {"hidden_dim": 5, "goal_hidden_layers": 1, "representation_dim": 3, "demos": "some.npz"}
    settings |= {"discount": GAMMA, "temperature": TEMPERATURE, "cloning_weight": CLONING, "target_ema": EMA}
    config = run_config("td_infonce", "point_maze", "quick", settings, more, {"pre_tanh_penalty": 0})
    spec = EnvSpec(jax.ShapeDtypeStruct((1, 3), "f4"), 2, 50, jax.ShapeDtypeStruct((1, 2), "f4"))
    setup = Setup(config, spec, FixedNoise(1), optax.sgd(RATE))
    agent, ones = get_method("td_infonce").agent(setup), np.ones((1, ROWS), np.float32)
    steps = Steps(SEEN[:, None], ACTION, AFTER[:, None])
    batch = Batch(
        (steps,), ones, ones, ones[0], ones[0] < 0, Goals(*(x[:, None] for x in (AFTER[:, :2], LATER, GOAL)))
    )
    init = jax.jit(agent.init)
    before = init(jax.random.PRNGKey(0))._replace(target_critics=init(jax.random.PRNGKey(1)).critics)
    before = jax.tree.map(lambda x: x + 0.1 if x.ndim == 1 else x, before)
    after, metrics = jax.jit(agent.update)(before, jax.random.PRNGKey(2), batch, None, Clock(0, 0, 0.0))
    return jax.tree.map(np.float64, (before, after, metrics))


def standard(x, like):
    return (x - like.mean(0)) / np.sqrt(like.var(0) + 1e-4)


S, S_NEXT = standard(SEEN, SEEN), standard(AFTER, SEEN)
G, G_NEXT, G_LATER = (standard(x, GOAL) for x in (GOAL, AFTER[:, :2], LATER))


def mlp(params, name, *inputs):
    first, second = (params["params"][name][f"Dense_{i}"] for i in range(2))
    return (
        np.maximum(np.hstack(inputs) @ first["kernel"] + first["bias"], 0) @ second["kernel"] + second["bias"]
    )


def act(actor, state):
    mean, spread = np.hsplit(mlp(actor, "MLP_0", state, G), 2)
    return np.tanh(mean + np.exp(-5 + 6 / (1 + np.exp(-spread - 1))) * NOISE)


def logits(critics, state, action, futures):
    """Of each twin, f(s_i, a_i, g_i, x_j)."""
    pairs = [
        (mlp(critics, f"MLP_{i}", state, action, G), mlp(critics, f"MLP_{i + 2}", futures)) for i in (0, 1)
    ]
    units = [[x / np.linalg.norm(x, axis=1, keepdims=True) for x in pair] for pair in pairs]
    return np.array([phi @ psi.T for phi, psi in units]) / TEMPERATURE


def critic_loss(critics, before, fault=None):
    state = S if fault == "the present for the next state" else S_NEXT
    judge = before.critics if fault == "the critic for its target" else before.target_critics
    action = ACTION if fault == "the stored action for the policy's" else act(before.actor, state)
    weights = softmax(logits(judge, state, action, G).min(0), axis=0 if fault == "weights by column" else 1)
    weights = {"transposed weights": weights.T, "even weights": 1 / ROWS}.get(fault, weights)
    positive = G_LATER if fault == "a later state for the next" else G_NEXT
    futures = G_NEXT if fault == "next states for the random futures" else G
    now, later = (log_softmax(logits(critics, S, ACTION, x), axis=2) for x in (positive, futures))
    return -np.mean((1 - GAMMA) * np.diagonal(now, axis1=1, axis2=2) + GAMMA * (weights * later).sum(2))


def actor_loss(actor, critics):
    action = act(actor, S)
    reach = -np.diag(log_softmax(logits(critics, S, action, G).min(0), axis=1)).mean()
    return (1 - CLONING) * reach + CLONING * np.mean((action - ACTION) ** 2)


def descended(loss, params):
    flat, shaped = np.hstack([x.ravel() for x in jax.tree.leaves(params)]), jax.tree.structure(params)
    ends = np.cumsum([x.size for x in jax.tree.leaves(params)])[:-1]

    def at(values):
        parts = zip(np.split(values, ends), jax.tree.leaves(params), strict=True)
        return shaped.unflatten([part.reshape(like.shape) for part, like in parts])

    slopes = [(loss(at(flat + step)) - loss(at(flat - step))) / 2e-6 for step in 1e-6 * np.eye(len(flat))]
    return at(flat - RATE * np.array(slopes))


def distance(a, b):
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: np.abs(x - y).max(), a, b)))


def test_an_update_is_the_papers():
    before, after, metrics = updated()
    critics = descended(lambda params: critic_loss(params, before), before.critics)
    actor = descended(lambda params: actor_loss(params, critics), before.actor)
    target = jax.tree.map(lambda old, new: old + EMA * (new - old), before.target_critics, critics)
    assert metrics["critic_loss"] == pytest.approx(critic_loss(before.critics, before), abs=1e-5)
    assert distance((after.critics, after.actor, after.target_critics), (critics, actor, target)) < 1e-5
    assert distance(actor, before.actor) > 1e-3


def test_advantages_weigh_the_stored_actions_up_to_a_cap():
    before, after, _ = updated(advantage_scale=10)
    stored, own = (
        log_softmax(logits(after.critics, S, x, G), axis=2) for x in (ACTION, act(before.actor, S))
    )
    weights = np.minimum(np.exp(10 * np.diag((stored - own).mean(0))), 20)
    actor = descended(lambda params: np.mean(weights * ((act(params, S) - ACTION) ** 2).sum(1)), before.actor)
    assert weights.min() < 1 and weights.max() == 20 and distance(after.actor, actor) < 1e-4


@pytest.mark.parametrize(
    "fault",
    [
        *(
            "the present for the next state",
            "a later state for the next",
            "next states for the random futures",
        ),
        *("the critic for its target", "the stored action for the policy's"),
        *("weights by column", "transposed weights", "even weights"),
    ],
)
def test_the_comparison_sees_a_swap(fault):
    before, after, _ = updated()
    assert (
        distance(after.critics, descended(lambda params: critic_loss(params, before, fault), before.critics))
        > 1e-4
    )
