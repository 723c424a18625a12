"""Goal tasks against C MuJoCo, replay's goals against their definitions, and the agents on a pixel probe."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from probe import GoalProbe, first_weights, goal_probe_config, median_score

from cail_jax.demos.format import Demos
from cail_jax.envs.mjx import GoalSimulator
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.spec import EnvSpec
from cail_jax.envs.tasks import GOAL_TASKS
from cail_jax.errors import UserError
from cail_jax.methods import GOAL_METHODS
from cail_jax.methods.configs import run_config
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.parallel import Devices
from cail_jax.replay import Replay, from_episodes
from cail_jax.runs.assemble import make_learner
from cail_jax.runs.dataset import make_dataset
from cail_jax.types import Batch, Clock, GoalObservation, Goals, Steps, Transition

KEY, AT_ONCE = jax.random.PRNGKey(0), 20


@functools.cache
def simulator_of(task):
    return GoalSimulator(MujocoEnvironment(GOAL_TASKS[task], None))


@functools.cache
def starts(task):
    keys = jax.random.split(KEY, {"reacher": 2000, "point_maze": 500}[task])
    return jax.device_get(jax.jit(jax.vmap(simulator_of(task).reset))(keys))


@functools.cache
def step_of(task):
    return jax.jit(jax.vmap(simulator_of(task).step))


def some_starts(task, first=0):
    return jax.tree.map(lambda x: x[first : first + AT_ONCE], starts(task))


@pytest.mark.parametrize("task", GOAL_TASKS)
def test_steps_states_and_distances_are_c_mujocos(task):
    simulator, physics, step = simulator_of(task), some_starts(task), step_of(task)
    model, rng = simulator.environment.model, np.random.default_rng(0)
    data, tip, contacts = mujoco.MjData(model), model.geom("finger" if task == "reacher" else "ball").id, 0

    def place(qpos):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        return data.geom_xpos[tip, :2].copy()

    for action in rng.uniform(-1, 1, (5, AT_ONCE, 2)).astype(np.float32).repeat(20, axis=0):
        before, (physics, reward) = jax.device_get((physics, step(physics, action)))
        for env in range(AT_ONCE):
            data.qpos, data.qvel, data.ctrl = before.qpos[env], before.body.qvel[env], action[env]
            mujoco.mj_step(model, data, simulator.environment.task.substeps)
            contacts += data.nefc > 0
            np.testing.assert_allclose(physics.qpos[env], data.qpos, atol=1e-3)
            distance = np.linalg.norm(place(physics.qpos[env]) - place(physics.goal_qpos[env]))
            assert reward[env] == (distance <= simulator.goal_radius)
        if task == "point_maze":
            x, y = physics.qpos.T
            assert np.abs(physics.qpos).max() < 1.4 and not np.any((x < 0.5) & (np.abs(y) < 0.6))
    seen = jax.jit(jax.vmap(simulator.observe))(physics)
    np.testing.assert_allclose(seen[:, :2], [place(qpos) for qpos in physics.qpos], atol=1e-5)
    assert contacts > 50
    # The same states as a file, whose one episode runs through them all.
    demos = Demos(
        task, 4, np.array([AT_ONCE - 1]), physics.qpos[None], physics.body.qvel[None], action=action[None, 1:]
    )
    stored = make_dataset(demos, run_config("td_infonce", task, "quick"), simulator.environment)
    np.testing.assert_allclose(stored.images[0], seen, atol=1e-5)


def test_the_reachers_goals_are_the_suites():
    physics = starts("reacher")
    (x, y), wrist = physics.goal_place.T, physics.goal_qpos[:, 1]
    quantiles = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(np.hypot(x, y), quantiles), 0.05 + 0.15 * quantiles, atol=0.006)
    np.testing.assert_allclose(
        np.quantile(np.arctan2(y, x), quantiles), np.pi * (2 * quantiles - 1), atol=0.2
    )
    assert np.abs(wrist).max() < np.radians(160) and 0.45 < np.mean(wrist > 0) < 0.55


def test_heading_straight_for_the_goal_does_not_solve_the_maze():
    reached = []
    for first in range(0, 500, AT_ONCE):
        physics = some_starts("point_maze", first)
        for _ in range(simulator_of("point_maze").episode_frames):
            action = 2 * (physics.goal_place - physics.qpos)
            physics, reward = jax.device_get(step_of("point_maze")(physics, action))
        reached.append(reward)
    assert np.mean(reached) == pytest.approx(0.81, abs=0.01)


def played(lengths, rows):
    """Replay after episodes in which each image is (10 * the episode + the step, -1)."""
    replay = Replay(rows, 2, 1, 0.5, (2,), (1,))
    state, no, add = replay.init(np.float32([[0, -1]]), 1), np.zeros(1, bool), jax.jit(replay.add)
    for episode, length in enumerate(lengths):
        for step in range(1, length + 1):
            image, first = np.float32([[10 * episode + step, -1]]), np.float32([[10 * episode + 10, -1]])
            ended = np.array([step == length and episode < len(lengths) - 1])
            state = add(state, Transition(image[:, :1], np.zeros(1), image[:, None], ended, first, no, no))
    return replay, state


@pytest.mark.parametrize(("rows", "oldest"), [(100, 1), (12, 12)])
def test_a_future_is_geometric_within_its_episode_and_a_random_goal_is_any_step(rows, oldest):
    lengths = [6, 3, 1, 5]
    replay, state = played(lengths, rows)
    batch = jax.jit(replay.sample, static_argnums=2)(state, KEY, 50_000)
    following, future, random = (np.asarray(goal).reshape(50_000) for goal in batch.goals)
    held = [
        10 * e + step for e, n in enumerate(lengths) for step in range(1, n + 1) if 10 * e + step >= oldest
    ]
    np.testing.assert_array_equal(following, batch.observation[:, -1, 0] + 1)
    assert sorted({*following}) == held
    for step in held:
        later = [other for other in held if step <= other < step // 10 * 10 + 10]
        found, counts = np.unique(future[following == step], return_counts=True)
        chances = 0.5 ** np.arange(len(later))
        assert found.tolist() == later and sorted({*random[following == step]}) == held
        np.testing.assert_allclose(counts / counts.sum(), chances / chances.sum(), atol=0.03)


def test_a_file_of_episodes_is_sampled_as_if_they_had_been_played():
    lengths = np.array([6, 3, 1, 5])
    replay, state = played(lengths, 100)
    images = np.float32([[10 * e + step, -1] for e, n in enumerate(lengths) for step in range(n + 1)])
    stored = from_episodes(images, lengths, images[images[:, 0] % 10 > 0, :1])
    samples = (
        jax.jit(dataclasses.replace(replay, rows=each.images.shape[1]).sample, static_argnums=2)(
            each, KEY, 500
        )
        for each in (state, stored)
    )
    jax.tree.map(np.testing.assert_array_equal, *samples)


IN_SAMPLE = {"demos": "some.npz", "advantage_scale": 5, "occupancy_of": "data", "relative_errors": True}


def test_the_datas_occupancy_leads_round_a_wall_that_no_step_crosses():
    """Single steps along a U, whose two ends are neighbours in the plane."""
    places = np.float32([[0, 2], [0, 1], [0, 0], [1, 0], [1, 1], [1, 2]])[:, None]
    sizes = {"hidden_dim": 32, "goal_hidden_layers": 2, "learning_rate": 5e-3, "target_ema": 0.2}
    more = {
        "goal_actor_learning_rate": 5e-3,
        "unit_representations": False,
        "temperature": 1,
        "discount": 0.7,
    }
    spec = EnvSpec(shape := jax.ShapeDtypeStruct((1, 2), "f4"), 2, 50, shape)
    agent = get_method("td_infonce").agent(
        Setup(run_config("td_infonce", "point_maze", "quick", IN_SAMPLE, sizes, more), spec)
    )
    start, ones = np.repeat(np.arange(6), 2), np.ones((1, 12), np.float32)
    seen, after = places[start], places[np.clip(start + np.tile([-1, 1], 6), 0, 5)]

    def update(state, count):
        key = jax.random.fold_in(KEY, count)
        goals = Goals(after, after, jax.random.permutation(key, after))
        batch = Batch(
            (Steps(seen, 0.8 * (after - seen)[:, 0], after),), ones, ones, ones[0], ones[0] < 0, goals
        )
        return agent.update(state, key, batch, None, Clock(0, count, count / 1500))[0], None

    state, _ = jax.lax.scan(update, first_weights(agent, KEY), jnp.arange(1500))
    action = agent.act(agent.policy(state), GoalObservation(places[:5], places[[5] * 5]))
    assert np.all(np.sum(action * np.diff(places[:, 0], axis=0), axis=1) > 0.4)


def test_critics_that_read_no_action_need_the_weighted_actor():
    with pytest.raises(UserError, match="set advantage_scale above 0"):
        run_config("td_infonce", "point_maze", "quick", IN_SAMPLE | {"advantage_scale": 0})


@pytest.mark.parametrize(
    ("method", "settings"),
    [("td_infonce", {}), ("mc_infonce", {"advantage_scale": 3}), ("td_infonce", IN_SAMPLE)],
)
def test_two_devices_make_the_update_of_one(method, settings):
    rng, ones = np.random.default_rng(0), np.ones((1, 8), np.float32)
    (seen, after), goals = rng.normal(size=(2, 8, 1, 4)), Goals(*rng.normal(size=(3, 8, 1, 2)))
    config = run_config(method, "point_maze", "quick", {"hidden_dim": 16, "demos": "some.npz"} | settings)
    rows = seen, rng.uniform(-1, 1, (8, 2)), after, goals

    def updated(devices):
        spec = EnvSpec(jax.ShapeDtypeStruct((1, 4), "f4"), 2, 50, jax.ShapeDtypeStruct((1, 2), "f4"))
        agent = get_method(method).agent(Setup(config, spec, devices))

        def update(state, seen, action, after, goals):
            batch = Batch((Steps(seen, action, after),), ones, ones, ones[0], ones[0] < 0, goals)
            state, metrics = agent.update(state, KEY, batch, None, Clock(0, 0, 0.0))
            return state.critic_moments.mu, state.actor_moments.mu, devices.mean(metrics)

        start = devices.replicate(first_weights(agent, KEY))
        found = devices.first(devices.map(update)(start, *devices.split(rows)))
        return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(found)])

    np.testing.assert_allclose(updated(Devices(2)), updated(Devices(1)), atol=2e-3, rtol=0.02)


def median_success(method, simulator, bar):
    settings = {"total_frames": 2400, "warmup_frames": 320, "num_envs": 16, "encoder_strides": (4,)}
    settings |= {"learning_rate": 3e-3, "goal_actor_learning_rate": 3e-3, "target_ema": 0.1}
    learner = make_learner(goal_probe_config(method, **settings), simulator)
    return median_score(learner, None, 64, lambda played: played.goal_scores["success_rate"], bar)


@pytest.mark.parametrize("method", GOAL_METHODS)
def test_learns_the_probe_from_pixels(method):
    assert median_success(method, GoalProbe(), 0.7) > 0.7


def test_the_proof_fails_when_the_wrong_goal_is_shown():
    class Mirrored(GoalProbe):
        def goal(self, physics):
            return jnp.flip(super().goal(physics), axis=1)

    assert median_success("td_infonce", Mirrored(), 0.4) < 0.4
