"""GAIL-SE: a discriminator on the agent's own encoder (Eq. 2)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.losses import discriminator_loss, gradient_penalty
from cail_jax.networks.encoder import make_encoder
from cail_jax.networks.heads import MLP, Trunk
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.rewards.views import draw_views
from cail_jax.types import Array, Clock, Metrics, PyTree, Shared


class DiscriminatorState(NamedTuple):
    params: dict[str, PyTree]
    """The trunk's and each head's, by name."""
    moments: PyTree


class Discriminator:
    """A trunk of its own over the shared encoder, and heads over that trunk.

    A subclass adds heads, views of each agent observation and `representation_loss`.
    """

    metric_names: tuple[str, ...] = ("disc_loss", "gradient_penalty", "expert_logit", "agent_logit")
    agent_views = 1

    def __init__(self, config: ConfigDict, devices: Devices) -> None:
        self.config, self.devices = config, devices
        self.encoder = make_encoder(config)
        self.trains_encoder = config.disc_trains_encoder
        self.trunk = Trunk(config.trunk_dim)
        self.heads: dict[str, nn.Module] = {"logit": MLP((config.disc_hidden_dim, config.disc_hidden_dim, 1))}
        self._adam = Adam(config.disc_learning_rate, config.final_learning_rate_scale, devices)

    def init(self, key: Array, shared: Shared, seen: Array) -> DiscriminatorState:
        trunk_key, *keys = jax.random.split(key, 1 + len(self.heads))
        hidden, trunk = self.trunk.init_with_output(trunk_key, self.encoder.features(shared.encoder, seen))
        heads = {
            name: head.init(key, hidden) for key, (name, head) in zip(keys, self.heads.items(), strict=True)
        }
        params = {"trunk": trunk, **heads}
        return DiscriminatorState(params, self._adam.init(self._trained(params, shared.encoder)))

    def reward(self, state: DiscriminatorState, shared: Shared, seen: Array, features: Array) -> Array:
        logits = self._logits(state.params, self._hidden(state.params, features))
        return jax.nn.softplus(logits) if self.config.reward_form == "softplus" else logits

    def update(
        self, state: DiscriminatorState, shared: Shared, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[DiscriminatorState, PyTree, Metrics]:
        def loss(trained: PyTree) -> tuple[Array, Metrics]:
            return self.loss({"encoder": shared.encoder} | trained, key, expert, agent, clock)

        trained = self._trained(state.params, shared.encoder)
        params, moments, metrics = self._adam.step(loss, trained, state.moments, clock.progress)
        encoder_params = params.pop("encoder", shared.encoder)
        return DiscriminatorState(params, moments), encoder_params, metrics

    def loss(
        self, params: PyTree, key: Array, expert: Array, agent: Array, clock: Clock
    ) -> tuple[Array, Metrics]:
        """The whole objective and its terms. `params` also holds the encoder's weights."""
        config = self.config
        batches = [expert] + [agent] * self.agent_views
        inputs, mix = draw_views(key, batches, self.encoder.inputs, config, self.devices)

        def embed(x: Array) -> Array:
            return self._hidden(params, jnp.asarray(self.encoder.apply(params["encoder"], x)))

        hidden = [embed(x) for x in inputs]
        expert_logits, agent_logits = jnp.split(self._logits(params, jnp.concatenate(hidden[:2])), 2)
        if config.penalty_at == "images":
            penalty = gradient_penalty(lambda x: self._logits(params, embed(x)), inputs[0], inputs[1], mix)
        else:
            penalty = gradient_penalty(lambda x: self._logits(params, x), hidden[0], hidden[1], mix)
        classification = discriminator_loss(expert_logits, agent_logits)
        representation, metrics = self.representation_loss(params, hidden, clock)
        return classification + config.penalty_weight * penalty + representation, metrics | {
            "disc_loss": classification,
            "gradient_penalty": penalty,
            "expert_logit": expert_logits.mean(),
            "agent_logit": agent_logits.mean(),
        }

    def representation_loss(self, params: PyTree, hidden: list[Array], clock: Clock) -> tuple[Array, Metrics]:
        """A further loss on the trunk's output for the experts, then for each view of the agent."""
        return jnp.zeros(()), {}

    def head(self, name: str, params: PyTree, hidden: Array) -> Array:
        return jnp.asarray(self.heads[name].apply(params[name], hidden))

    def _trained(self, params: PyTree, encoder_params: PyTree) -> PyTree:
        return params | {"encoder": encoder_params} if self.trains_encoder else params

    def _hidden(self, params: PyTree, features: Array) -> Array:
        return jnp.asarray(self.trunk.apply(params["trunk"], features))

    def _logits(self, params: PyTree, hidden: Array) -> Array:
        return self.head("logit", params, hidden)[:, 0]
