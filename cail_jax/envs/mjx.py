"""The backend `mjx`: a `Task` simulated by MJX, inside the learner's program."""

import contextlib
import copy
import functools
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.device import Ending, Simulator
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.snapshot import Snapshot, is_unstable, mocap_fields, mocap_scene
from cail_jax.errors import UserError
from cail_jax.types import Array, PyTree

# MJX announces on import that Warp, which is not used here, is missing.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

SETTLED_STARTS = 4096
"""How many starts are made ahead for a task that settles them, which would be slow in a vmapped step."""

# TF32 and bfloat16 products, the defaults of accelerators, would change the physics.
_full_precision = functools.partial(jax.default_matmul_precision, "highest")
_PLACE = (mjx.kinematics, mjx.com_pos, mjx.camlight)
_SENSE = (mjx.tendon, mjx.transmission, mjx.sensor_pos, mjx.fwd_velocity, mjx.sensor_vel)


class Physics(NamedTuple):
    """The fields of `mjx.Data` that one step hands to the next."""

    qpos: Array
    qvel: Array
    act: Array
    qacc_warmstart: Array
    sensordata: Array
    time: Any = None
    """It is carried only for a clock sensor."""
    scene: Any = None
    """The poses of any mocap bodies."""


def _put(model: mujoco.MjModel) -> tuple[mjx.Model, mjx.Data]:
    # MJX refuses this flag, which only asks for the energy to be reported.
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_ENERGY)
    device = jax.local_devices()[0]  # MJX's default is host 0's.
    return mjx.put_model(model, device, impl="jax"), mjx.make_data(model, device, impl="jax")


def _through(stages: Sequence[Callable[..., mjx.Data]], model: mjx.Model, data: mjx.Data) -> Snapshot:
    with _full_precision():
        return Snapshot.of(functools.reduce(lambda data, stage: stage(model, data), stages, data))


class Kinematics:
    """Places the bodies and cameras of a model that something else simulates."""

    def __init__(self, model: mujoco.MjModel) -> None:
        model = copy.copy(model)
        model.geom_contype[:] = model.geom_conaffinity[:] = 0
        self._model, self._blank = _put(model)

    def at(self, qpos: Array, scene: Array | None = None) -> Snapshot:
        """Returns a snapshot with the bodies, geoms and cameras placed for `qpos` and any mocap poses."""
        return _through(_PLACE, self._model, self._blank.replace(qpos=qpos, **mocap_fields(scene)))


