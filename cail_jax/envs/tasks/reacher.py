"""Reacher: two links in a plane, with the goals and the tolerance of the suite's `easy` task."""

import jax
import jax.numpy as jnp
from mujoco import MjModel, MjSpec

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Goal, Task, suite_file
from cail_jax.envs.tasks.terms import random_joints
from cail_jax.types import Array

_LINK = 0.12
_GOAL_REACH = 0.05, 0.2


def _edit(spec: MjSpec) -> None:
    """A goal is shown as a pose of the arm, so the suite's marker goes."""
    spec.geom("target").rgba[3] = 0


def _pose(model: MjModel, key: Array, start: Array) -> Array:
    """Draws a pose with the fingertip at a uniform bearing and reach, and the wrist bent either way."""
    bearing, reach, side = jax.random.uniform(key, (3,))
    near, far = _GOAL_REACH
    bend = jnp.arccos((near + (far - near) * reach) / (2 * _LINK)) * jnp.where(side < 0.5, -1, 1)
    return jnp.hstack([2 * jnp.pi * bearing - bend, 2 * bend])


def _fingertip(model: MjModel, data: Snapshot) -> Array:
    return data.geom_xpos[model.geom("finger").id, :2]


def _state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([jnp.cos(data.qpos[0]), jnp.sin(data.qpos[0]), data.qpos[1], data.qvel])


REACHER = Task(
    suite_file("reacher"),
    reset=random_joints,
    state=_state,
    goal=Goal(_pose, _fingertip, radius=0.06),
    episode_frames=200,
    edit=_edit,
    line_search_steps=4,
)
