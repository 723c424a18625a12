"""Quadruped: four legs in three dimensions, dropped in any orientation."""

import jax
import jax.numpy as jnp
from mujoco import MjData, MjModel, MjSpec, mjtSensor

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Task, suite_file
from cail_jax.envs.tasks.terms import in_contact, ramp, sensors
from cail_jax.types import Array

_RUN_SPEED = 5
_EPISODE_SECONDS = 20
_LEGS = ("front_left", "front_right", "back_right", "back_left")


def _edit(spec: MjSpec) -> None:
    """Removes what dm_control's other tasks use, and widens the floor, as dm_control does."""
    geoms = map(spec.geom, ("wall_px", "wall_py", "wall_nx", "wall_ny", "terrain"))
    rangefinders = [sensor for sensor in spec.sensors if sensor.type == mjtSensor.mjSENS_RANGEFINDER]
    for part in [*rangefinders, *geoms, spec.site("target"), spec.body("ball")]:
        spec.delete(part)
    spec.geom("floor").size[:2] = _RUN_SPEED * _EPISODE_SECONDS


def _reset(model: MjModel, key: Array) -> tuple[Array, Array]:
    turn = jax.random.normal(key, (4,))
    return jnp.hstack([jnp.zeros(3), turn / jnp.linalg.norm(turn), model.qpos0[7:]]), jnp.zeros(model.nv)


def _lift(model: MjModel, data: MjData) -> bool:
    while in_contact(model, data):
        data.qpos[2] += 0.01
    return True


def _upright(model: MjModel, data: Snapshot) -> Array:
    return data.xmat[model.body("torso").id, 2, 2]


def _reward(model: MjModel, data: Snapshot) -> Array:
    speed = sensors(model, data, "velocimeter")[0]
    return ramp(1 + _upright(model, data), 2) * ramp(_RUN_SPEED + speed, 2 * _RUN_SPEED)


def _state(model: MjModel, data: Snapshot) -> Array:
    toes = [f"{kind}_toe_{leg}" for kind in ("force", "torque") for leg in _LEGS]
    joints = [data.qpos[7:], data.qvel[6:], data.act]
    torso = [sensors(model, data, "velocimeter"), _upright(model, data)]
    imu = sensors(model, data, "imu_accel", "imu_gyro")
    return jnp.hstack([*joints, *torso, imu, jnp.arcsinh(sensors(model, data, *toes))])


def _visible_state(model: MjModel, data: Snapshot) -> Array:
    """It has the torso's tilt, heading and height, and neither forces nor the joints' speeds."""
    turn = data.xmat[model.body("torso").id]
    torso = [turn[2], turn[:2, 0], data.qpos[2], data.qvel[:6], sensors(model, data, "velocimeter")]
    return jnp.hstack([data.qpos[7:], data.act, *torso])


RUN = Task(
    suite_file("quadruped"),
    reward=_reward,
    reset=_reset,
    state=_state,
    visible_state=_visible_state,
    camera=2,
    substeps=4,
    edit=_edit,
    settle=_lift,
    line_search_steps=8,
)
