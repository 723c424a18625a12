"""Cartpole against dm_control, and the episode logic on a simulator that only counts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_control import suite
from scipy import stats

from cail_jax.data.demos import load_demos
from cail_jax.envs.mjx import MjxSimulator, Physics
from cail_jax.envs.tasks import get_task
from cail_jax.envs.vector import VectorEnv


@pytest.fixture(scope="module")
def cartpole():
    return MjxSimulator(get_task("cartpole_swingup"), None)


@pytest.fixture
def reference():
    return suite.load("cartpole", "swingup", task_kwargs={"random": 0})


def test_cartpole_steps_rewards_and_observes_like_dm_control(cartpole, reference):
    rng, before, actions, after = np.random.default_rng(0), [], [], []
    data = reference.physics.data
    reference.reset()
    # Actions are held for long, so that the cart often runs into the ends of its rail.
    for action in np.repeat(rng.uniform(-1, 1, (20, 1)), 50, axis=0):
        before.append(Physics(*(np.float32(getattr(data, name)) for name in Physics._fields)))
        step = reference.step(action)
        actions.append(action)
        after.append((data.qpos.copy(), step.reward, np.hstack(list(step.observation.values()))))
    assert step.last() and len(after) == cartpole.episode_frames
    qpos, reward, state = map(np.array, zip(*after, strict=True))
    assert (np.abs(qpos[:, 0]) > 1.8).sum() > 50

    physics, our_reward = jax.jit(jax.vmap(cartpole.step))(
        jax.tree.map(lambda *x: np.stack(x), *before), np.array(actions)
    )
    np.testing.assert_allclose(physics.qpos, qpos, atol=1e-5)
    np.testing.assert_allclose(our_reward, reward, atol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(cartpole.observe))(physics), state, atol=1e-4)


def test_cartpole_starts_like_dm_control(cartpole, reference):
    def theirs():
        reference.reset()
        return reference.physics.get_state()

    physics = jax.vmap(cartpole.reset)(jax.random.split(jax.random.key(0), 2000))
    ours = np.hstack([physics.qpos, physics.qvel])
    assert stats.ks_2samp(ours, np.array([theirs() for _ in range(2000)])).pvalue.min() > 0.001
    np.testing.assert_allclose(np.corrcoef(ours.T), np.eye(4), atol=0.1)


def test_the_shipped_demonstrations_are_true_to_dm_control(reference):
    demos, total = load_demos("cartpole_swingup"), 0.0
    for episode in range(len(demos.length)):
        reference.reset()
        for t, action in enumerate(demos.action[episode]):
            with reference.physics.reset_context():
                reference.physics.set_state(np.hstack([demos.qpos[episode, t], demos.qvel[episode, t]]))
            total += sum(reference.step(action).reward for _ in range(demos.action_repeat))
            assert np.abs(reference.physics.data.qpos - demos.qpos[episode, t + 1]).max() < 1e-4
    assert demos.length.tolist() == [500] * 10
    assert total / 10 >= 840 and total / 10 == pytest.approx(demos.returns().mean(), abs=0.1)


class Counter:
    """Starts at a random multiple of 100, adds each action, and both shows and pays its value."""

    action_dim, episode_frames = 1, 6

    def reset(self, key):
        return 100.0 * jax.random.randint(key, (), 1, 10_000)

    def step(self, value, action):
        return value + action[0], value + action[0]

    def observe(self, value):
        return value[None]


def test_repeat_stack_truncation_and_fresh_starts():
    env, keys = VectorEnv(Counter(), action_repeat=2, frame_stack=3), jax.random.split(jax.random.key(0), 13)
    state, step = env.reset(keys[0], 2)._replace(elapsed=jnp.array([0, 1], jnp.int32)), jax.jit(env.step)
    starts = state.physics.tolist()
    stacks, elapsed = [[start] * 3 for start in starts], [0, 1]
    for key in keys[1:]:
        state, transition = step(state, key, jnp.ones((2, 1)))
        for i in range(2):
            value, elapsed[i] = stacks[i][-1], (elapsed[i] + 1) % 3
            stacks[i] = [*stacks[i][1:], value + 2]
            assert transition.reward[i] == (value + 1) + (value + 2)
            assert transition.next_observation[i, :, 0].tolist() == stacks[i]
            assert transition.truncated[i] == (elapsed[i] == 0)
            if elapsed[i] == 0:
                starts.append(float(transition.first_image[i, 0]))
                stacks[i] = starts[-1:] * 3
            assert state.observation[i, :, 0].tolist() == stacks[i]
    assert len(set(starts)) == 10 and all(start % 100 == 0 for start in starts)
