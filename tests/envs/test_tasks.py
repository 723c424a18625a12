"""The nine tasks and their demonstrations against dm_control, on both backends."""

import dataclasses
import functools
import itertools
from operator import itemgetter
from pathlib import Path

import jax
import numpy as np
import pytest
import reference
from scipy import stats

import cail_jax
from cail_jax.demos.format import load_demos, shipped_tasks
from cail_jax.envs.host import HostEnv, HostPhysics
from cail_jax.envs.mjx import MjxSimulator, Physics
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.tasks import TASKS
from cail_jax.render.camera import Camera

PAPER_EXPERTS = {
    "cartpole_swingup": 859,
    "finger_spin": 976,
    "cheetah_run": 890,
    "hopper_hop": 318,
    "hopper_stand": 939,
    "walker_stand": 976,
    "walker_walk": 970,
    "walker_run": 778,
    "quadruped_run": 547,
}
LEAST_RETURNS = {task: 0.9 * value for task, value in PAPER_EXPERTS.items()} | {
    "cartpole_swingup": 840,
    "finger_spin": 950,
    "hopper_hop": 265,  # short of 90%, as docs/results.md states
}
STARTS = 400
FIRST_TASKS = [tasks[0] for tasks in reference.DOMAINS.values()]


@functools.cache
def environment(task):
    return MujocoEnvironment(TASKS[task], None)


def test_a_domains_tasks_differ_in_their_reward_alone():
    """So one of them stands for the physics, the starts and the observations of all."""
    assert sorted(itertools.chain(*reference.DOMAINS.values())) == sorted(TASKS)
    for tasks in reference.DOMAINS.values():
        first, *others = (dataclasses.replace(TASKS[task], reward=None, hint=None) for task in tasks)
        assert all(vars(other) == vars(first) for other in others)


@pytest.mark.parametrize("domain", reference.DOMAINS)
def test_mjx_steps_rewards_and_observes_like_dm_control(domain):
    tasks = reference.DOMAINS[domain]
    simulator = MjxSimulator(environment(tasks[0]))

    @jax.jit
    @jax.vmap
    def step(physics, action):
        physics, first = simulator.step(physics, action)
        data = simulator.snapshot(physics)._replace(ctrl=simulator.environment.controls(action))
        rewards = [first, *(environment(task).reward(data) for task in tasks[1:])]
        return physics.qpos, rewards, simulator.observe(physics)

    theirs = reference.played(domain)
    before = Physics(**jax.tree.map(np.float32, theirs.before))
    # A batch takes as many of the solver's steps as its hardest state.
    batches = np.argsort(theirs.contacts, kind="stable").reshape(-1, 25)
    results = [step(*jax.tree.map(itemgetter(rows), (before, np.float32(theirs.action)))) for rows in batches]
    places = np.argsort(batches.ravel())
    qpos, rewards, state = jax.tree.map(lambda *x: np.concatenate(x)[places], *results)
    at_limit = np.abs(theirs.qpos[:, 0]) > 1.8
    assert len(qpos) == 1000 and (at_limit if domain == "cartpole" else theirs.contacts > 0).sum() > 30
    is_placed = np.abs(qpos - theirs.qpos).max(axis=1) < 1e-4
    for task, ours, wanted in zip(tasks, rewards, theirs.rewards.T, strict=True):
        assert wanted.std() > 0.1 and np.mean(is_placed & (np.abs(ours - wanted) < 1e-3)) >= 0.99, task
    assert np.isclose(state, theirs.state, rtol=0.01, atol=0.01).all(axis=1).mean() >= 0.95


@pytest.mark.parametrize("task", FIRST_TASKS)
def test_the_host_backend_plays_a_whole_episode_as_dm_control_does(task):
    ours, env, rng = environment(task), reference.load(task), np.random.default_rng(0)
    physics, fed = HostPhysics(ours, 2, jax.random.PRNGKey(0), [0]), HostEnv(ours, 2, 1)
    with env.physics.reset_context():
        for name in ("qpos", "qvel", "qacc_warmstart"):
            getattr(env.physics.data, name)[:] = physics.batch.bind(name)[0]
    state, step = fed.begin(physics.first), jax.jit(fed.step)
    first = reference.flat(env.task.get_observation(env.physics))
    np.testing.assert_allclose(state.observation[0, 0], first, atol=1e-4)
    for action in rng.uniform(-1, 1, (500, 1, ours.action_dim)).astype(np.float32):
        state, transition = step(state, physics.step(action))
        transition = jax.device_get(transition)
        results = [env.step(ours.controls(np.float64(action[0]))) for _ in range(2)]
        assert transition.ended[0] == results[1].last()
        assert float(transition.reward[0]) == pytest.approx(results[0].reward + results[1].reward, abs=1e-5)
        theirs = reference.flat(results[1].observation)
        np.testing.assert_allclose(transition.next_observation[0, 0], theirs, rtol=1e-5, atol=1e-5)
    assert results[1].last()
    spec = env.action_spec()
    np.testing.assert_allclose(
        [ours.controls(np.float64(end)) for end in (-2, 1)], [spec.minimum, spec.maximum]
    )
    assert ours.rig.frame_seconds == pytest.approx(env.control_timestep())


