"""A run's policy in a loop of dm_control or Gymnasium (docs/python.md)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cail_jax.config.presets import DMC, GYM
from cail_jax.envs.spaces import ActionRange, Parts, choose_camera
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.resize import as_seen
from cail_jax.runs.folder import read_config
from cail_jax.runs.policy import policy_of
from cail_jax.types import PyTree


class Actor:
    """A policy to call at every step of an environment. It resizes, stacks and repeats as training did."""

    def __init__(
        self, run: Path, action_space: Any, method: str | None, task: str | None, *, best: bool = False
    ) -> None:
        config, self._range = read_config(run), ActionRange.of(action_space)
        self._range = self._range if config.shift_actions else self._range.unshifted()
        self._crops = config.picture == "plain"
        self._policy, self._specs = policy_of(run, method, task, best=best)
        self._space, self._repeat, self._camera = action_space, config.action_repeat, config.cameras
        self._keeps_order = bool(config.task) and not config.task.startswith((DMC, GYM))
        """Our own tasks list their state as dm_control does. Other libraries' dicts are sorted."""
        if (size := jax.eval_shape(self._policy, *self._specs).size) != len(self._range.middle):
            raise UserError(f"the policy gives {size} actions, but the space has {len(self._range.middle)}")
        self.reset()

    def reset(self) -> None:
        """Begins an episode."""
        self._calls, self._stack = 0, None

    def __call__(self, observation: Any, goal: Any = None) -> np.ndarray:
        """Returns an action in the space's own units.

        `observation` may be a function such as `env.render`, which is called only when the policy looks.
        """
        if self._calls % self._repeat == 0:
            self._decide(observation() if callable(observation) else observation, goal)
        self._calls += 1
        return self._controls.copy()

    def _decide(self, observation: Any, goal: Any) -> None:
        like, *goal_like = self._specs
        if goal_like and (parts := Parts.of(observation)).goal_size:
            observation, desired = np.split(parts.state, [-parts.goal_size])
            goal = desired if goal is None else goal
        if goal_like and goal is None:
            raise UserError("this policy reaches goals; give it a goal, or a dict with 'desired_goal'")
        if goal is not None and not goal_like:
            raise UserError("this policy takes no goal; leave it out")
        if isinstance(like, Mapping):
            if not (isinstance(observation, Mapping) and observation.keys() >= like.keys()):
                raise UserError(f"this policy takes a dict of {', '.join(like)}")
            newest: PyTree = {
                name: self._converted(observation[name], x.shape[1:]) for name, x in like.items()
            }
        else:
            newest = self._converted(observation, like.shape[1:])
        if self._stack is None:
            self._stack = jax.tree.map(lambda x, each: np.stack([x] * each.shape[0]), newest, like)
        self._stack = jax.tree.map(lambda stack, x: np.concatenate([stack[1:], [x]]), self._stack, newest)
        action = np.asarray(
            self._policy(self._stack, *(self._converted(goal, x.shape) for x in goal_like)), float
        )
        self._controls = self._range.controls(action).astype(self._space.dtype).reshape(self._space.shape)

    def _converted(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        if self._keeps_order and isinstance(value, Mapping) and len(shape) == 1:
            value = tuple(value.values())
        state, images, _ = Parts.of(value)
        if len(shape) == 3 and images:
            name = choose_camera(list(images), self._camera if len(images) > 1 else "", "--config.cameras")
            return as_seen([images[name]], Camera(shape[0], crops=self._crops))[0]
        if state.shape != shape:
            wanted = "a uint8 image of any size" if len(shape) == 3 else f"{shape[0]} numbers"
            found = "an image" if images and not state.size else f"{state.size} numbers"
            raise UserError(f"the policy takes {wanted} at each step, not {found}")
        return state
