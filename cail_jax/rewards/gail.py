"""GAIL: the discriminator of Eq. 2 on an encoder of its own."""

from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from cail_jax.parallel import Devices
from cail_jax.rewards.gail_se import Discriminator, DiscriminatorState
from cail_jax.types import Array, Clock, LastLayer, Metrics, PyTree, Shared


class GailState(NamedTuple):
    encoder: PyTree
    discriminator: DiscriminatorState


class Gail:
    metric_names = Discriminator.metric_names

    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        self.discriminator = Discriminator(config, devices)
        self.discriminator.trains_encoder = True
        self.encoder = self.discriminator.encoder

    def init(self, key: Array, shared: Shared, seen: Array) -> GailState:
        encoder_key, key = jax.random.split(key)
        encoder = self.encoder.init(encoder_key, self.encoder.inputs(seen))
        return GailState(encoder, self.discriminator.init(key, Shared(encoder, None), seen))

    def reward(self, state: GailState, shared: Shared, seen: Array, features: Array) -> Array:
        layer = self.last_layer(state, seen)
        return layer.score(layer.activations)

    def last_layer(self, state: GailState, seen: Array) -> LastLayer:
        def score(own: Array) -> Array:
            return self.discriminator.reward(state.discriminator, Shared(state.encoder, None), seen, own)

        return self.encoder.last_layer(state.encoder, seen, score)

    def update(
        self, state: GailState, shared: Shared, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[GailState, PyTree, Metrics]:
        discriminator, encoder, metrics = self.discriminator.update(
            state.discriminator, Shared(state.encoder, None), key, expert, agent, clock
        )
        return GailState(encoder, discriminator), shared.encoder, metrics
