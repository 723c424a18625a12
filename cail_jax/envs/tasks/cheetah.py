"""Cheetah: a planar runner on two legs."""

import functools

import jax.numpy as jnp
import mujoco

from cail_jax.envs.tasks.task import Task, suite_file
from cail_jax.envs.tasks.terms import forward_speed, ramp, random_joints

_RUN_SPEED = 10


def _settle(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    mujoco.mj_step(model, data, 200)
    return True


RUN = Task(
    suite_file("cheetah"),
    reward=lambda model, data: ramp(forward_speed(model, data), _RUN_SPEED),
    reset=functools.partial(random_joints, turn=0),
    state=lambda model, data: jnp.hstack([data.qpos[1:], data.qvel]),
    settle=_settle,
    line_search_steps=8,
)
