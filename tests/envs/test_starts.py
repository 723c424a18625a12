"""Keyframes, the limits of actions, and the global generators."""

import random
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box

from cail_jax import UserError
from cail_jax.envs.brax import BraxSimulator
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.config import Conventions
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.spaces import ActionRange
from cail_jax.render.camera import Camera
from cail_jax.tasks import Task

KEY = jax.random.PRNGKey(0)
ARM = """<mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0"/></default><worldbody>
    <body mocap="true"><geom size=".1"/></body><body><joint name="j" range="-3 -1"/><geom size=".1"/></body>
    </worldbody><actuator><general joint="j" dyntype="filter" ctrlrange="0 1e10"/></actuator>
    <keyframe>{}</keyframe></mujoco>"""
HOME = '<key name="{}" qpos="-2" qvel=".5" act=".25" ctrl=".75" mpos="1 2 3"/>'
OTHER = '<key name="rest" qpos="-1.5"/>'


def arm(folder, keys, keyframe="auto", camera=None, **functions):
    (folder / "arm.xml").write_text(ARM.format(keys))
    task = Task(folder / "arm.xml", **functions)
    return MujocoEnvironment(task, camera, conventions=Conventions(keyframe=keyframe))


def first_start(environment):
    return environment.vectorise("dm_control", 1, 1).physics(KEY, [0]).batch.get_data(0)


@pytest.mark.parametrize("keys", [HOME.format("only"), OTHER + HOME.format("home")])
def test_episodes_start_from_the_whole_keyframe_on_both_backends(tmp_path, keys):
    environment = arm(tmp_path, keys)
    simulator = MjxSimulator(environment)
    for data in (first_start(environment), simulator._data(simulator.reset(KEY))):
        found = np.hstack([data.qpos, data.qvel, data.act, data.ctrl, data.mocap_pos[0]])
        np.testing.assert_array_equal(found, [-2, 0.5, 0.25, 0.75, 1, 2, 3])
    environment.rig.stage.set(np.zeros(1))
    assert environment.rig.stage.data.xpos[1].tolist() == [1, 2, 3], "demonstrations need no scene for it"


def test_a_start_is_never_silently_outside_the_joints_ranges(tmp_path):
    keys = OTHER + HOME.format("ready")
    with pytest.raises(UserError, match=r"--config\.keyframe: rest, ready"):
        first_start(arm(tmp_path, keys))
    with pytest.raises(UserError, match="Did you mean ready"):
        arm(tmp_path, keys, "reedy")
    starts = [arm(tmp_path, keys, "rest"), arm(tmp_path, ""), arm(tmp_path, keys, "none")]
    assert [each.home.qpos[0] for each in starts] == [-1.5, -1, 0]


def test_a_tasks_own_reset_comes_before_the_keyframe(tmp_path):
    data = first_start(arm(tmp_path, HOME.format("home"), reset=lambda model, key: -jnp.ones((2, 1))))
    assert (data.qpos[0], data.act[0], data.mocap_pos.any()) == (-1, 0, False)


def test_a_settle_that_changes_the_shared_model_is_refused(tmp_path):
    def settle(model, data):
        model.geom_pos[0, 0] = np.random.rand()
        return True

    with pytest.raises(UserError, match="changes the model's geom_pos"):
        first_start(arm(tmp_path, "", camera=Camera(8), settle=settle))


