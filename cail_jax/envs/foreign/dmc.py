"""Any task of `dm_control.suite`."""

import importlib
import os
import warnings
from typing import Any
from unittest import mock

import mujoco
import numpy as np

from cail_jax.envs.foreign.instance import USUAL_EPISODE_FRAMES, Instance, Result
from cail_jax.envs.opengl import usable_platform
from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import lookup
from cail_jax.render.lens import Lens


def _suite() -> Any:
    """Imports the suite with `MUJOCO_GL` set, or dm_control would try each OpenGL and spoil ours."""
    with mock.patch.dict(os.environ, MUJOCO_GL=os.environ.get("MUJOCO_GL") or usable_platform()):
        return importlib.import_module("dm_control.suite")


def suite_tasks() -> dict[str, tuple[str, str]]:
    """Returns the suite's (domain, task) pairs by their `DOMAIN_TASK` names."""
    return {f"{domain}_{task}": (domain, task) for domain, task in _suite().ALL_TASKS}


class SuiteInstance(Instance):
    """One copy of the suite's task of that `DOMAIN_TASK` name. Copies differ only by their resets."""

    def __init__(self, name: str, number: int = 0) -> None:
        self._domain, task = lookup("task of dm_control.suite", name, suite_tasks())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*settotalmass")  # The suite's cheetah uses it.
            self._env = env = _suite().load(self._domain, task, {"random": 0})
        self.action_range, self.frame_seconds = ActionRange.of(env.action_spec()), env.control_timestep()
        self.episode_frames = round(env._step_limit) if np.isfinite(env._step_limit) else USUAL_EPISODE_FRAMES
        self._control = importlib.import_module("dm_control.rl.control")
        self.terminates = type(env.task).get_termination is not self._control.Task.get_termination

    def reset(self, seed: int, episode: int) -> None:
        self._env.task.random.seed(seed)
        self.observation = self._env.reset().observation

    def step(self, controls: np.ndarray) -> Result:
        try:
            step = self._env.step(controls)
        except self._control.PhysicsError:
            return Result(0, diverged=True)
        self.observation = step.observation
        return Result(step.reward, step.discount == 0, step.last())

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        return self._env.physics.model.ptr, self._env.physics.data.ptr

    def lens(self) -> Lens | None:
        """Returns camera 2 for the quadruped, as is usual, since its first shows the whole arena."""
        return 2 if self._domain == "quadruped" else None
