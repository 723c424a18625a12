"""Arm push: a two-link arm pushes a puck onto a pad. Both lie elsewhere in each episode."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from mujoco import MjModel

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Task
from cail_jax.types import Array

_TOLERANCE = 0.05
"""The puck is on the pad if their centres are this many metres apart, or fewer."""
_STARTS = np.array([[0.2, 2.45, -0.07, -0.06, -0.14, 0.1], [0.45, 2.6, 0.07, -0.01, 0.14, 0.16]], np.float32)
"""The least and the greatest first `qpos`: the arm's two angles, the puck's place and the pad's."""


def _reset(model: MjModel, key: Array) -> tuple[Array, Array]:
    return jax.random.uniform(key, (model.nq,), minval=_STARTS[0], maxval=_STARTS[1]), jnp.zeros(model.nv)


def _gaps(model: MjModel, data: Snapshot) -> tuple[Array, Array]:
    """Returns the ways from the finger to the puck, and from the puck to the pad."""
    finger, puck, pad = (data.geom_xpos[model.geom(name).id, :2] for name in ("finger", "puck", "pad"))
    return puck - finger, pad - puck


def _is_on_pad(model: MjModel, data: Snapshot) -> Array:
    return jnp.linalg.norm(_gaps(model, data)[1]) <= _TOLERANCE


def _nearing(model: MjModel, data: Snapshot) -> Array:
    to_puck, to_pad = map(jnp.linalg.norm, _gaps(model, data))
    return 1 - 2 * to_puck - 5 * to_pad - 0.05 * jnp.sum(data.ctrl**2)


def _state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([10 * jnp.hstack(_gaps(model, data)), data.qpos[:2], data.qvel[:2]])


ARM_PUSH = Task(
    Path(__file__).with_suffix(".xml"),
    reward=_is_on_pad,
    hint=_nearing,
    success=_is_on_pad,
    reset=_reset,
    state=_state,
    substeps=4,
    episode_frames=100,
)