def test_a_brax_environment_shows_the_mocap_body_that_its_reset_moves():
    class State(NamedTuple):
        """It stands for Brax's state and for its pipeline's."""

        q: Any
        qd: Any
        obs: Any
        mocap_pos: Any
        mocap_quat: Any
        pipeline_state = property(lambda self: self)

    start = State(*jnp.zeros((3, 1)), jnp.array([[1.0, 2, 3]]), jnp.eye(1, 4))
    system = SimpleNamespace(mj_model=mujoco.MjModel.from_xml_string(ARM.format("")))
    env = SimpleNamespace(action_size=1, dt=0.1, sys=system, reset=lambda _: start, step=lambda x, _: x)
    simulator = BraxSimulator(env, Camera(8), "raycast")
    simulator.renderer.draw = lambda snapshot: snapshot.geom_xpos[0]
    assert jax.jit(simulator.observe)(simulator.reset(KEY)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_actions_stay_in_the_space_and_span_it(dtype):
    low = dtype([0, -np.inf, 5, -7, 2, 0, 0.1, -np.inf, -0.3])
    high = dtype([np.inf, -3, np.inf, np.inf, 2, 0, 0.7, np.inf, 0.1])
    limits, actions = ActionRange.of(space := Box(low, high, dtype=dtype)), np.outer([-1, 1], np.ones(9))
    for each in (limits, limits.unshifted()):
        assert all(space.contains(row.astype(dtype)) for row in each.controls(3 * actions))
    wanted = [[0, -5, 5, -1, 2, 0, 0.1, -1, -0.3], [2, -3, 7, 1, 2, 0, 0.7, 1, 0.1]]
    np.testing.assert_allclose(limits.controls(actions), wanted, atol=1e-3)
    np.testing.assert_allclose(limits.actions(limits.controls(actions)), actions * (low < high))
    assert limits.unshifted().controls(actions / 2)[:, 0].tolist() == [0, 0.5]


def test_an_actuator_with_one_limit_keeps_it_and_one_without_any_gets_the_usual_range(tmp_path):
    ends = np.array([[-1.0], [1.0]])
    assert arm(tmp_path, "").controls(ends).ravel().tolist() == [0, 2]
    (tmp_path / "free.xml").write_text(ARM.format("").replace('ctrlrange="0 1e10"', ""))
    np.testing.assert_array_equal(MujocoEnvironment(Task(tmp_path / "free.xml"), None).controls(ends), ends)


class Noisy(gymnasium.Env):
    """It draws from every generator that it is not given, as it is made, reset and stepped."""

    action_space, observation_space = Box(-1, 1, (1,)), Box(-9, 9, (5,))

    def __init__(self):
        self.made = np.random.rand() + random.random()

    def reset(self, seed=None, options=None):
        return self.step(None)[0], {}

    def step(self, action):
        own = self.np_random.random(), self.observation_space.sample()[0]
        return np.float32([self.made, np.random.normal(), random.gauss(0, 1), *own]), 0.0, False, False, {}


gymnasium.register("StartsNoisy-v0", Noisy, max_episode_steps=4)


def played(physics, steps):
    return np.array([physics.step(np.zeros((2, 1), "f")).after.image for _ in range(steps)])


def users_draws(seed, between):
    random.seed(seed), np.random.seed(seed)
    np.random.normal(), random.gauss(0, 1)  # Each keeps a second number for the next call.
    result = between()
    return result, (np.random.normal(), random.gauss(0, 1), np.random.rand(), random.random())


def test_a_seed_fixes_the_global_generators_and_the_user_gets_theirs_back():
    def play(key=KEY):
        env = open_environment("gym:StartsNoisy-v0", None, "raycast").vectorise("own", 1, 1)
        return played(env.physics(key, [0, 0]), 6)

    (one, after), (two, _) = users_draws(1, play), users_draws(2, play)
    np.testing.assert_array_equal(one, two)
    assert after == users_draws(1, lambda: None)[1]
    assert len(np.unique(one[..., 1:3])) == one[..., 1:3].size, "steps, episodes and copies differ"
    assert (play(jax.random.PRNGKey(1))[..., 1:] != one[..., 1:]).all()


def test_neither_an_evaluation_nor_a_resume_changes_what_the_global_generators_give(caplog):
    env = open_environment("gym:StartsNoisy-v0", None, "raycast").vectorise("own", 1, 1)
    whole = played(env.physics(KEY, [0, 0]), 9)
    broken, resumed = (env.physics(KEY, [0, 0]) for _ in range(2))
    evaluation = env.evaluation_physics(2)
    np.testing.assert_array_equal(*(played(evaluation(KEY, False), 3) for _ in range(2)))
    np.testing.assert_array_equal(played(broken, 6), whole[:6])
    resumed.restore(broken.snapshot())
    np.testing.assert_array_equal(played(resumed, 3), whole[6:])
    assert "start new ones" not in caplog.text


def test_a_task_files_settle_is_seeded_and_its_traced_functions_may_not_draw(tmp_path):
    def settle(model, data):
        data.qvel = np.random.rand() + random.random()
        return True

    def speeds():
        starts = arm(tmp_path, "", settle=settle).starts(KEY)
        return [next(starts).qvel[0] for _ in range(3)]

    (one, after), (two, _) = users_draws(1, speeds), users_draws(2, speeds)
    assert one == two and len(set(one)) == 3 and after == users_draws(1, lambda: None)[1]
    with pytest.raises(UserError, match=r"reset.*would happen only once"):
        arm(tmp_path, "", reset=lambda model, key: np.random.rand(2, 1))
