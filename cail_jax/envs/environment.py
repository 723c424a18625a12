"""The protocol that every backend implements.

An `Environment` is a task with its camera mounted: it gives the task's sizes and says what the task can do.
Its `vectorise` returns a `VectorEnv`, which steps E copies of it for the learner and the evaluator.

| backend | `Environment` | `VectorEnv` |
|---|---|---|
| `dm_control` | `mujoco_task.MujocoEnvironment` | `host.HostEnv` |
| `mjx` | the same, through `mjx.MjxSimulator` | `device.DeviceEnv` |
| `brax` | `brax.BraxSimulator` | `device.DeviceEnv` |
| `own` | `foreign.environment.ForeignEnvironment` | `foreign.fed.ForeignEnv` |
| none | `absent.NoEnvironment` | one that has only a `spec` |
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np

from cail_jax.envs.episodes import EnvState
from cail_jax.envs.looks import RandomLooks
from cail_jax.envs.renderers import Renderer
from cail_jax.envs.rig import CameraRig, Sensors
from cail_jax.envs.spaces import ActionRange
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.types import Array, PyTree

States = dict[str, Any]
"""Arrays by the names that demonstrations give them: `qpos`, `qvel`, `act`, `scene`, `state`, `frames`."""


class Environment(abc.ABC):
    """A task with its camera mounted. A subclass sets the sizes, and overrides the defaults that differ."""

    backends: tuple[str, ...]
    """The values of the config's `backend` that can simulate it."""
    action_dim: int
    episode_frames: int
    state_dim: int = 0
    """The length of the state vector that critics may read, or 0 if there is none."""
    frame_seconds: float = 0
    """The duration of a frame, or 0 if it is unknown."""
    action_range: ActionRange | None = None

    has_reward: bool = True
    terminates: bool = False
    """Whether the task's own rule can end an episode before the time limit."""
    has_goals: bool = False
    goal_size: int = 0
    """How many leading entries of a stored `state` make a goal, or 0 if it has no such part."""
    goal_radius: float = 0
    """An episode succeeds if it ends with `VectorEnv.distances` at most this."""
    can_end_mid_step: bool = False
    """Whether an episode may end between the frames of one agent step."""
    can_imitate_states: bool = True
    state_widths: Mapping[str, int] = {}
    """The widths of the stored arrays that `observations_at` reads. Without any, `state` is read as it is."""

    camera: Camera | None = None
    """It is None if the agent sees a state vector."""
    rig: CameraRig | None = None
    """It is None if there is no MuJoCo model to draw."""
    sensors: Sensors | None = None
    """It is None unless the agent sees the model through our cameras."""
    looks: RandomLooks | None = None
    """It is None unless transitions carry poses, which it can draw again."""

    @abc.abstractmethod
    def vectorise(self, backend: str, *args: Any, **options: Any) -> "VectorEnv":
        """Returns copies that step together on `backend`. The other arguments are those of `VectorEnv`."""

    @property
    def renderer(self) -> Renderer | None:
        """The renderer of the agent's first camera."""
        return self.sensors.first if self.sensors else None

    @property
    def observed_dim(self) -> int:
        """The length of the observation in a run from states."""
        return self.state_dim

    def observations_at(self, stored: States) -> np.ndarray:
        """Computes state observations, (N, `observed_dim`), from N rows of each array in `state_widths`."""
        raise NotImplementedError

    def unshown(self) -> tuple[int, ...]:
        """Returns the entries of a state observation that `observations_at` cannot compute."""
        return ()

    def changes_scene(self) -> bool:
        """Returns whether the task moves something that a picture shows and `qpos` does not hold."""
        return False

    def draws_itself(self) -> bool:
        """Returns whether an agent that names no camera sees the environment's own pixels, and not ours."""
        return self.rig is None

    def with_hint(self) -> "Environment":
        """Returns the environment that an expert trains in, whose reward includes the task's hint."""
        return self

    def mount_looks(self) -> None:
        """Sets `looks`, or raises `UserError` if the environment cannot be drawn so."""
        raise UserError(
            "only a MuJoCo model or a task file can be drawn in random looks; set random_looks=false"
        )

    def prepare_recording(self, image_size: int) -> bool:
        """Prepares to record demonstrations, with any frames at that size. Returns whether it can."""
        return self.rig is not None


class Outcome(NamedTuple):
    """How E episodes end, on a task that has goals or defines success."""

    goal_qpos: Any
    """The goal poses, (E, nq), or None if goals are not poses."""
    distance: np.ndarray | None
    """The final distances to the goals, (E,), or None if the task has no distance."""
    success: np.ndarray


