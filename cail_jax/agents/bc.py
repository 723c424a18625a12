"""Behaviour cloning: the encoder and the actor, fitted to the expert's actions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.agents.ddpg import DDPG
from cail_jax.augment import random_shift
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, ExpertImages, Metrics, PyTree, Transition

_SIGMA = 0.1


class CloningState(NamedTuple):
    policy: PyTree
    moments: PyTree


class Cloning:
    """Learns from the demonstrations alone, so it reads no batch."""

    metric_names: tuple[str, ...] = ("actor_loss",)

    def __init__(self, config: ConfigDict, action_dim: int, devices: Devices) -> None:
        self.config, self.devices, self._networks = config, devices, DDPG(config, action_dim, devices)
        self._adam = Adam(config.learning_rate, config.final_learning_rate_scale, devices)

    def init(self, key: Array, observation: Array) -> CloningState:
        policy = self._networks.policy(self._networks.init(key, observation))
        return CloningState(policy, self._adam.init(policy))

    def policy(self, state: CloningState) -> PyTree:
        return state.policy

    def act(self, policy: PyTree, observation: Array) -> Array:
        return self._networks.act(policy, observation)

    def explore(self, state: CloningState, key: Array, observation: Array, clock: Clock) -> Array:
        return self.act(state.policy, observation)

    def reward_to_store(self, state: CloningState, prior: Array, transition: Transition) -> Array:
        return jnp.zeros_like(transition.reward)

    def update(
        self, state: CloningState, key: Array, batch: Batch, expert: ExpertImages | None, clock: Clock
    ) -> tuple[CloningState, Metrics]:
        assert expert is not None
        (draw_key, view_key), rows = jax.random.split(key), self.config.batch_size // self.devices.count
        drawn = self.devices.draw(jax.random.randint, draw_key, (rows,), 0, len(expert.stacks))
        view = random_shift(
            view_key, expert.images[expert.stacks[drawn]], self.config.shift_pad, self.devices
        )

        def loss(policy: PyTree) -> tuple[Array, Metrics]:
            error = (self.act(policy, view) - expert.actions[drawn]) / _SIGMA
            nll = jnp.sum(error**2 / 2 + math.log(_SIGMA * math.sqrt(2 * math.pi)), axis=1).mean()
            return nll, {"actor_loss": nll}

        policy, moments, metrics = self._adam.step(loss, state.policy, state.moments, clock.progress)
        return CloningState(policy, moments), metrics
