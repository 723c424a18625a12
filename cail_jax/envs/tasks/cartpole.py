"""Cartpole: a pole on a cart that slides along a rail."""

import jax
import jax.numpy as jnp
from mujoco import MjModel

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Task, suite_file
from cail_jax.envs.tasks.terms import bell
from cail_jax.types import Array


def _reset(model: MjModel, key: Array) -> tuple[Array, Array]:
    qpos, qvel = 0.01 * jax.random.normal(key, (2, 2))
    return qpos + jnp.array([0, jnp.pi]), qvel


def _reward(model: MjModel, data: Snapshot) -> Array:
    upright = (1 + data.xmat[model.body("pole_1").id, 2, 2]) / 2
    centred = (1 + bell(data.qpos[0], 2)) / 2
    slow = (1 + bell(data.qvel[1], 5)) / 2
    gentle = 1 - data.ctrl[0] ** 2 / 5
    return upright * centred * slow * gentle


def _state(model: MjModel, data: Snapshot) -> Array:
    pole = data.xmat[model.body("pole_1").id]
    return jnp.hstack([data.qpos[0], pole[2, 2], pole[0, 2], data.qvel])


SWINGUP = Task(suite_file("cartpole"), reward=_reward, reset=_reset, state=_state, line_search_steps=4)
