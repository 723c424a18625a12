"""What the learner asks of an agent."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from cail_jax.types import Array, Batch, Clock, LastLayer, Metrics, PyTree, Steps

_COARSE_SIDE = 12


class Agent(abc.ABC):
    """Acts and learns by pure functions of its state, which is any pytree.

    They run on every device, with the same key, on that device's rows. An `observation` has a leading batch
    axis, and on a goal task it is a `GoalObservation`.
    """

    metric_names: tuple[str, ...] = ()
    """The scalars that `update` returns."""
    batch_multiple = 1
    """What each device's share of a batch must be a multiple of."""
    scores_episodes = False
    """Whether the stored rewards come from `score_episode`. A step is then drawn only once it has one."""
    pretrain_updates = 0
    """How often a new run calls `pretrain` before its first step."""
    reads_futures = False
    """Whether `update` reads `Batch.goals.future`."""

    @abc.abstractmethod
    def init(self, key: Array) -> PyTree:
        """Returns the state of an agent that has learned nothing."""

    @abc.abstractmethod
    def policy(self, state: Any) -> PyTree:
        """Returns the weights that `act` needs."""

    @abc.abstractmethod
    def act(self, policy: PyTree, observation: Any) -> Array:
        """Returns actions in [-1, 1], (B, A), without noise."""

    @abc.abstractmethod
    def update(self, state: Any, key: Array, batch: Batch, expert: Any, clock: Clock) -> tuple[Any, Metrics]:
        """Returns the new state and its metrics, after learning from a batch and any `Expert`."""

    def explore(self, state: Any, key: Array, observation: Any, clock: Clock) -> Array:
        """Returns the actions to train with, (B, A). The default adds no noise."""
        return self.act(self.policy(state), observation)

    def reward_to_store(self, state: Any, steps: Steps, task_reward: Array) -> Array:
        """Returns the reward to store in replay for each step, (B,). The default is zero.

        No other function of an agent is given the task's reward.
        """
        return jnp.zeros(len(steps.action), jnp.float32)

    def score_episode(self, state: Any, episode: Steps, length: Array, expert: Any) -> Array:
        """Returns a reward for each of an episode's T steps, of which the first `length` are real."""
        raise NotImplementedError

    def pretrain(self, state: Any, key: Array, expert: Any) -> Any:
        """Returns the state after learning from one batch of the demonstrations alone."""
        return state

    def encode(self, policy: PyTree, observation: PyTree) -> Array | None:
        """Returns the output of the policy's encoder, (B, F), or None if it has none."""
        return None

    def imitation_features(self, state: Any, observation: PyTree) -> Array:
        """Returns the features, (B, F), in which `imitation_score` compares episodes.

        The default is the observation itself, with its images shrunk.
        """

        def coarse(x: Array) -> Array:
            if x.ndim == 5:
                x = jax.image.resize(
                    x / 255, (*x.shape[:2], _COARSE_SIDE, _COARSE_SIDE, x.shape[-1]), "linear"
                )
            return x.reshape(len(x), -1)

        return jnp.hstack([coarse(x) for x in jax.tree.leaves(observation)])

    def learned_reward(self, state: Any, steps: Steps) -> Array | None:
        """Returns the learned reward of each step, (B,), before any scaling, or None if there is none."""
        return None

    def last_layer(self, state: Any, steps: Steps) -> LastLayer | None:
        """Returns the last convolution under the reward of `steps`, if there is one."""
        return None
