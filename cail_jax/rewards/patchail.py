"""PatchAIL: a discriminator that judges each patch of a pair of observations."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.losses import discriminator_loss, gradient_penalty
from cail_jax.networks.convolution import convolve
from cail_jax.networks.encoder import Encoder
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.rewards.views import draw_views
from cail_jax.types import Array, Clock, LastLayer, Metrics, PyTree, Shared, UserError

_WEIGHT_SCALE, _BONUS_SCALE = 1.3, 0.5


class Patches(nn.Module):
    """4x4 convolutions, padded by 1, the first with stride 2. Returns the map of logits, flattened."""

    channels: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.astype(self.dtype)
        for i, channels in enumerate((*self.channels, 1)):
            kernel = self.param(
                f"kernel_{i}", nn.initializers.orthogonal(2**0.5), (4, 4, x.shape[-1], channels)
            )
            bias = self.param(f"bias_{i}", nn.initializers.zeros, (channels,))
            x = jnp.pad(nn.leaky_relu(x, 0.2) if i else x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            x = convolve(x, kernel.astype(self.dtype), 1 if i else 2) + bias.astype(self.dtype)
        return x.reshape(len(x), -1).astype(jnp.float32)


class PatchState(NamedTuple):
    params: PyTree
    moments: PyTree
    expert_map: Array
    """The mean over the latest batch of experts."""
    first_similarity: Array
    """The mean over the first batch of agent pairs."""


class PatchAil:
    metric_names: tuple[str, ...] = ("disc_loss", "gradient_penalty", "expert_logit", "agent_logit")

    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        if config.image_size < (least := 2 * len(config.patch_channels) + 2):
            raise UserError(
                f"patchail needs an image_size of at least {least}; raise it or use fewer patch_channels"
            )
        self.config, self.devices = config, devices
        self.inputs = Encoder.from_config(config).inputs
        self.patches = Patches(tuple(config.patch_channels), config.compute_dtype)
        self._adam = Adam(config.disc_learning_rate, config.final_learning_rate_scale, devices)

    def init(self, key: Array, shared: Shared, seen: Array) -> PatchState:
        maps, params = self.patches.init_with_output(key, self.inputs(seen))
        return PatchState(params, self._adam.init(params), jnp.zeros_like(maps[0]), jnp.ones((), jnp.float32))

    def reward(self, state: PatchState, shared: Shared, seen: Array, features: Array) -> Array:
        maps = self._maps(state.params, self.inputs(seen))
        logit, similarity = maps.mean(axis=1), _similarity(maps, state.expert_map) / state.first_similarity
        return {
            "plain": logit,
            "weight": _WEIGHT_SCALE * similarity * logit,
            "bonus": (_BONUS_SCALE * similarity + logit) / 2,
        }[self.config.patch_regularizer]

    def last_layer(self, state: PatchState, seen: Array) -> LastLayer:
        """The map of logits itself, under its mean."""
        maps = self._maps(state.params, self.inputs(seen))
        side = math.isqrt(maps.shape[1])
        first = 0.5 + len(self.patches.channels)
        return LastLayer(maps.reshape(-1, side, side, 1), lambda x: x.mean(axis=(1, 2, 3)), first, 2)

    def update(
        self, state: PatchState, shared: Shared, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[PatchState, PyTree, Metrics]:
        (expert, agent), mix = draw_views(key, [expert, agent], self.inputs, self.config, self.devices)

        def loss(params: PyTree) -> tuple[Array, tuple[Array, Array, Metrics]]:
            experts, agents = self._maps(params, expert), self._maps(params, agent)
            classification = discriminator_loss(experts.ravel(), agents.ravel())
            penalty = gradient_penalty(lambda x: self._maps(params, x).mean(axis=1), expert, agent, mix)
            terms = classification, penalty, experts.mean(), agents.mean()
            metrics = dict(zip(self.metric_names, terms, strict=True))
            return classification + self.config.penalty_weight * penalty, (experts, agents, metrics)

        params, moments, (experts, agents, metrics) = self._adam.step(
            loss, state.params, state.moments, clock.progress
        )
        expert_map = self.devices.mean(experts.mean(axis=0))
        similarity = self.devices.mean(_similarity(agents, expert_map).mean())
        first_similarity = jnp.where(clock.updates == 0, similarity, state.first_similarity)
        return PatchState(params, moments, expert_map, first_similarity), shared.encoder, metrics

    def _maps(self, params: PyTree, inputs: Array) -> Array:
        return jnp.asarray(self.patches.apply(params, inputs))


def _similarity(maps: Array, expert_map: Array) -> Array:
    """exp(-KL) of each map's softmax from the expert's."""
    own = jax.nn.log_softmax(maps)
    return jnp.exp(-jnp.sum(jnp.exp(own) * (own - jax.nn.log_softmax(expert_map)), axis=1))