def starts_on_host(task, key, count):
    starts = itertools.islice(environment(task).starts(key), count)
    return np.float32([np.hstack([data.qpos, data.qvel]) for data in starts])


def starts_on_device(task, key):
    # Without a camera a start also reads force sensors, which is slow to trace. The hopper stands for that.
    seeing = environment(task) if "hopper" in task else MujocoEnvironment(TASKS[task], Camera(8))
    reset = jax.vmap(MjxSimulator(seeing).reset)
    return np.hstack(jax.jit(lambda keys: reset(keys)[:2])(jax.random.split(key, STARTS)))


@pytest.mark.parametrize("task", FIRST_TASKS)
def test_both_backends_start_like_dm_control(task, monkeypatch):
    env, key = reference.load(task), jax.random.PRNGKey(1)
    env.task.get_observation = lambda physics: {}  # It is not compared here, and is slow.

    def their_start():
        env.reset()
        return np.hstack([env.physics.data.qpos, env.physics.data.qvel])

    theirs = np.float32([their_start() for _ in range(STARTS)])
    samples = [starts_on_host(task, key, STARTS)]
    if task in ("cheetah_run", "quadruped_run"):
        # MJX draws from a pool of the host's starts, which these are slow to fill. The finger's is whole.
        monkeypatch.setattr("cail_jax.envs.mjx.SETTLED_STARTS", 16)
        pools = starts_on_device(task, key), starts_on_host(task, jax.random.PRNGKey(0), 16)
        np.testing.assert_array_equal(*(np.unique(pool, axis=0) for pool in pools))
    else:
        samples.append(starts_on_device(task, key))
    # Each coordinate, and random mixtures of them, which see how they go together.
    width = theirs.shape[1]
    mixtures = np.random.default_rng(0).normal(size=(width, 8)) / (theirs.std(axis=0)[:, None] + 1e-6)
    views = np.hstack([np.eye(width), mixtures])
    for ours in samples:
        assert len(np.unique(ours, axis=0)) > 0.9 * STARTS
        p_values = stats.ks_2samp(ours.round(5) @ views, theirs.round(5) @ views).pvalue
        assert p_values.min() > 0.01 / len(p_values)


@pytest.mark.parametrize("task", TASKS)
def test_shipped_demonstrations_are_true_to_dm_control_and_expert(task):
    """A fifth of each episode's steps are played again, and no two episodes in a row have the same ones."""
    demos, env, surplus, errors = load_demos(task), reference.load(task), 0.0, []
    assert (demos.task, demos.action_repeat, demos.length.tolist()) == (task, 2, [500] * 10)
    env.task.get_observation = lambda physics: {}  # It is not compared here, and is slow.
    for episode in range(10):
        env.reset()
        controls = reference.controls(env, demos.action[episode])
        for row in range(episode % 5, 500, 5):
            reference.restore(env, demos, episode, row)
            surplus += sum(env.step(controls[row]).reward for _ in range(2)) - demos.reward[episode, row]
            errors.append(np.abs(env.physics.data.qpos - demos.qpos[episode, row + 1]).max())
    assert np.quantile(errors, 0.99) < 1e-4
    assert abs(500 * surplus / len(errors)) <= 0.5
    assert demos.returns().mean() >= LEAST_RETURNS[task]


def test_every_task_ships_demonstrations_within_15_mb():
    assert shipped_tasks() == ["arm_push", *sorted(PAPER_EXPERTS)] and PAPER_EXPERTS.keys() == TASKS.keys()
    assert sum(path.stat().st_size for path in Path(cail_jax.__file__).parent.rglob("*.npz")) < 15e6
