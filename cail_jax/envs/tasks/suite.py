"""The tasks on the DeepMind Control Suite's models: first the terms that they share, then each domain."""

import dataclasses
import functools
import importlib.util
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import MjData, MjModel, MjSpec, mjtSensor

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Goal, Task
from cail_jax.types import Array


def suite_file(domain: str) -> Path:
    """Returns the path of a domain's model without importing dm_control, which would look for OpenGL."""
    package: Any = importlib.util.find_spec("dm_control")
    return Path(package.origin).parent / "suite" / f"{domain}.xml"


def sensors(model: MjModel, data: Snapshot, *names: str) -> Array:
    """Returns the readings of the named sensors, concatenated."""
    found = map(model.sensor, names)
    return data.sensordata[np.hstack([sensor.adr[0] + np.arange(sensor.dim[0]) for sensor in found])]


def forward_speed(model: MjModel, data: Snapshot) -> Array:
    """Returns the speed of a planar body's centre of mass."""
    return sensors(model, data, "torso_subtreelinvel")[0]


def bell(x: Array, margin: float) -> Array:
    """Returns a Gaussian of `x` that is 1 at 0 and 0.1 at the margin."""
    return 0.1 ** ((x / margin) ** 2)


def ramp(x: Array, full: float) -> Array:
    """Returns `x / full`, clipped to [0, 1]."""
    return jnp.clip(x / full, 0, 1)


def random_joints(model: MjModel, key: Array, *, turn: float = np.pi) -> tuple[Array, Array]:
    """Draws a state at rest, with limited joints anywhere in range and other hinges within `turn`.

    Each joint has one degree of freedom.
    """
    free = turn * (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE)
    low, high = np.where(model.jnt_limited, model.jnt_range.T, [-free, free])
    return jax.random.uniform(key, (model.nq,), minval=low, maxval=high), jnp.zeros(model.nv)


def in_contact(model: MjModel, data: MjData) -> bool:
    """Returns whether any geoms touch at `data.qpos`. It updates `data`'s kinematics."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    return data.ncon > 0


# Cartpole: a pole on a cart that slides along a rail.


def _cartpole_reset(model: MjModel, key: Array) -> tuple[Array, Array]:
    qpos, qvel = 0.01 * jax.random.normal(key, (2, 2))
    return qpos + jnp.array([0, jnp.pi]), qvel


def _cartpole_reward(model: MjModel, data: Snapshot) -> Array:
    upright = (1 + data.xmat[model.body("pole_1").id, 2, 2]) / 2
    centred = (1 + bell(data.qpos[0], 2)) / 2
    slow = (1 + bell(data.qvel[1], 5)) / 2
    gentle = 1 - data.ctrl[0] ** 2 / 5
    return upright * centred * slow * gentle


def _cartpole_state(model: MjModel, data: Snapshot) -> Array:
    pole = data.xmat[model.body("pole_1").id]
    return jnp.hstack([data.qpos[0], pole[2, 2], pole[0, 2], data.qvel])


CARTPOLE_SWINGUP = Task(
    suite_file("cartpole"),
    reward=_cartpole_reward,
    reset=_cartpole_reset,
    state=_cartpole_state,
    line_search_steps=4,
)


# Finger: two links that flick a body around its hinge.

_SPIN_SPEED = 15


def _finger_edit(spec: MjSpec) -> None:
    """Makes the changes that dm_control makes at the start of each episode."""
    spec.joint("hinge").damping[0] = 0.03
    spec.site("target").rgba[3] = spec.site("tip").rgba[3] = 0


def _finger_reward(model: MjModel, data: Snapshot) -> Array:
    return jnp.float32(data.qvel[2] <= -_SPIN_SPEED)


def _spinning(model: MjModel, data: Snapshot) -> Array:
    """Pays for speed past the threshold too, or the finger lets the body slow down between flicks."""
    return ramp(-data.qvel[2], 1.5 * _SPIN_SPEED)


def _finger_state(model: MjModel, data: Snapshot) -> Array:
    tip = sensors(model, data, "tip") - sensors(model, data, "spinner")
    touch = jnp.log1p(sensors(model, data, "touchtop", "touchbottom"))
    return jnp.hstack([data.qpos[:2], tip[::2], data.qvel, touch])


def _finger_visible_state(model: MjModel, data: Snapshot) -> Array:
    """Gives the spinner's angle doubled, since it looks and moves the same after half a turn."""
    twice = 2 * data.qpos[2]
    return jnp.hstack([data.qpos[:2], jnp.cos(twice), jnp.sin(twice), data.qvel])


