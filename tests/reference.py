"""dm_control itself, playing each task."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from dm_control import suite

from cail_jax.demos.format import load_demos

DOMAINS = {
    "cartpole": ["cartpole_swingup"],
    "finger": ["finger_spin"],
    "cheetah": ["cheetah_run"],
    "hopper": ["hopper_hop", "hopper_stand"],
    "walker": ["walker_stand", "walker_walk", "walker_run"],
    "quadruped": ["quadruped_run"],
}
CARRIED = ("qpos", "qvel", "act", "qacc_warmstart", "sensordata")


class Steps(NamedTuple):
    before: dict
    action: np.ndarray
    qpos: np.ndarray
    rewards: np.ndarray
    state: np.ndarray
    contacts: np.ndarray


def load(task):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = suite.load(*task.split("_"), task_kwargs={"random": 0})
    env.reset()
    return env


def flat(observation):
    return np.hstack([np.ravel(part) for part in observation.values()])


def controls(env, actions):
    spec = env.action_spec()
    return spec.minimum + (np.float64(actions) + 1) / 2 * (spec.maximum - spec.minimum)


def step(env, action):
    """Takes an action in [-1, 1]."""
    return env.step(controls(env, action))


def restore(env, demos, episode, row):
    with env.physics.reset_context():
        for name in ("qpos", "qvel", "act"):
            if (stored := getattr(demos, name)) is not None:
                getattr(env.physics.data, name)[:] = stored[episode, row]


def poses(task, count):
    """Returns that many `qpos`, half of them from random play and half the expert's."""
    env, rng, random = load(task), np.random.default_rng(0), []
    for _ in range(count // 2):
        env.reset()
        for action in rng.uniform(-1, 1, (rng.integers(200), *env.action_spec().shape)):
            env.physics.set_control(controls(env, action))
            env.physics.step(round(2 * env.control_timestep() / env.physics.timestep()))
        random.append(env.physics.data.qpos.copy())
    return np.vstack([random, rng.choice(load_demos(task).rows("qpos"), count // 2)])


def played(domain):
    """500 steps of random play, then 500 from the experts' states and actions, with each task's reward."""
    envs, rng, rows = [load(task) for task in DOMAINS[domain]], np.random.default_rng(0), []
    env, experts = envs[0], [load_demos(task) for task in DOMAINS[domain]]
    data, width = env.physics.data, env.action_spec().shape

    def record(action):
        before = [np.copy(getattr(data, name)) for name in CARRIED]
        result = step(env, action)
        rewards = [result.reward, *(other.task.get_reward(env.physics) for other in envs[1:])]
        rows.append((*before, action, data.qpos.copy(), rewards, flat(result.observation), data.ncon))

    # Actions that are held for long drive joints into their limits.
    for hold in (1, 2, 5, 25, 100):
        env.reset()
        for action in np.repeat(rng.uniform(-1, 1, (100 // hold, *width)), hold, axis=0):
            record(action)
    env.reset()
    for demos, episode, row in zip(
        itertools.cycle(experts), rng.integers(10, size=500), rng.integers(500, size=500)
    ):
        restore(env, demos, episode, row)
        record(demos.action[episode, row])
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    return Steps(dict(zip(CARRIED, columns, strict=False)), *columns[len(CARRIED) :])