class Physics(Protocol):
    """E simulations on the host. Each step gives a *feed*, which is what the device needs to know of it.

    A feed has at least `action` (E, A), and `ended`, `terminated` and `diverged`, each (E,) bool.
    """

    first: PyTree
    """The starts of the first episodes, for `VectorEnv.begin`."""

    def step(self, action: np.ndarray) -> Any:
        """Takes one agent step with (E, A) actions, resets the episodes that end, and returns the feed."""

    def snapshot(self) -> dict[str, np.ndarray]:
        """Returns what `restore` needs, as arrays with a row for each environment."""

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Moves to a snapshot of simulations that were made with the same key."""

    def play(self, action: np.ndarray, alive: np.ndarray) -> Any:
        """Does `step` for an evaluation. Only the rows that are `alive`, (E,) bool, are meaningful."""

    def states(self) -> States:
        """Returns what an evaluation records after the latest `play`, with a row for each environment."""

    def outcome(self) -> Outcome | None:
        """Returns the environment's own verdict, or None if it has none or the device decides."""


class VectorEnv(abc.ABC):
    """E copies of an environment, with action repeat, image stacking, a time limit and resets.

    Args:
        environment: What is copied.
        action_repeat: The frames in an agent step.
        frame_stack: The images in an observation.
        any_of: Reduces (E,) flags to one. Seeds that share a program pass one that also spans the seeds.
        with_states: Whether transitions carry the state vector, for critics that read it.
    """

    physics_on: Literal["device", "host", "nowhere"]
    """It says which of the two last groups of methods is implemented."""
    is_thread_safe: bool = True
    """Whether an evaluation may run on another thread than the one that made the environment."""

    def __init__(
        self,
        environment: Environment,
        action_repeat: int,
        frame_stack: int,
        any_of: Callable[[Array], Array] = jnp.any,
        *,
        with_states: bool = False,
    ) -> None:
        self.environment, self.action_repeat, self.frame_stack = environment, action_repeat, frame_stack
        self.any_of, self.state_dim = any_of, environment.state_dim if with_states else 0
        spare_frames = action_repeat - 1 if environment.can_end_mid_step else 0
        self.episode_steps = (environment.episode_frames + spare_frames) // action_repeat

    @abc.abstractmethod
    def spec(self) -> EnvSpec:
        """Returns the shapes of one copy's observation, goal and action."""

    def check_room(self, envs: int) -> None:
        """Raises `UserError` if the host cannot hold that many copies."""
        return

    # JAX traces these, wherever the physics runs.

    def seen(self, state: EnvState) -> PyTree:
        """Returns the agent's input: the observations, in a `GoalObservation` on a goal task."""
        raise NotImplementedError

    def advance(self, state: EnvState, feed: Any) -> tuple[EnvState, Array]:
        """Takes one agent step without resets. Returns the state and the rewards summed over frames, (E,).

        With physics on the device, the feed is the (E, A) actions.
        """
        raise NotImplementedError

    def distances(self, state: EnvState) -> Array | None:
        """Returns the distances to the goals, (E,), or None if the device does not compute them."""
        return None

    def successes(self, state: EnvState) -> Array | None:
        """Returns whether each episode would succeed if it ended now, (E,), if the device can tell."""
        return None

    def goal_poses(self, state: EnvState) -> Array | None:
        """Returns the goals as `qpos`, (E, nq), or None if they are not poses."""
        return None

    # Physics on the device.

    def reset(self, key: Array, count: int) -> EnvState:
        """Starts `count` episodes."""
        raise NotImplementedError

    def endings(self, state: EnvState) -> tuple[Array, Array]:
        """Returns which episodes have terminated and which have diverged, each (E,) bool."""
        raise NotImplementedError

    # Physics on the host.

    def physics(self, key: Array, elapsed: Sequence[int] | np.ndarray) -> Physics:
        """Starts a simulation for each entry of `elapsed`, the agent steps already counted to its limit."""
        raise NotImplementedError

    def evaluation_physics(self, count: int) -> Callable[[Array, bool], Physics]:
        """Returns a function that starts `count` episodes, from a key and whether all must be recorded."""
        return lambda key, records_all: self.physics(key, [0] * count)

    def begin(self, first: Any) -> EnvState:
        """Turns `Physics.first` into the state on the device. JAX traces it."""
        raise NotImplementedError

    def blank_feed(self, envs: int) -> Any:
        """Returns zeros in the shapes of a feed. Its `start` is shaped like `Physics.first`."""
        raise NotImplementedError

    def without_camera(self) -> "VectorEnv | None":
        """Returns the same physics without drawing, for benchmarks, or None if the two cannot be parted."""
        return None


def states_of(physics: PyTree) -> States:
    """Returns those of `qpos`, `qvel`, `act` and `scene` that a record of physics has and are not empty."""
    found = {name: getattr(physics, name, None) for name in ("qpos", "qvel", "act", "scene")}
    return {name: value for name, value in found.items() if value is not None and value.size}
