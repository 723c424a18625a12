"""What a `DeviceEnv` asks of the physics."""

from typing import NamedTuple, Protocol, runtime_checkable

from cail_jax.types import Array, PyTree


class Ending(NamedTuple):
    """Why an episode stops before its time limit."""

    terminated: Array
    """Whether the task's own rule ended it, after which nothing more is earned."""
    diverged: Array
    """The physics blew up, so the step that led here is void."""


class Simulator(Protocol):
    """One environment as pure functions of a pytree of physics. A step is one frame."""

    action_dim: int
    episode_frames: int

    def reset(self, key: Array) -> PyTree: ...

    def step(self, physics: PyTree, action: Array) -> tuple[PyTree, Array]:
        """Applies an action in [-1, 1]; returns the new physics and the task's reward."""

    def observe(self, physics: PyTree) -> Array:
        """Returns the image."""

    def ending(self, physics: PyTree) -> Ending: ...


@runtime_checkable
class HasState(Protocol):
    """A simulator that gives its state vector beside the image."""

    state_dim: int

    def state(self, physics: PyTree) -> Array: ...


@runtime_checkable
class HasGoals(Protocol):
    """A simulator whose physics holds a goal for the episode."""

    radius: float
    """An episode that ends within this distance is a success."""

    def goal(self, physics: PyTree) -> Array:
        """The goal's image."""

    def distance(self, physics: PyTree) -> Array: ...