FINGER_SPIN = Task(
    suite_file("finger"),
    reward=_finger_reward,
    hint=_spinning,
    reset=random_joints,
    state=_finger_state,
    visible_state=_finger_visible_state,
    substeps=2,
    edit=_finger_edit,
    settle=lambda model, data: not in_contact(model, data),
    line_search_steps=8,
)


# Cheetah: a planar runner on two legs.

_CHEETAH_RUN_SPEED = 10


def _cheetah_settle(model: MjModel, data: MjData) -> bool:
    mujoco.mj_step(model, data, 200)
    return True


CHEETAH_RUN = Task(
    suite_file("cheetah"),
    reward=lambda model, data: ramp(forward_speed(model, data), _CHEETAH_RUN_SPEED),
    reset=functools.partial(random_joints, turn=0),
    state=lambda model, data: jnp.hstack([data.qpos[1:], data.qvel]),
    settle=_cheetah_settle,
    line_search_steps=8,
)


# Hopper: one planar leg.

_HOPPER_STAND_HEIGHT = 0.6
_HOP_SPEED = 2
_FALL_SECONDS = 0.27
"""The root of the standing centre of mass's height over gravity."""


def _hopper_height(model: MjModel, data: Snapshot) -> Array:
    return data.xipos[model.body("torso").id, 2] - data.xipos[model.body("foot").id, 2]


def _standing(model: MjModel, data: Snapshot) -> Array:
    return _hopper_height(model, data) >= _HOPPER_STAND_HEIGHT


def _rising(model: MjModel, data: Snapshot) -> Array:
    """Pays for height, since random play almost never stands and so earns nothing to learn from."""
    return 0.2 * jnp.minimum(_hopper_height(model, data) / _HOPPER_STAND_HEIGHT, 1)


def _springing(model: MjModel, data: Snapshot) -> Array:
    """Pays for upward speed, since a hopper that is paid for height alone learns to sit."""
    return 0.5 * ramp(sensors(model, data, "torso_subtreelinvel")[2], 1.5)


def _balancing(model: MjModel, data: Snapshot) -> Array:
    """Also pays for a foot under the point where the falling body could be brought to rest."""
    capture_point = data.subtree_com[model.body("torso").id, 0] + _FALL_SECONDS * forward_speed(model, data)
    miss = capture_point - data.xipos[model.body("foot").id, 0]
    return _rising(model, data) + jnp.where(_standing(model, data), bell(miss, 0.3), _springing(model, data))


def _hopper_stand(model: MjModel, data: Snapshot) -> Array:
    return _standing(model, data) * (1 - jnp.mean(data.ctrl**2) / 5)


def _hop(model: MjModel, data: Snapshot) -> Array:
    return _standing(model, data) * ramp(forward_speed(model, data), _HOP_SPEED)


def _hopper_state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([data.qpos[1:], data.qvel, jnp.log1p(sensors(model, data, "touch_toe", "touch_heel"))])


HOPPER_STAND = Task(
    suite_file("hopper"),
    reward=_hopper_stand,
    hint=_balancing,
    reset=random_joints,
    state=_hopper_state,
    substeps=4,
    line_search_steps=8,
)
HOPPER_HOP = dataclasses.replace(HOPPER_STAND, reward=_hop, hint=_rising)


# Walker: a planar biped.

_WALKER_STAND_HEIGHT = 1.2


def _walker_stand(model: MjModel, data: Snapshot) -> Array:
    torso = model.body("torso").id
    tall = bell(jnp.maximum(_WALKER_STAND_HEIGHT - data.xpos[torso, 2], 0), _WALKER_STAND_HEIGHT / 2)
    upright = (1 + data.xmat[torso, 2, 2]) / 2
    return (3 * tall + upright) / 4


def _walker_state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([data.xmat[1:, 0, ::2].ravel(), data.xpos[model.body("torso").id, 2], data.qvel])


def _walker_moving(speed: float) -> Task:
    def reward(model: MjModel, data: Snapshot) -> Array:
        return _walker_stand(model, data) * (5 * ramp(forward_speed(model, data), speed) + 1) / 6

    return dataclasses.replace(WALKER_STAND, reward=reward)


WALKER_STAND = Task(
    suite_file("walker"),
    reward=_walker_stand,
    reset=random_joints,
    state=_walker_state,
    substeps=10,
    line_search_steps=8,
)
WALKER_WALK = _walker_moving(1)
WALKER_RUN = _walker_moving(8)


