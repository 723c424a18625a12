"""The interface to one copy of another library's environment."""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from cail_jax.envs.foreign.shots import Shot
from cail_jax.envs.spaces import ActionRange
from cail_jax.render.lens import Lens

USUAL_EPISODE_FRAMES = 1000
"""The time limit of an environment that has none."""


class Result(NamedTuple):
    """The reward of a frame or of an agent step, and whether it ended the episode."""

    reward: float
    terminated: bool = False
    truncated: bool = False
    diverged: bool = False


class Instance(abc.ABC):
    """One copy of an environment. `observation`, `goal` and `success` follow its latest reset or step."""

    action_range: ActionRange
    episode_frames: int
    frame_seconds: float
    """It is 0 where the environment does not say."""
    terminates: bool
    observation: Any
    goal: Any = None
    """A goal that comes apart from the observation."""
    success: bool | None = None
    takes_render_mode: bool = False
    """Whether the environment can be made in the mode in which `render` returns RGB images."""

    @abc.abstractmethod
    def reset(self, seed: int, episode: int) -> None:
        """Starts an episode from `seed`. In an environment with a list of tasks, `episode` picks one."""

    @abc.abstractmethod
    def step(self, controls: np.ndarray) -> Result:
        """Applies (A,) controls, in the environment's own units, for one frame."""

    @abc.abstractmethod
    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        """Returns the MuJoCo simulation inside, if there is one."""

    def lens(self) -> Lens | None:
        """Returns the view that the environment itself would draw, if it is not the model's first camera."""
        return None

    def aim(self, lens: Lens) -> None:
        """Points `render` where `lens` looks, if each copy would otherwise choose by its first state."""
        return

    @contextlib.contextmanager
    def shown(self, shot: Shot | None) -> Iterator[tuple[mujoco.MjModel, mujoco.MjData]]:
        """Gives `physics()`. With a `shot` to fill in, it is as `render` has set it up for a picture."""
        physics = self.physics()
        assert physics
        yield physics

    def render(self) -> np.ndarray | None:
        """Returns the environment's own picture, or None if it draws none."""
        return None
