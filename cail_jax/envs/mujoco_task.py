"""A `Task` with its MuJoCo model loaded, which the backends `mjx` and `dm_control` simulate."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.config import USUAL_CONVENTIONS, USUAL_SENSES, Conventions, Senses
from cail_jax.envs.environment import Environment, States, VectorEnv
from cail_jax.envs.generators import Generators, without_draws
from cail_jax.envs.host import HostEnv
from cail_jax.envs.looks import RandomLooks
from cail_jax.envs.rig import CameraRig, Sensors
from cail_jax.envs.snapshot import Packer, Snapshot, layout, mocap_fields
from cail_jax.envs.spaces import ActionRange
from cail_jax.envs.tasks.task import Task
from cail_jax.errors import UserError, lookup, one_line
from cail_jax.render.camera import Camera
from cail_jax.types import Array, PyTree

_DRAWN_AT_ONCE = 64
_STATES_AT_ONCE = 1024
_MOST_REFUSALS = 1000
_GOALS = 1 << 20
"""This keeps the keys of goals apart from those of starts, which are split from the same one."""


class MujocoEnvironment(Environment):
    """Shows pixels through `camera`, or the task's state vector if there is no camera.

    The methods that take a `Snapshot` read one environment, and JAX can trace them.
    """

    backends = ("mjx", "dm_control")
    rig: CameraRig
    action_range: ActionRange

    def __init__(
        self,
        task: Task,
        camera: Camera | None,
        renderer: str = "raycast",
        senses: Senses = USUAL_SENSES,
        conventions: Conventions = USUAL_CONVENTIONS,
    ) -> None:
        self.camera, self._senses, self.terminates = camera, senses, task.terminate is not None
        self.task, self.model, self.has_goals = task, task.load_model(), task.goal is not None
        self.has_reward = self.has_goals or task.reward is not None
        self.action_dim, self.episode_frames = self.model.nu, task.episode_frames
        if not self.action_dim:
            raise UserError(f"{task.xml} has no actuator, so there is nothing to control; add one")
        self.conventions = conventions
        self._layout: dict[str, bytes] | None = None
        self.home, self._is_homeless = _home(self.model, task, conventions.keyframe)
        """What every start begins as, before the task's `reset` and `settle`."""
        self._settle(copy.copy(self.home), 0)
        self._layout = layout(self.model) if camera and conventions.picture != "plain" else None
        self.frame_seconds = self.model.opt.timestep * task.substeps
        self.rig = CameraRig(self.model, task.camera, renderer, self.frame_seconds)
        self.sensors = Sensors(self.rig, camera, senses) if camera else None
        low, high = self.model.actuator_ctrlrange.T
        is_unset = (low > high) | ((low == 0) & (high == 0))
        limits = ActionRange.between(np.where(is_unset, -np.inf, low), np.where(is_unset, np.inf, high))
        self.action_range = limits if conventions.shift_actions else limits.unshifted()
        widths = {"qpos": self.model.nq, "qvel": self.model.nv, "act": self.model.na}
        self.state_widths = {name: width for name, width in widths.items() if width}
        self._draw_starts, self.nth_goal = jax.jit(self._drawn_starts), jax.jit(self._nth_goal)
        self._check_functions()
        self.state_dim = jax.eval_shape(self.state, self._blank()).size
        self.goal_radius = task.goal.radius if task.goal else 0

    def vectorise(self, backend: str, *args: Any, **options: Any) -> VectorEnv:
        if self._is_homeless:
            names = ", ".join(self.model.key(index).name or str(index) for index in range(self.model.nkey))
            raise UserError(
                f"the pose of {self.task.xml} is outside its joints' ranges, and none of its keyframes is "
                f"named home; choose one with --config.keyframe: {names}"
            )
        if backend != "mjx":
            return HostEnv(self, *args, **options)
        from cail_jax.envs import mjx  # Slow to load.

        simulator = mjx.GoalSimulator(self) if self.has_goals else mjx.MjxSimulator(self)
        return simulator.vectorise(backend, *args, **options)

    def with_hint(self) -> Environment:
        if not self.task.hint:
            return self
        task = dataclasses.replace(self.task, reward=lambda _, data: self.reward(data) + self._hint(data))
        return MujocoEnvironment(task, self.camera, self.rig.kind, self._senses, self.conventions)

    def controls(self, action: Any) -> Any:
        """Maps (..., A) actions in [-1, 1] to the actuators' ranges."""
        return self.action_range.controls(action)

    def reward(self, data: Snapshot) -> Array:
        """Returns the task's reward for one frame, or 0 if it has none."""
        return self._score(self.task.reward, data)

    def is_over(self, data: Snapshot) -> Array:
        """Returns whether the task's `terminate` ends the episode."""
        return self._score(self.task.terminate, data) != 0 if self.terminates else jnp.bool_(False)

    def success(self, data: Snapshot) -> Array | None:
        """Returns the task's `success`, or None if it has none."""
        return self._score(self.task.success, data) != 0 if self.task.success else None

    def are_over(self, rows: np.ndarray) -> np.ndarray:
        """Returns `is_over`, (E,) bool on the host, for (E, row) packed snapshots."""
        return np.asarray(self._are_over(rows)) if self.terminates else np.zeros(len(rows), bool)

    @functools.cached_property
    def _are_over(self) -> Callable[[np.ndarray], Array]:
        return jax.jit(lambda rows: jax.vmap(self.is_over)(Packer(self.model).unpack(rows)))

    def show(self, data: Snapshot) -> PyTree:
        """Returns what the agent sees: an image, a dict of senses, or the state observation."""
        return self.sensors.read(data) if self.sensors else self._state(data)

    def changes_scene(self) -> bool:
        """Returns whether one of a few starts has other mocap poses than the model."""
        if not (self.model.nmocap and self.task.settle):
            return False
        usual = self.rig.stage.scene_of(self.model, mujoco.MjData(self.model))
        starts = self.starts(jax.random.PRNGKey(0))
        return any((self.rig.stage.scene_of(self.model, next(starts)) != usual).any() for _ in range(4))

    def state(self, data: Snapshot) -> Array:
        """Returns the state vector that critics may read, (`state_dim`,)."""
        return self._vector(self.task.visible_state or self.task.state, data)

    def mount_looks(self) -> None:
        if not self.renderer or self._senses.is_dict:
            raise UserError("random_looks is for one camera alone; leave out the others and proprioception")
        self.looks = RandomLooks(self.model, self.renderer.lens, self.renderer.camera)

    def stored_state(self, data: Snapshot) -> Array:
        """Returns what a transition carries of a moment: the `state`, and then any pose for `looks`."""
        return jnp.hstack([self.state(data), self.looks.pose(data)]) if self.looks else self.state(data)

    @functools.cached_property
    def observed_dim(self) -> int:
        return jax.eval_shape(self._state, self._blank()).size

    def observations_at(self, stored: States) -> np.ndarray:
        if not self.has_goals:
            return np.nan_to_num(self._states_at(stored))
        # An offline run of a goal task reads its states as MJX computes them, on any backend.
        from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

        simulator = MjxSimulator(self)
        stored = {name: np.float32(x) for name, x in stored.items() if name in (*self.state_widths, "scene")}

        def observe(row: States) -> Array:
            return simulator.observe(simulator.reset(jax.random.PRNGKey(0))._replace(**row))

        return np.asarray(jax.lax.map(observe, stored, batch_size=_STATES_AT_ONCE))

    def _states_at(self, stored: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns the state observation at each row of `qpos`, `qvel` and `act`. `unshown` ones are NaN."""
        data, packer = mujoco.MjData(self.model), Packer(self.model)
        views, rows = packer.views(data), np.zeros((len(stored["qpos"]), packer.size), np.float32)
        is_force = np.repeat(
            self.model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC, self.model.sensor_dim
        )
        for index, row in enumerate(rows):
            for name in self.state_widths.keys() & stored.keys():
                setattr(data, name, stored[name][index])
            if "scene" in stored:
                data.mocap_pos, data.mocap_quat = mocap_fields(stored["scene"][index]).values()
            mujoco.mj_step1(self.model, data)
            data.sensordata[is_force], data.ctrl = np.nan, np.nan
            np.concatenate(views, out=row)
            data.ctrl = 0
        return np.asarray(jax.jit(jax.vmap(self._state))(packer.unpack(rows)))

    def unshown(self) -> tuple[int, ...]:
        """Returns the entries of the state that depend on controls or forces, which no stored state gives."""
        return tuple(np.flatnonzero(np.isnan(self._states_at({"qpos": self.model.qpos0[None]})[0])).tolist())

    def start(self, key: Array) -> tuple[Array, Array]:
        """Draws a start's `qpos` and `qvel`, before the task's `settle`."""
        drawn = self.task.reset(self.model, key) if self.task.reset else (self.home.qpos, self.home.qvel)
        qpos, qvel = (jnp.asarray(part, jnp.float32) for part in drawn)
        if (qpos.shape, qvel.shape) != (wanted := ((self.model.nq,), (self.model.nv,))):
            raise ValueError(f"(qpos, qvel) must have shapes {wanted}, not {qpos.shape, qvel.shape}")
        return qpos, qvel

    def goal_pose(self, key: Array, start: Array) -> Array:
        """Draws a goal's `qpos`, (nq,), for an episode that starts at the `qpos` `start`."""
        assert self.task.goal
        qpos = jnp.asarray(self.task.goal.pose(self.model, key, start), jnp.float32)
        if qpos.shape != start.shape:
            raise ValueError(f"qpos must have shape {start.shape}, not {qpos.shape}")
        return qpos

    def place(self, data: Snapshot) -> Array:
        """Returns the vector that is compared with the goal's. It is empty without a goal."""
        return self._vector(self.task.goal.place, data) if self.task.goal else jnp.zeros(0)

    def starts(self, key: Array) -> Iterator[mujoco.MjData]:
        """Yields settled starts without end. Each overwrites the same `MjData`."""
        data, refusals = mujoco.MjData(self.model), 0
        while True:
            key, drawn = jax.device_get(self._draw_starts(key))
            seeds = np.random.SeedSequence(key.tolist()).generate_state(_DRAWN_AT_ONCE).tolist()
            for qpos, qvel, seed in zip(*drawn, seeds, strict=True):
                mujoco.mj_copyData(data, self.model, self.home)
                data.qpos, data.qvel = qpos, qvel
                refusals = 0 if self._settle(data, seed) else refusals + 1
                if not refusals:
                    yield data
                elif refusals == _MOST_REFUSALS:
                    raise UserError(f"the task's settle refused {refusals} starts in a row; return True")

    def _settle(self, data: mujoco.MjData, seed: int) -> bool:
        if not self.task.settle:
            return True
        try:
            with Generators(seed):
                is_accepted = bool(self.task.settle(self.model, data))
        except Exception as error:
            raise UserError(f"the task's settle fails ({one_line(error)}); see docs/tasks.md") from None
        if self._layout and (changed := dict(layout(self.model).items() - self._layout.items())):
            raise UserError(
                f"the task's settle changes the model's {min(changed)} from one start to the next, but all "
                "environments share one model; move a mocap body by `data.mocap_pos` instead"
            )
        return is_accepted

    def _hint(self, data: Snapshot) -> Array:
        return self._score(self.task.hint, data)

    def _score(self, function: Callable[[mujoco.MjModel, Snapshot], Array] | None, data: Snapshot) -> Array:
        with jax.default_matmul_precision("highest"):
            score = jnp.asarray(function(self.model, data) if function else 0, jnp.float32)
        if score.size != 1:
            raise ValueError(f"it must be one number, not an array of shape {score.shape}")
        return score.reshape(())

    def _state(self, data: Snapshot) -> Array:
        return jnp.hstack([self.place(data), self._vector(self.task.state, data)])

    def _blank(self) -> Snapshot:
        return jax.tree.map(np.float32, Snapshot.of(mujoco.MjData(self.model)))

    def _vector(self, function: Callable[[mujoco.MjModel, Snapshot], Array], data: Snapshot) -> Array:
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(function(self.model, data), jnp.float32).ravel()

    def _check_functions(self) -> None:
        """Tries the task's functions, so that a mistake in one is named before anything compiles."""
        data, key = self._blank(), jax.random.PRNGKey(0)
        calls: dict[str, tuple[Any, Any]] = {
            "reset": (self.start, key),
            "reward": (self.reward, data),
            "hint": (self._hint, data),
            "terminate": (self.is_over, data),
            "success": (self.success, data),
            "goal's place": (self.place, data),
            "state": (self._state, data),
            "visible_state": (self.state, data),
        }
        if self.has_goals:
            calls["goal's pose"] = lambda key: self.goal_pose(key, jnp.asarray(data.qpos)), key
        for name, (function, argument) in calls.items():
            try:
                with without_draws():
                    jax.eval_shape(function, argument)
            except Exception as error:
                raise UserError(
                    f"the task's {name} fails under JAX ({one_line(error)}); see docs/tasks.md"
                ) from None

    def _nth_goal(self, key: Array, episode: Array, start: Array) -> Array:
        return self.goal_pose(jax.random.fold_in(jax.random.fold_in(key, _GOALS), episode), start)

    def _drawn_starts(self, key: Array) -> tuple[Array, tuple[Array, Array]]:
        keys = jax.random.split(key, 1 + _DRAWN_AT_ONCE)
        return jax.random.key_data(keys[0]), jax.vmap(self.start)(keys[1:])


def _home(model: mujoco.MjModel, task: Task, keyframe: str) -> tuple[mujoco.MjData, bool]:
    """Returns the state at the `keyframe` of `EnvConfig`, and whether the user has yet to choose one.

    The model's mocap bodies are moved to the keyframe's poses, where every backend and camera then has them.
    """
    keys = {model.key(index).name or str(index): index for index in range(model.nkey)}
    data = mujoco.MjData(model)
    if keyframe == "none" or (keyframe == "auto" and task.reset):
        return data, False
    if keyframe == "auto" and "home" not in keys and len(keys) != 1:
        is_limited = model.jnt_limited.astype(bool) & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL)
        places = model.jnt_qposadr[is_limited]
        data.qpos[places] = data.qpos[places].clip(*model.jnt_range[is_limited].T)
        return data, bool(keys and not task.settle and (data.qpos != model.qpos0).any())
    index = keys.get("home", 0) if keyframe == "auto" else lookup("keyframe", keyframe, keys)
    mujoco.mj_resetDataKeyframe(model, data, index)
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    model.body_pos[bodies], model.body_quat[bodies] = data.mocap_pos, data.mocap_quat
    return data, False