# Quadruped: four legs in three dimensions, dropped in any orientation.

_QUADRUPED_RUN_SPEED = 5
_EPISODE_SECONDS = 20
_LEGS = ("front_left", "front_right", "back_right", "back_left")


def _quadruped_edit(spec: MjSpec) -> None:
    """Removes what dm_control's other tasks use, and widens the floor, as dm_control does."""
    geoms = map(spec.geom, ("wall_px", "wall_py", "wall_nx", "wall_ny", "terrain"))
    rangefinders = [sensor for sensor in spec.sensors if sensor.type == mjtSensor.mjSENS_RANGEFINDER]
    for part in [*rangefinders, *geoms, spec.site("target"), spec.body("ball")]:
        spec.delete(part)
    spec.geom("floor").size[:2] = _QUADRUPED_RUN_SPEED * _EPISODE_SECONDS


def _quadruped_reset(model: MjModel, key: Array) -> tuple[Array, Array]:
    turn = jax.random.normal(key, (4,))
    return jnp.hstack([jnp.zeros(3), turn / jnp.linalg.norm(turn), model.qpos0[7:]]), jnp.zeros(model.nv)


def _lift(model: MjModel, data: MjData) -> bool:
    while in_contact(model, data):
        data.qpos[2] += 0.01
    return True


def _upright(model: MjModel, data: Snapshot) -> Array:
    return data.xmat[model.body("torso").id, 2, 2]


def _quadruped_reward(model: MjModel, data: Snapshot) -> Array:
    speed = sensors(model, data, "velocimeter")[0]
    return ramp(1 + _upright(model, data), 2) * ramp(_QUADRUPED_RUN_SPEED + speed, 2 * _QUADRUPED_RUN_SPEED)


def _quadruped_state(model: MjModel, data: Snapshot) -> Array:
    toes = [f"{kind}_toe_{leg}" for kind in ("force", "torque") for leg in _LEGS]
    joints = [data.qpos[7:], data.qvel[6:], data.act]
    torso = [sensors(model, data, "velocimeter"), _upright(model, data)]
    imu = sensors(model, data, "imu_accel", "imu_gyro")
    return jnp.hstack([*joints, *torso, imu, jnp.arcsinh(sensors(model, data, *toes))])


def _quadruped_visible_state(model: MjModel, data: Snapshot) -> Array:
    """It has the torso's tilt, heading and height, and neither forces nor the joints' speeds."""
    turn = data.xmat[model.body("torso").id]
    torso = [turn[2], turn[:2, 0], data.qpos[2], data.qvel[:6], sensors(model, data, "velocimeter")]
    return jnp.hstack([data.qpos[7:], data.act, *torso])


QUADRUPED_RUN = Task(
    suite_file("quadruped"),
    reward=_quadruped_reward,
    reset=_quadruped_reset,
    state=_quadruped_state,
    visible_state=_quadruped_visible_state,
    camera=2,
    substeps=4,
    edit=_quadruped_edit,
    settle=_lift,
    line_search_steps=8,
)


# Reacher: two links in a plane, with the goals and the tolerance of the suite's `easy` task.

_LINK = 0.12
_GOAL_REACH = 0.05, 0.2


def _reacher_edit(spec: MjSpec) -> None:
    """A goal is shown as a pose of the arm, so the suite's marker goes."""
    spec.geom("target").rgba[3] = 0


def _reacher_pose(model: MjModel, key: Array, start: Array) -> Array:
    """Draws a pose with the fingertip at a uniform bearing and reach, and the wrist bent either way."""
    bearing, reach, side = jax.random.uniform(key, (3,))
    near, far = _GOAL_REACH
    bend = jnp.arccos((near + (far - near) * reach) / (2 * _LINK)) * jnp.where(side < 0.5, -1, 1)
    return jnp.hstack([2 * jnp.pi * bearing - bend, 2 * bend])


def _fingertip(model: MjModel, data: Snapshot) -> Array:
    return data.geom_xpos[model.geom("finger").id, :2]


def _reacher_state(model: MjModel, data: Snapshot) -> Array:
    return jnp.hstack([jnp.cos(data.qpos[0]), jnp.sin(data.qpos[0]), data.qpos[1], data.qvel])


REACHER = Task(
    suite_file("reacher"),
    reset=random_joints,
    state=_reacher_state,
    goal=Goal(_reacher_pose, _fingertip, radius=0.06),
    episode_frames=200,
    edit=_reacher_edit,
    line_search_steps=4,
)
