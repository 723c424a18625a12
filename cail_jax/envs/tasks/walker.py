"""Walker: a planar biped."""

import dataclasses

import jax.numpy as jnp
from mujoco import MjModel

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Task, suite_file
from cail_jax.envs.tasks.terms import bell, forward_speed, ramp, random_joints
from cail_jax.types import Array

_STAND_HEIGHT = 1.2


def _stand(model: MjModel, data: Snapshot) -> Array:
    torso = model.body("torso").id
    tall = bell(jnp.maximum(_STAND_HEIGHT - data.xpos[torso, 2], 0), _STAND_HEIGHT / 2)
    upright = (1 + data.xmat[torso, 2, 2]) / 2
    return (3 * tall + upright) / 4


def _state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([data.xmat[1:, 0, ::2].ravel(), data.xpos[model.body("torso").id, 2], data.qvel])


def _moving(speed: float) -> Task:
    def reward(model: MjModel, data: Snapshot) -> Array:
        return _stand(model, data) * (5 * ramp(forward_speed(model, data), speed) + 1) / 6

    return dataclasses.replace(STAND, reward=reward)


STAND = Task(
    suite_file("walker"), reward=_stand, reset=random_joints, state=_state, substeps=10, line_search_steps=8
)
WALK = _moving(1)
RUN = _moving(8)
