"""PCIL: an embedding that draws expert states together, and the cosine to their mean as the reward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.losses import gradient_penalty
from cail_jax.networks.encoder import make_encoder
from cail_jax.networks.heads import MLP, Trunk
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.rewards.views import draw_views
from cail_jax.types import Array, Clock, Metrics, PyTree, Shared


class PcilState(NamedTuple):
    head: PyTree
    moments: PyTree
    expert_direction: Array
    """The unit vector along the mean embedding of the latest batch of experts."""


class Pcil:
    """Reads the agent's encoder and its critics' trunk, and trains neither."""

    metric_names: tuple[str, ...] = ("contrastive_loss", "gradient_penalty", "expert_cosine", "agent_cosine")

    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        self.config, self.devices = config, devices
        self.encoder, self.trunk = make_encoder(config), Trunk(config.trunk_dim)
        self.head = MLP((*[config.disc_hidden_dim] * 3, config.projection_dim))
        self._adam = Adam(config.disc_learning_rate, config.final_learning_rate_scale, devices)

    def init(self, key: Array, shared: Shared, seen: Array) -> PcilState:
        head = self.head.init(key, jnp.zeros((1, self.config.trunk_dim)))
        return PcilState(head, self._adam.init(head), jnp.zeros(self.config.projection_dim))

    def reward(self, state: PcilState, shared: Shared, seen: Array, features: Array) -> Array:
        return self._embed(state.head, self._hidden(shared, features)) @ state.expert_direction

    def update(
        self, state: PcilState, shared: Shared, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[PcilState, PyTree, Metrics]:
        config = self.config
        inputs, mix = draw_views(key, [expert, agent], self.encoder.inputs, config, self.devices)

        def hidden_of(x: Array) -> Array:
            return self._hidden(shared, jnp.asarray(self.encoder.apply(shared.encoder, x)))

        hidden = [hidden_of(x) for x in inputs]

        def loss(head: PyTree) -> tuple[Array, Metrics]:
            experts, agents = (self.devices.gather(self._embed(head, rows)) for rows in hidden)
            direction = jax.lax.stop_gradient(_unit(experts.mean(axis=0)))
            before, ends = (hidden_of, inputs) if config.penalty_at == "images" else (lambda x: x, hidden)
            penalty = gradient_penalty(
                lambda x: self._embed(head, before(x)) @ direction, ends[0], ends[1], mix
            )
            contrast = _contrast(experts, agents, config.temperature)
            return contrast + config.penalty_weight * penalty, {
                "contrastive_loss": contrast,
                "gradient_penalty": penalty,
                "expert_cosine": jnp.mean(experts @ direction),
                "agent_cosine": jnp.mean(agents @ direction),
            }

        head, moments, metrics = self._adam.step(loss, state.head, state.moments, clock.progress)
        direction = _unit(self.devices.mean(self._embed(head, hidden[0]).mean(axis=0)))
        return PcilState(head, moments, direction), shared.encoder, metrics

    def _hidden(self, shared: Shared, features: Array) -> Array:
        return jnp.asarray(self.trunk.apply(shared.critic_trunk, features))

    def _embed(self, head: PyTree, hidden: Array) -> Array:
        return _unit(jnp.asarray(self.head.apply(head, hidden)))


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


def _contrast(experts: Array, agents: Array, temperature: float) -> Array:
    """Each expert must pick out the expert before it from among all agent states."""
    positive = jnp.sum(experts * jnp.roll(experts, 1, axis=0), axis=1, keepdims=True)
    logits = jnp.hstack([positive, jnp.matmul(experts, agents.T, precision="highest")]) / temperature
    return -jax.nn.log_softmax(logits)[:, 0].mean()
