"""GAIL: the discriminator of Eq. 2 on an encoder of its own."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax

from cail_jax.methods.method import Method, Setup
from cail_jax.rewards.adversary import AdversaryConfig
from cail_jax.rewards.discriminator import Discriminator
from cail_jax.rewards.model import RewardModel, RewardUpdate
from cail_jax.types import Array, Clock, LastLayer, PyTree, Steps


class GailState(NamedTuple):
    encoder: PyTree
    discriminator: PyTree


class Gail(RewardModel):
    """Its state stands in for the agent's, so that the discriminator reads and trains the encoder there."""

    metric_names = Discriminator.metric_names

    def __init__(self, setup: Setup) -> None:
        config = dataclasses.replace(setup.config(AdversaryConfig), disc_trains_encoder=True)
        self.encoder, self.devices = setup.encoder, setup.devices
        self.discriminator = Discriminator(config, setup.encoder, setup.devices)

    def init(self, key: Array, agent: Any, example: Steps) -> GailState:
        encoder_key, key = jax.random.split(key)
        state = GailState(self.encoder.init_params(encoder_key, example.observation), None)
        return state._replace(discriminator=self.discriminator.init(key, state, example))

    def reward(self, state: GailState, agent: Any, steps: Steps) -> Array:
        return self._score(state, steps, self.encoder.features(state.encoder, steps.next_observation))

    def last_layer(self, state: GailState, steps: Steps) -> LastLayer | None:
        score = functools.partial(self._score, state, steps)
        return self.encoder.last_layer(state.encoder, steps.next_observation, score)

    def update(
        self, state: GailState, agent: Any, key: Array, expert: Steps, own: Steps, clock: Clock
    ) -> RewardUpdate:
        state = state._replace(
            encoder=self.encoder.track(state.encoder, own.observation, clock.updates, self.devices)
        )
        discriminator, metrics, encoder = self.discriminator.update(
            state.discriminator, state, key, expert, own, clock
        )
        return RewardUpdate(GailState(encoder, discriminator), metrics)

    def _score(self, state: GailState, steps: Steps, features: Array) -> Array:
        return self.discriminator.reward(state.discriminator, state, steps._replace(next_features=features))


method = Method(
    "a discriminator alone, on an encoder of its own",
    lambda setup: setup.imitation(Gail(setup)),
    settings={"disc_augmentation": "none"},
    has_attention=True,
)
