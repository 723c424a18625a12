"""What is asked of one copy of another library's environment."""

import abc
from typing import Any, NamedTuple

import mujoco
import numpy as np

from cail_jax.envs.spaces import ActionRange
from cail_jax.render.lens import Lens

USUAL_EPISODE_FRAMES = 1000
"""The time limit of an environment that has none."""


class Result(NamedTuple):
    """What came of a frame, or of an agent step."""

    reward: float
    terminated: bool = False
    truncated: bool = False
    diverged: bool = False


class Instance(abc.ABC):
    """Its `observation`, `goal` and `success` are those of the latest reset or step."""

    action_range: ActionRange
    episode_frames: int
    frame_seconds: float
    """It is 0 where the environment does not say."""
    terminates: bool
    observation: Any
    goal: Any = None
    """A goal that comes apart from the observation."""
    success: bool | None = None

    @abc.abstractmethod
    def reset(self, seed: int, episode: int) -> None:
        """The same arguments give the same start. An environment with a list of tasks takes them in turn."""

    @abc.abstractmethod
    def step(self, controls: np.ndarray) -> Result: ...

    @abc.abstractmethod
    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        """Returns the MuJoCo simulation inside, if there is one."""

    def lens(self) -> Lens | None:
        """Returns the view that the environment itself would draw, if it is not the model's first camera."""
        return None

    def render(self) -> np.ndarray | None:
        return None
