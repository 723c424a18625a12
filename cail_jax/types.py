"""The records and protocols that meet in the learner.

An *image* is what a simulator shows at one moment: (H, W, C) uint8 pixels, or a float vector when an
expert trains from states. An *observation* is the last K images, oldest first, on a leading axis.
"""

import difflib
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax

Array = jax.Array
PyTree = Any
Metrics = dict[str, Array]
T = TypeVar("T")
Sight = Literal["observations", "pairs", "actions"]
"""What a method learns from: single observations, each joined to the one after, or each with its action."""


class UserError(Exception):
    """A mistake in a command, config or file. The message names the cause and the cure."""


class Stopped(Exception):
    """A signal ended the work in good order."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def lookup(kind: str, name: str, table: Mapping[str, T]) -> T:
    """`table[name]` for a name that a user typed."""
    if name not in table:
        likeness = {known: difflib.SequenceMatcher(None, known, name).ratio() for known in table}
        closest = max(likeness, key=likeness.__getitem__)  # The first, of equally close ones.
        guess = f" Did you mean {closest}?" * (likeness[closest] >= 0.6)
        raise UserError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(table)}")
    return table[name]


class Transition(NamedTuple):
    """One agent step of E environments."""

    action: Array
    reward: Array
    next_observation: Array
    """What the action led to, also when that ended the episode."""
    ended: Array
    """At the time limit, or for either reason below."""
    first_image: Array
    """Where `ended`, the start of the next episode; elsewhere meaningless."""
    terminated: Array
    diverged: Array
    states: Array | None = None
    """(E, 2, S): the task's state vector before the step and after it, for critics that read it."""


class Ending(NamedTuple):
    """Why an episode stops before its time limit."""

    terminated: Array
    """By the task's own rule, after which nothing more is earned."""
    diverged: Array
    """The physics blew up, so the step that led here is void."""


class Aimed(NamedTuple):
    """What an agent sees on a goal task, in place of the observation alone.

    A *goal* is an observation of one image. Of a state it keeps the leading entries, which say where it is.
    """

    observation: Any
    goal: Any


class Goals(NamedTuple):
    """A goal of each kind for each step of a batch."""

    following: Array
    """What the step led to."""
    future: Array
    """Later in the step's episode, at a geometric distance."""
    random: Array
    """From anywhere in replay."""


class Batch(NamedTuple):
    """B stretches of up to n steps. One that is cut short repeats its last step with weight 0."""

    observation: Array
    action: Array
    next_observations: tuple[Array, ...]
    """n arrays rather than one, so that the compiler drops those that a method does not read."""
    prior_observations: tuple[Array, ...]
    """What each of the n steps started from."""
    rewards: Array
    """(n, B), as stored."""
    weights: Array
    """(n, B): gamma^j for step j."""
    discount: Array
    """(B,): gamma^(steps in the stretch), the weight of the value at its end."""
    terminated: Array
    """(B,): whether the task ended the episode there."""
    goals: Goals | None = None
    states: Any = None
    """(2, B, S): the task's state vector at the stretch's start and at its end, if replay holds it."""


class ExpertImages(NamedTuple):
    """All that imitation sees of the demonstrations: no rewards or physics states."""

    images: Any
    stacks: Any
    """(M, K): the rows of `images` that make up each observation; (M, 2K) for pairs."""
    actions: Any = None
    """(M, A), for behaviour cloning alone."""


class Shared(NamedTuple):
    """The agent's weights that a reward model may read."""

    encoder: PyTree
    critic_trunk: PyTree


class Clock(NamedTuple):
    """How far a run is, over all devices."""

    agent_steps: Array
    updates: Array
    progress: Array
    """The share of the run's frames that is behind it."""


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


class Agent(Protocol):
    """Acts and learns. Its methods run on every device, with the same key, on that device's rows.

    What is `seen` is observations, or on a goal task `Aimed`.
    """

    metric_names: tuple[str, ...]

    def init(self, key: Array, seen: Any, /) -> PyTree: ...

    def policy(self, state: PyTree) -> PyTree:
        """The weights that `act` needs."""

    def act(self, policy: PyTree, seen: Any, /) -> Array:
        """Actions without noise."""

    def explore(self, state: PyTree, key: Array, seen: Any, clock: Clock, /) -> Array: ...

    def reward_to_store(self, state: PyTree, prior: Array, transition: Transition) -> Array:
        """The only door through which the task's reward can reach replay. The step started from `prior`."""

    def update(
        self, state: PyTree, key: Array, batch: Batch, expert: Any, clock: Clock
    ) -> tuple[PyTree, Metrics]: ...


class RewardModel(Protocol):
    """A reward learned from what is `seen` of expert and agent: observations, or pairs as 2K images."""

    metric_names: tuple[str, ...]

    def init(self, key: Array, shared: Shared, seen: Array) -> PyTree: ...

    def reward(self, state: PyTree, shared: Shared, seen: Array, features: Array) -> Array:
        """Scores steps. `features` are the shared encoder's, of where each led, and cost nothing unread."""

    def update(
        self, state: PyTree, shared: Shared, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[PyTree, PyTree, Metrics]:
        """Returns its own new state, the shared encoder's new weights and metrics."""


class LastLayer(NamedTuple):
    """The last convolution under a reward, for Grad-CAM."""

    activations: Array
    """(B, h, w, C)."""
    score: Callable[[Array], Array]
    """From activations to the rewards, (B,)."""
    first: float
    """The pixel at the centre of what the first row or column of units reads."""
    step: float
    """Pixels from one unit to the next."""


@runtime_checkable
class OwnConvolutions(Protocol):
    """A reward model that does not read the shared encoder."""

    def last_layer(self, state: PyTree, seen: Array) -> LastLayer: ...


def one_line(error: Exception) -> str:
    """An error from a user's code, short enough to quote."""
    return f"{type(error).__name__}: {error}".partition("\n")[0]