class MjxSimulator(Simulator):
    """Simulates a task in float32. Its `snapshot(physics)` returns what the task's functions read."""

    def __init__(self, environment: MujocoEnvironment) -> None:
        self.environment, self.terminates = environment, environment.terminates
        self.action_dim, self.episode_frames = environment.action_dim, environment.episode_frames
        self.state_dim, self.looks = environment.state_dim, environment.looks
        model = copy.copy(environment.model)
        model.opt.ls_iterations = environment.task.line_search_steps or model.opt.ls_iterations
        try:
            self._model, self._blank = _put(model)
        except NotImplementedError as error:
            raise UserError(f"MJX cannot simulate this model ({error}); use backend=dm_control") from None
        home = {name: jnp.float32(getattr(environment.home, name)) for name in ("act", "ctrl", "time")}
        self._blank = self._blank.replace(**home)
        # Jitted, so that each is traced once for all the programs that hold it.
        self._advance, self.snapshot = jax.jit(self._advanced), jax.jit(self._snapshot)

    def reset(self, key: Array) -> Physics:
        if self.environment.task.settle:
            row = jax.random.randint(key, (), 0, SETTLED_STARTS)
            physics = jax.tree.map(lambda pool: jnp.asarray(pool)[row], self._settled)
        else:
            qpos, qvel = self.environment.start(key)
            physics = self._carried(self._blank)._replace(qpos=qpos, qvel=qvel)
        senses_forces = mujoco.mjtStage.mjSTAGE_ACC in self.environment.model.sensor_needstage
        if self.environment.renderer or not senses_forces:
            return physics
        with _full_precision():
            return physics._replace(sensordata=mjx.forward(self._model, self._data(physics)).sensordata)

    def step(self, physics: Physics, action: Array) -> tuple[Physics, Array]:
        ctrl = self.environment.controls(action)
        physics = self._advance(physics, ctrl)
        return physics, self.environment.reward(self.snapshot(physics)._replace(ctrl=ctrl))

    def observe(self, physics: Physics) -> PyTree:
        return self.environment.show(self.snapshot(physics))

    def state(self, physics: Physics) -> Array:
        return self.environment.stored_state(self.snapshot(physics))

    def success(self, physics: Physics) -> Array | None:
        return self.environment.success(self.snapshot(physics))

    def ending(self, physics: Physics) -> Ending:
        return Ending(
            self.environment.is_over(self.snapshot(physics)),
            is_unstable(physics.qpos, physics.qvel, physics.qacc_warmstart),
        )

    @jax.named_scope("physics")
    def _advanced(self, physics: Physics, ctrl: Array) -> Physics:
        def substep(physics: Physics, _: None) -> tuple[Physics, None]:
            return self._carried(mjx.step(self._model, self._data(physics).replace(ctrl=ctrl))), None

        with _full_precision():
            return jax.lax.scan(substep, physics, length=self.environment.task.substeps)[0]

    def _snapshot(self, physics: Physics) -> Snapshot:
        """Updates bodies and sensors, which `mjx.step` leaves stale. XLA drops what is not read."""
        return _through(_PLACE + _SENSE, self._model, self._data(physics))

    def _data(self, physics: Physics) -> mjx.Data:
        fields = {name: value for name, value in physics._asdict().items() if value is not None}
        mocap = mocap_fields(fields.pop("scene", None))
        return self._blank.replace(**fields, **mocap)

    def _carried(self, data: mjx.Data | mujoco.MjData) -> Physics:
        model = self.environment.model
        physics = Physics(data.qpos, data.qvel, data.act, data.qacc_warmstart, data.sensordata)
        if mujoco.mjtSensor.mjSENS_CLOCK in model.sensor_type:
            physics = physics._replace(time=data.time)
        if model.nmocap:
            physics = physics._replace(scene=mocap_scene(data))
        return physics

    @functools.cached_property
    def _settled(self) -> Physics:
        with jax.core.eval_context():
            starts = itertools.islice(self.environment.starts(jax.random.PRNGKey(0)), SETTLED_STARTS)
            rows = [
                jax.tree.map(lambda field: np.array(field, np.float32), self._carried(data))
                for data in starts
            ]
        return jax.tree.map(lambda *fields: np.stack(fields), *rows)


class GoalPhysics(NamedTuple):
    """The physics of the body, and its episode's goal as a pose, a `place` vector and an image."""

    body: Physics
    goal_qpos: Array
    goal_place: Array
    goal_image: Array

    @property
    def qpos(self) -> Array:
        return self.body.qpos

    @property
    def scene(self) -> Array | None:
        return self.body.scene


class GoalSimulator(Simulator):
    """Simulates a goal task. Each episode draws a pose to reach, and a frame that ends near it earns 1."""

    has_goals = True

    def __init__(self, environment: MujocoEnvironment) -> None:
        self.environment, self.terminates = environment, environment.terminates
        self.action_dim, self.episode_frames = environment.action_dim, environment.episode_frames
        self.goal_radius, self._bodies = environment.goal_radius, MjxSimulator(environment)

    def reset(self, key: Array) -> GoalPhysics:
        body_key, goal_key = jax.random.split(key)
        body = self._bodies.reset(body_key)
        goal = body._replace(
            qpos=self.environment.goal_pose(goal_key, body.qpos), qvel=jnp.zeros_like(body.qvel)
        )
        place = self._place(goal)
        return GoalPhysics(
            body, goal.qpos, place, self._bodies.observe(goal) if self.environment.renderer else place
        )

    def step(self, physics: GoalPhysics, action: Array) -> tuple[GoalPhysics, Array]:
        physics = physics._replace(body=self._bodies.step(physics.body, action)[0])
        return physics, jnp.float32(self.distance(physics) <= self.goal_radius)

    def observe(self, physics: GoalPhysics) -> Array:
        return self._bodies.observe(physics.body)

    def ending(self, physics: GoalPhysics) -> Ending:
        return self._bodies.ending(physics.body)

    def goal(self, physics: GoalPhysics) -> Array:
        return physics.goal_image

    def distance(self, physics: GoalPhysics) -> Array:
        return jnp.linalg.norm(self._place(physics.body) - physics.goal_place)

    def _place(self, body: Physics) -> Array:
        return self.environment.place(self._bodies.snapshot(body))
