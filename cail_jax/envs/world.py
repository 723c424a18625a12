"""A task with its model loaded and its camera mounted: what every backend shares."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.studio import Studio
from cail_jax.envs.tasks.task import Task
from cail_jax.render.camera import Camera
from cail_jax.types import Array, UserError, one_line

_DRAWN_AT_ONCE = 64
_MOST_REFUSALS = 1000


class World:
    """Shows pixels through `camera`, or the task's state vector if there is none."""

    terminates = False

    def __init__(self, task: Task, camera: Camera | None, renderer: str = "raycast") -> None:
        self.task, self.model, self.has_goals = task, task.load_model(), task.goal is not None
        self.has_reward = self.has_goals or task.reward is not None
        self.action_dim, self.episode_frames = self.model.nu, task.episode_frames
        if not self.action_dim:
            raise UserError(f"{task.xml} has no actuator, so there is nothing to control; add one")
        self.studio = Studio(self.model, task.camera, renderer, self.model.opt.timestep * task.substeps)
        self.viewer = self.studio.viewer(camera) if camera else None
        limits = np.where(self.model.actuator_ctrllimited, self.model.actuator_ctrlrange.T, [[-1], [1]])
        self._middle, self._reach = (limits[1] + limits[0]) / 2, (limits[1] - limits[0]) / 2
        self._draw_starts = jax.jit(self._drawn_starts)
        self._check_functions()

    def with_hint(self) -> "World":
        """The world that an expert trains in."""
        if not self.task.hint:
            return self
        task = dataclasses.replace(self.task, reward=lambda _, data: self.reward(data) + self._hint(data))
        return World(task, self.viewer.camera if self.viewer else None, self.studio.renderer)

    def controls(self, action: Any) -> Any:
        """From [-1, 1] to the actuators' ranges."""
        return self._middle + self._reach * action.clip(-1, 1)

    def reward(self, data: Snapshot) -> Array:
        return self._score(self.task.reward, data)

    def show(self, data: Snapshot) -> Array:
        return self.viewer.draw(data) if self.viewer else self._state(data)

    def state(self, data: Snapshot) -> Array:
        """What critics may read beside the image."""
        return self._vector(self.task.visible_state or self.task.state, data)

    @functools.cached_property
    def state_dim(self) -> int:
        return jax.eval_shape(self.state, self._blank()).size

    def start(self, key: Array) -> tuple[Array, Array]:
        """A start before the task has settled it."""
        qpos, qvel = (jnp.asarray(part, jnp.float32) for part in self.task.reset(self.model, key))
        if (qpos.shape, qvel.shape) != (wanted := ((self.model.nq,), (self.model.nv,))):
            raise ValueError(f"(qpos, qvel) must have shapes {wanted}, not {qpos.shape, qvel.shape}")
        return qpos, qvel

    def goal_pose(self, key: Array, start: Array) -> Array:
        assert self.task.goal
        qpos = jnp.asarray(self.task.goal.pose(self.model, key, start), jnp.float32)
        if qpos.shape != start.shape:
            raise ValueError(f"qpos must have shape {start.shape}, not {qpos.shape}")
        return qpos

    def place(self, data: Snapshot) -> Array:
        """Empty without a goal."""
        return self._vector(self.task.goal.place, data) if self.task.goal else jnp.zeros(0)

    def starts(self, key: Array) -> Iterator[mujoco.MjData]:
        """Settled starts without end, each written over the last."""
        data, refusals = mujoco.MjData(self.model), 0
        while True:
            key, drawn = jax.device_get(self._draw_starts(key))
            for qpos, qvel in zip(*drawn, strict=True):
                mujoco.mj_resetData(self.model, data)
                data.qpos, data.qvel = qpos, qvel
                refusals = 0 if self._settle(data) else refusals + 1
                if not refusals:
                    yield data
                elif refusals == _MOST_REFUSALS:
                    raise UserError(f"the task's settle refused {refusals} starts in a row; return True")

    def _settle(self, data: mujoco.MjData) -> bool:
        try:
            return not self.task.settle or bool(self.task.settle(self.model, data))
        except Exception as error:
            raise UserError(f"the task's settle fails ({one_line(error)}); see docs/tasks.md") from None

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
        self._settle(mujoco.MjData(self.model))
        data = self._blank()
        calls: dict[str, tuple[Any, Any]] = {
            "reset": (self.start, jax.random.PRNGKey(0)),
            "reward": (self.reward, data),
            "hint": (self._hint, data),
            "goal's place": (self.place, data),
            "state": (self._state, data),
            "visible_state": (self.state, data),
        }
        if self.has_goals:
            calls["goal's pose"] = (
                lambda key: self.goal_pose(key, jnp.asarray(data.qpos)),
                jax.random.PRNGKey(0),
            )
        for name, (function, argument) in calls.items():
            try:
                jax.eval_shape(function, argument)
            except Exception as error:
                raise UserError(
                    f"the task's {name} fails under JAX ({one_line(error)}); see docs/tasks.md"
                ) from None

    def _drawn_starts(self, key: Array) -> tuple[Array, tuple[Array, Array]]:
        keys = jax.random.split(key, 1 + _DRAWN_AT_ONCE)
        return keys[0], jax.vmap(self.start)(keys[1:])
