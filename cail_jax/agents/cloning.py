"""Behaviour cloning: the encoder and the actor, fitted to the expert's actions."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.agents.actor_critic import ActorCritic
from cail_jax.agents.agent import Agent
from cail_jax.augment import augment
from cail_jax.demos.expert import Expert
from cail_jax.optim import Optimiser
from cail_jax.types import Array, Clock, Metrics, PyTree, Steps

_SIGMA = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class CloningConfig:
    """The fields that cloning reads."""

    batch_size: int
    shift_pad: int


class CloningState(NamedTuple):
    """The policy's weights, and their optimiser's state."""

    policy: PyTree
    moments: PyTree


class Cloning(Agent):
    """An agent that fits the actor-critic's policy to the expert's actions. It reads no replay."""

    metric_names = ("actor_loss",)

    def __init__(self, config: CloningConfig, actor_critic: ActorCritic, optimiser: Optimiser) -> None:
        self._actor_critic, self._optimiser, self._devices = actor_critic, optimiser, actor_critic.devices
        self._rows, self._pad = config.batch_size // self._devices.count, config.shift_pad

    def init(self, key: Array) -> CloningState:
        return self.from_policy(self._actor_critic.policy(self._actor_critic.init(key)))

    def from_policy(self, policy: PyTree) -> CloningState:
        """Returns a state that starts from the given weights."""
        return CloningState(policy, self._optimiser.init(policy))

    def policy(self, state: CloningState) -> PyTree:
        return state.policy

    def act(self, policy: PyTree, observation: PyTree) -> Array:
        return self._actor_critic.act(policy, observation)

    def encode(self, policy: PyTree, observation: PyTree) -> Array:
        return self._actor_critic.encoder.features(policy["encoder"], observation)

    def imitation_features(self, state: CloningState, observation: PyTree) -> Array:
        return self._actor_critic.embed(state.policy, observation)

    def update(
        self, state: CloningState, key: Array, batch: object, expert: Expert, clock: Clock
    ) -> tuple[CloningState, Metrics]:
        steps, encoder = self.sample(key, expert), self._actor_critic.encoder
        tracked = encoder.track(state.policy["encoder"], steps.observation, clock.updates, self._devices)

        def loss(policy: PyTree) -> tuple[Array, Metrics]:
            value = self.loss(policy, steps)
            return value, {"actor_loss": value}

        policy, opt_state, metrics = self._optimiser.step(
            loss, state.policy | {"encoder": tracked}, state.moments, clock.progress
        )
        return CloningState(policy, opt_state), metrics

    def sample(self, key: Array, expert: Expert) -> Steps:
        """Draws a batch of the expert's steps, with their observations shifted."""
        draw_key, view_key = jax.random.split(key)
        steps = expert.sample(draw_key, self._rows, self._devices)
        return steps._replace(
            observation=augment(view_key, steps.observation, "shift", self._pad, self._devices)
        )

    def loss(self, policy: PyTree, steps: Steps) -> Array:
        """Returns the mean negative log-likelihood of the actions, under a Gaussian of deviation 0.1."""
        error = (self.act(policy, steps.observation) - steps.action) / _SIGMA
        return jnp.sum(error**2 / 2 + math.log(_SIGMA * math.sqrt(2 * math.pi)), axis=1).mean()
