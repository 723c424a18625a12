"""What a task adds to a MuJoCo model."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import mujoco

from cail_jax.envs.generators import Generators
from cail_jax.envs.snapshot import Snapshot
from cail_jax.errors import UserError, one_line
from cail_jax.types import Array


def _joint_state(model: mujoco.MjModel, data: Snapshot) -> Array:
    return jnp.hstack([data.qpos, data.qvel, data.act])


@dataclasses.dataclass(frozen=True)
class Goal:
    """What a goal task asks of an episode. JAX traces both functions."""

    pose: Callable[[mujoco.MjModel, Array, Array], Array]
    """Draws the `qpos` to reach, from a key and the episode's first `qpos`."""
    place: Callable[[mujoco.MjModel, Snapshot], Array]
    """The vector that must come near the pose's, such as a fingertip's position."""
    radius: float
    """An episode succeeds if it ends with the two this close."""

    def __post_init__(self) -> None:
        if not isinstance(self.radius, int | float) or not self.radius > 0:
            raise UserError(f"a goal's radius must be a number above 0, not {self.radius!r}")


@dataclasses.dataclass(frozen=True)
class Task:
    """A model, and how to start and score it. JAX traces all its functions but `edit` and `settle`."""

    xml: str | Path
    """The MJCF file. In a task file, a relative path starts from that file's folder."""
    _: dataclasses.KW_ONLY
    reward: Callable[[mujoco.MjModel, Snapshot], Array] | None = None
    """Scores one frame. Evaluation and experts read it; imitation never does."""
    hint: Callable[[mujoco.MjModel, Snapshot], Array] | None = None
    """It is added to a sparse reward while an expert trains.

    Nothing else reads it, and no evaluation counts it.
    """
    reset: Callable[[mujoco.MjModel, Array], tuple[Array, Array]] | None = None
    """Draws (qpos, qvel) from a key. By default episodes start from the keyframe `home`, or the only one."""
    state: Callable[[mujoco.MjModel, Snapshot], Array] = _joint_state
    """The vector that an expert learns from."""
    visible_state: Callable[[mujoco.MjModel, Snapshot], Array] | None = None
    """What critics read under `critic_input=state`, and `grounded` estimates. By default `state`."""
    terminate: Callable[[mujoco.MjModel, Snapshot], Array] | None = None
    """Says whether the episode is over for good. It is asked after each agent step."""
    success: Callable[[mujoco.MjModel, Snapshot], Array] | None = None
    """Says whether an episode that ends so has succeeded. Only evaluations read it, for `success_rate`."""
    goal: Goal | None = None
    """Makes it a task for the goal-conditioned methods, whose state is the goal's `place`, then `state`."""
    camera: int | str | None = None
    """The default is the model's first, or else MuJoCo's default view."""
    substeps: int = 1
    """Physics steps in a frame."""
    episode_frames: int = 1000
    edit: Callable[[mujoco.MjSpec], None] | None = None
    """Changes the model before it is compiled."""
    settle: Callable[[mujoco.MjModel, mujoco.MjData], bool] | None = None
    """Finishes a drawn start in C MuJoCo, or returns False to have another drawn."""
    line_search_steps: int | None = None
    """A lower cap than the model's, for MJX. MuJoCo stops a line search once it has converged, but MJX always
    pays for the whole cap."""

    def __post_init__(self) -> None:
        if not isinstance(self.xml, str | Path):
            raise UserError(f"a task's xml must be the path of an MJCF file, not {type(self.xml).__name__}")
        if self.goal is not None and (self.reward or not isinstance(self.goal, Goal)):
            raise UserError("a task's goal must be a cail_jax.tasks.Goal, which takes the place of a reward")
        if self.goal and self.success:
            raise UserError("a task's goal already says which episodes succeed; leave out its success")
        for name in ("substeps", "episode_frames"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise UserError(f"a task's {name} must be a whole number above 0, not {value!r}")

    def load_model(self) -> mujoco.MjModel:
        """Returns the compiled model, after the task's `edit`."""
        try:
            spec = mujoco.MjSpec.from_file(str(self.xml))
            self._edit(spec)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*settotalmass")  # The suite's cheetah uses it.
                return spec.compile()
        except ValueError as error:
            raise UserError(f"MuJoCo cannot load {self.xml}: {' '.join(str(error).split())}") from None

    def _edit(self, spec: mujoco.MjSpec) -> None:
        try:
            if self.edit:
                with Generators(0):
                    self.edit(spec)
        except Exception as error:
            raise UserError(f"the task's edit fails ({one_line(error)}); see docs/tasks.md") from None
