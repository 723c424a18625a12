"""Episodes: repeat, stack, time limit, termination and divergence, on the device and on the host."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lowering import as_on_a_gpu

from cail_jax.envs import host
from cail_jax.envs.device import DeviceEnv, Ending, Simulator
from cail_jax.envs.episodes import Stacker
from cail_jax.envs.host import HostEnv, HostPhysics
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.tasks import TASKS
from cail_jax.runs.evaluate import Evaluator
from cail_jax.tasks import Task

SLIDER = """<mujoco><option gravity="0 0 0" timestep="1"/><worldbody><body>
    <joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/></body></worldbody>
    <actuator><motor joint="x" gear="{gear}"/></actuator></mujoco>"""


class Counter(Simulator):
    """Starts at a random multiple of 100, adds each action, and both shows and pays its value."""

    action_dim, episode_frames = 1, 6

    def reset(self, key):
        return 100.0 * jax.random.randint(key, (), 1, 10_000)

    def step(self, value, action):
        return value + action[0], value + action[0]

    def observe(self, value):
        return value[None]

    def ending(self, value):
        return Ending(terminated=value % 100 == 50, diverged=jnp.isnan(value))


def test_repeat_stack_truncation_and_fresh_starts():
    env, keys = DeviceEnv(Counter(), action_repeat=2, frame_stack=3), jax.random.split(jax.random.key(0), 13)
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
            assert transition.ended[i] == (elapsed[i] == 0)
            if elapsed[i] == 0:
                starts.append(float(transition.first_image[i, 0]))
                stacks[i] = starts[-1:] * 3
            assert state.observation[i, :, 0].tolist() == stacks[i]
    assert len(set(starts)) == 10 and all(start % 100 == 0 for start in starts)


def test_termination_and_divergence_end_an_episode_early():
    env, key = DeviceEnv(Counter(), action_repeat=2, frame_stack=2), jax.random.key(0)
    state, transition = env.step(env.reset(key, 3), jax.random.key(1), jnp.array([[1], [25], [jnp.nan]]))
    assert transition.ended.tolist() == [False, True, True]
    assert transition.terminated.tolist() == [False, True, False]
    assert transition.diverged.tolist() == [False, False, True]
    assert state.elapsed.tolist() == [1, 0, 0] and (state.observation[1:] % 100 == 0).all()


@pytest.mark.parametrize(
    ("actions", "length", "diverged"), [((1, 1), 6, 0), ((25, 25), 2, 0), ((1, np.nan), 1, 1)]
)
def test_evaluation_counts_nothing_after_an_episodes_end(actions, length, diverged):
    class Scripted:
        def act(self, policy, observation):
            return jnp.where(observation[:, 0] % 100 == 0, *actions)

    episodes = Evaluator(DeviceEnv(Counter(), 1, 1), Scripted().act, 1, {})({}, seed=0)
    start = episodes.reward[0, 0] - actions[0]
    assert (episodes.length[0], episodes.diverged[0]) == (length, diverged)
    assert episodes.returns[0] == sum(start + actions[0] * (t + 1) for t in range(length))


def slider(tmp_path, gear):
    (tmp_path / "slider.xml").write_text(SLIDER.format(gear=gear))
    task = Task(
        tmp_path / "slider.xml",
        reward=lambda model, data: data.qpos[0],
        reset=lambda model, key: (jax.random.uniform(key, (1,)), jnp.zeros(1)),
        episode_frames=6,
    )
    return MujocoEnvironment(task, None)


def stepper(backend, environment, elapsed):
    """The first state, and a function from a state and actions to the next state and the transition."""
    key = jax.random.key(0)
    if backend != "mjx":
        physics, env = HostPhysics(environment, 2, key, elapsed), HostEnv(environment, 2, 2, with_states=True)
        take = env.step if backend == "dm_control" else jax.jit(as_on_a_gpu()(env.step))
        return env.begin(physics.first), lambda state, action: take(state, physics.step(action))
    simulator = MjxSimulator(environment)
    env, keys = DeviceEnv(simulator, 2, 2, with_states=True), iter(jax.random.split(key, 99))
    step, state = jax.jit(env.step), env.reset(key, len(elapsed))._replace(elapsed=jnp.int32(elapsed))
    return state, lambda state, action: step(state, next(keys), action)


@pytest.mark.parametrize("backend", ["mjx", "dm_control", "dm_control on a GPU"])
def test_a_pushed_mass_follows_the_closed_form_through_resets(tmp_path, backend):
    state, step = stepper(backend, slider(tmp_path, gear=1), [0, 1])
    starts, frames, ends = np.array(state.observation[:, -1, 0]), np.zeros(2), []
    seen = {*starts}
    for _ in range(6):
        state, transition = step(state, np.ones((2, 1), np.float32))
        x = [starts + (frames + n) * (frames + n + 1) / 2 for n in range(3)]
        np.testing.assert_allclose(transition.next_observation[..., 0].T, [x[0], x[2]], atol=1e-5)
        np.testing.assert_allclose(transition.states.T, [[x[0], x[2]], [frames, frames + 2]], atol=1e-5)
        np.testing.assert_allclose(transition.reward, x[1] + x[2], atol=1e-5)
        starts = np.where(transition.ended, transition.first_image[:, 0], starts)
        frames, seen = np.where(transition.ended, 0, frames + 2), seen | {*starts}
        ends.append(transition.ended.tolist())
    assert np.argwhere(ends).tolist() == [[1, 1], [2, 0], [4, 1], [5, 0]] and len(seen) == 6


@pytest.mark.parametrize("backend", ["mjx", "dm_control"])
def test_only_the_environment_that_diverges_is_reset(tmp_path, backend, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    state, step = stepper(backend, slider(tmp_path, gear=1e12), [0, 0])
    state, transition = step(state, np.float32([[0], [1]]))
    assert transition.diverged.tolist() == transition.ended.tolist() == [False, True]
    assert (np.abs(state.observation) < 1).all()
    assert not step(state, np.zeros((2, 1), np.float32))[1].ended.any()
    assert capfd.readouterr() == ("", "") and not (tmp_path / "MUJOCO_LOG.TXT").exists()


def test_threads_do_not_change_the_physics(monkeypatch):
    environment, actions = (
        MujocoEnvironment(TASKS["hopper_hop"], None),
        np.random.default_rng(0).uniform(-1, 1, (20, 5, 4)),
    )

    def frames(threads):
        monkeypatch.setattr(host, "_threads", lambda: threads)
        physics = HostPhysics(environment, 2, jax.random.key(0), [0, 490, 495, 0, 0])
        return [physics.step(action).frames for action in actions]

    np.testing.assert_array_equal(frames(1), frames(3))


@pytest.mark.parametrize("count", [3, 6, 7, 8])
def test_large_images_drawn_a_few_at_a_time_keep_their_order(count):
    stacker = Stacker(lambda x: jnp.full((84, 84, 1), x), 1)
    images = stacker.begin(jnp.arange(count)).observation
    np.testing.assert_array_equal(images.reshape(count, -1).T, np.tile(np.arange(count), (84**2, 1)))


@pytest.mark.parametrize(("count", "at_once"), [(256, 256), (4096, 256), (601, 201)])
def test_a_gpu_draws_no_more_than_a_few_hundred_images_at_once(count, at_once):
    stacker = Stacker(lambda x: jnp.sin(jnp.full((84, 84, 1), x)), 1)
    traced = jax.jit(stacker.begin).trace(np.zeros(count, np.float32))
    sines = re.findall(r"sine .*tensor<(\d+)x84", traced.lower(lowering_platforms=("cuda",)).as_text())
    assert max(map(int, sines)) == at_once
