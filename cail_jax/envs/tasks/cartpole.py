"""Cartpole: a pole on a cart that slides along a rail."""

from typing import Any

import jax
import jax.numpy as jnp

from cail_jax.envs.tasks.task import Task
from cail_jax.types import Array

_POLE = 2


def _start(key: Array) -> tuple[Array, Array]:
    qpos, qvel = 0.01 * jax.random.normal(key, (2, 2))
    return qpos + jnp.array([0, jnp.pi]), qvel


def _bell(x: Array, margin: float) -> Array:
    """A Gaussian that is 1 at 0 and 0.1 at the margin."""
    return 0.1 ** ((x / margin) ** 2)


def _reward(data: Any) -> Array:
    upright = (1 + data.xmat[_POLE, 2, 2]) / 2
    centred = (1 + _bell(data.qpos[0], 2)) / 2
    slow = (1 + _bell(data.qvel[1], 5)) / 2
    gentle = 1 - data.ctrl[0] ** 2 / 5
    return upright * centred * slow * gentle


def _state(data: Any) -> Array:
    return jnp.hstack([data.qpos[0], data.xmat[_POLE, 2, 2], data.xmat[_POLE, 0, 2], data.qvel])


SWINGUP = Task("cartpole", _start, _reward, _state, line_search_steps=4)
