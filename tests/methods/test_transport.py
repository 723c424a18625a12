"""`ot` and `rot`, against POT and plain NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probe import SIZE, first_weights, probe_agent, probe_config, probe_expert, segments

from cail_jax.methods import ot
from cail_jax.types import Batch, Clock

pot = pytest.importorskip("ot")

KEY, ROWS = jax.random.PRNGKey(0), 8
SEEN = np.random.default_rng(0).integers(0, 256, (2, ROWS, 2, SIZE, SIZE, 1), np.uint8)
SMALL = {"hidden_dim": 8, "batch_size": ROWS, "shift_pad": 0, "noise_clip": 0, "n_step": 1}
plan_of = jax.jit(ot.transport_plan, static_argnums=4)


def pots_plan(cost, epsilon, iterations):
    even = (np.full(count, 1 / count) for count in cost.shape)
    return pot.sinkhorn(*even, np.float64(cost), epsilon, "sinkhorn_log", iterations, stopThr=0, warn=False)


@given(st.integers(1, 9), st.integers(1, 12), st.sampled_from([0.01, 0.3]), st.integers(0, 99))
def test_the_plan_is_pots(rows, columns, epsilon, seed):
    cost = np.float32(np.random.default_rng(seed).uniform(0, 2, (9, 12)))
    expected = np.pad(pots_plan(cost[:rows, :columns], epsilon, 100), [(0, 9 - rows), (0, 12 - columns)])
    np.testing.assert_allclose(plan_of(cost, rows, columns, epsilon, 100), expected, atol=2e-4)


def test_an_episode_scores_its_matches_in_the_nearest_demonstration():
    agent, expert, length = probe_agent(probe_config("ot", "paper", **SMALL)), probe_expert("ot"), 6
    state, (episode,) = first_weights(agent, KEY), segments(SEEN, np.zeros((ROWS, 1)))
    embed = jax.jit(lambda seen: agent.actor_critic.embed(agent.policy(state), seen))
    own, each = embed(SEEN[1, :length]), []
    for first in range(0, 200, 20):
        theirs = embed(expert.images[expert.next_stacks[first : first + length]])
        cost = pot.dist(np.float64(own), np.float64(theirs), "cosine")
        each.append(-length * np.sum(pots_plan(cost, 0.01, 100) * cost, axis=1))
    found = jax.jit(agent.score_episode)(state, episode, length, expert)
    np.testing.assert_allclose(found, [*max(each, key=sum), 0, 0], atol=1e-3)


def test_the_first_batch_sets_the_scale_and_the_copy_of_the_policy_is_slow():
    agent = probe_agent(probe_config("ot", **SMALL, transport_refresh_agent_steps=100))
    state, (steps,) = first_weights(agent, KEY), segments(SEEN, np.zeros((ROWS, 1)))
    model, moved, kept = state.reward_model, jax.tree.map(lambda x: x + 1, state.ddpg), []
    for updates, (agent_steps, score) in enumerate([(50, -0.25), (99, -1.0), (104, -2.0)]):
        own = steps._replace(score=np.full(ROWS, score))
        model, _ = agent.reward_model.update(model, moved, KEY, None, own, Clock(agent_steps, updates, 0.0))
        kept.append(
            np.array_equal(*(jax.tree.leaves(x)[0] for x in (model.policy, state.reward_model.policy)))
        )
        assert agent.reward_model.reward(model, None, own)[0] == pytest.approx(score * 10 / (20 * 0.25))
    assert kept == [True, True, False]


def test_rots_actor_follows_the_papers_loss_and_its_clone_stays_as_pretraining_left_it():
    agent, expert = (
        probe_agent(probe_config("rot", "paper", **SMALL, learning_rate=1e-9, pre_tanh_penalty=0)),
        probe_expert("rot"),
    )
    # One step, so that it does not matter which are drawn.
    expert = jax.tree.map(lambda x: x[3:4], expert)._replace(images=expert.images)
    core, first = agent.actor_critic, first_weights(agent, KEY)
    state = jax.jit(agent.pretrain)(first, KEY, expert)
    cloned = state.own[0].policy
    assert state.own[0].moments.count == 1
    for policy in (agent.policy(state), state.reward_model.policy):
        jax.tree.map(np.testing.assert_array_equal, policy, cloned)
    state = state._replace(ddpg=state.ddpg._replace(actor=jax.tree.map(lambda x: 1.3 * x, state.ddpg.actor)))
    ones = np.ones((1, ROWS), "f4")
    batch = Batch(segments(SEEN, ones.T), -ones, ones, ones[0] / 2, ones[0] < 0)
    after, metrics = jax.jit(agent.update)(state, KEY, batch, expert, Clock(0, 0, 0.0))

    def q(policy):
        features = core.encoder.features(state.ddpg.encoder, SEEN[0])
        return core.critics.apply(state.ddpg.critics, features, core.act(policy, SEEN[0])).min(axis=0)

    share = np.mean(jax.jit(q)(cloned) > jax.jit(q)(agent.policy(state)))

    def loss(actor):
        policy = agent.policy(state) | {"actor": actor}
        error = core.act(policy, expert.images[expert.stacks]) - expert.actions
        return -(1 - share) * q(policy).mean() + 0.03 * share * (error**2).sum() / (2 * 0.1**2)

    assert 0 < share == metrics["cloning_share"] < 1
    for moment, slope in zip(
        *map(jax.tree.leaves, (after.ddpg.actor_moments.mu, jax.jit(jax.grad(loss))(state.ddpg.actor))),
        strict=True,
    ):
        np.testing.assert_allclose(10 * moment, slope, rtol=1e-2, atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, after.own, state.own)
