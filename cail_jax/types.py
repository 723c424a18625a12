"""The records that pass between environments, replay and agents.

An *image* is what an environment shows at one moment: (H, W, C) uint8 pixels, a float vector, or a dict of
those. An *observation* is the last K images, oldest first, on a leading axis of each array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

Array = jax.Array
PyTree = Any
Metrics = dict[str, Array]
DrawLooks = Callable[[Array, Array], Array]
"""Maps B keys and (B, K, P) poses to observations of (B, K, H, W, 3) uint8, each in a random look."""


class Transition(NamedTuple):
    """One agent step of E environments. Every array has E as its first axis."""

    action: Array
    reward: Array
    next_observation: PyTree
    """The observation after the action, also if the action ended the episode."""
    ended: Array
    """Whether the episode is over, at the time limit or for either reason below."""
    first_image: PyTree
    """The next episode's first image. It is read only where `ended` is true."""
    terminated: Any = False
    """Whether the task's own rule ended the episode, after which nothing more is earned."""
    diverged: Any = False
    """Whether the physics diverged. Replay drops such a step."""
    states: Array | None = None
    """The task's state vector before the step and after it, (E, 2, S), for critics that read it."""


class GoalObservation(NamedTuple):
    """An agent's input on a goal task: the observation and the goal.

    A *goal* is an observation of one image. If images are state vectors, it has only their leading entries,
    which give the position to reach.
    """

    observation: Any
    goal: Any


class Goals(NamedTuple):
    """A goal of each kind for each step of a batch."""

    following: Array
    """The next state after the step."""
    future: Any
    """A later state of the step's episode, at a geometrically distributed offset."""
    random: Array
    """A state drawn uniformly from replay."""


class Steps(NamedTuple):
    """B single steps, as a reward model sees them. They never hold the task's reward.

    An expert's steps have `next_observation` and `action` only if the method's `Needs` ask for them.
    """

    observation: PyTree
    action: Any = None
    next_observation: PyTree = None
    time: Any = None
    """How many agent steps of its episode came before each."""
    score: Any = None
    """What `RewardModel.score_episode` gave each of the agent's steps."""
    next_features: Any = None
    """The shared encoder's output for `next_observation`. Only `RewardModel.reward` is given it."""


class Batch(NamedTuple):
    """B segments of up to n consecutive steps. A shorter one repeats its last step with weight 0."""

    steps: tuple[Steps, ...]
    """The n steps are kept apart, so that the compiler drops what a method does not read."""
    rewards: Array
    """The stored reward of each step, (n, B)."""
    weights: Array
    """The weight gamma^j of step j, (n, B)."""
    discount: Array
    """The weight of the value at each segment's end: gamma to the number of its steps, (B,)."""
    terminated: Array
    """Whether the episode terminated at the segment's end, (B,)."""
    goals: Goals | None = None
    states: Any = None
    """The task's state vector at the segment's start and at its end, (2, B, S), if replay holds it."""
    terminal_share: Any = None
    """The share of all the agent's steps that terminate, on a task where any can."""
    poses: Any = None
    """Under `random_looks`, the poses behind the images of `last_observation`, (B, K, P)."""

    @property
    def observation(self) -> PyTree:
        """The observation at each segment's start."""
        return self.steps[0].observation

    @property
    def action(self) -> Array:
        """The first action of each segment, (B, A)."""
        return self.steps[0].action

    @property
    def last_observation(self) -> PyTree:
        """The observation at each segment's end."""
        return self.steps[-1].next_observation


class Clock(NamedTuple):
    """A run's progress, counted over all devices."""

    agent_steps: Array
    updates: Array
    progress: Array
    """The share of the run's frames that has been played, from 0 to 1."""


class LastLayer(NamedTuple):
    """The last convolution under a reward, for Grad-CAM."""

    activations: Array
    """Its output, (B, h, w, C)."""
    score: Callable[[Array], Array]
    """The function from activations to the rewards, (B,)."""
    first: float
    """The pixel at the centre of what the first row or column of units reads."""
    step: float
    """The distance between two units, in pixels."""
