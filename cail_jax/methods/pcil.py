"""PCIL: an embedding that draws expert states together, and the cosine to their mean as the reward."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.losses import gradient_penalty
from cail_jax.methods.method import Method, Setup
from cail_jax.networks.goal import unit
from cail_jax.networks.heads import MLP
from cail_jax.rewards.adversary import AdversaryConfig, draw_views
from cail_jax.rewards.model import RewardModel, RewardUpdate
from cail_jax.types import Array, Clock, Metrics, PyTree, Steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class PcilConfig:
    projection_dim: int
    temperature: float


class PcilState(NamedTuple):
    head: PyTree
    moments: PyTree
    expert_direction: Array
    """The unit vector along the mean embedding of the latest batch of experts."""


class Pcil(RewardModel):
    """Reads the agent's encoder and its critics' trunk, and trains neither."""

    metric_names: tuple[str, ...] = ("contrastive_loss", "gradient_penalty", "expert_cosine", "agent_cosine")

    def __init__(self, setup: Setup) -> None:
        self.config, self.contrast = setup.config(AdversaryConfig), setup.config(PcilConfig)
        self.actor_critic, self.encoder, self.devices = setup.actor_critic, setup.encoder, setup.devices
        width = self.config.disc_hidden_dim
        self.head = MLP((width, width, width, self.contrast.projection_dim))
        self._optimiser = self.config.optimiser(setup.devices)

    def init(self, key: Array, agent: Any, example: Steps) -> PcilState:
        head = self.head.init(key, jnp.zeros((1, self.config.trunk_dim)))
        return PcilState(head, self._optimiser.init(head), jnp.zeros(self.contrast.projection_dim))

    def reward(self, state: PcilState, agent: Any, steps: Steps) -> Array:
        hidden = self.actor_critic.critic_hidden(agent, steps.next_features)
        return self._embed(state.head, hidden) @ state.expert_direction

    def update(
        self, state: PcilState, agent: Any, key: Array, expert: Steps, own: Steps, clock: Clock
    ) -> RewardUpdate:
        config = self.config
        inputs, mix = draw_views(
            key, [expert.observation, own.observation], self.encoder, config, self.devices
        )

        def hidden_of(x: Array) -> Array:
            return self.actor_critic.critic_hidden(agent, jnp.asarray(self.encoder.apply(agent.encoder, x)))

        hidden = [hidden_of(x) for x in inputs]

        def loss(head: PyTree) -> tuple[Array, Metrics]:
            experts, agents = (self.devices.gather(self._embed(head, rows)) for rows in hidden)
            direction = jax.lax.stop_gradient(unit(experts.mean(axis=0)))
            before, ends = (hidden_of, inputs) if config.penalty_at == "images" else (lambda x: x, hidden)
            penalty = gradient_penalty(
                lambda x: self._embed(head, before(x)) @ direction, ends[0], ends[1], mix
            )
            contrast = _contrast(experts, agents, self.contrast.temperature)
            return contrast + config.penalty_weight * penalty, {
                "contrastive_loss": contrast,
                "gradient_penalty": penalty,
                "expert_cosine": jnp.mean(experts @ direction),
                "agent_cosine": jnp.mean(agents @ direction),
            }

        head, moments, metrics = self._optimiser.step(loss, state.head, state.moments, clock.progress)
        direction = unit(self.devices.mean(self._embed(head, hidden[0]).mean(axis=0)))
        return RewardUpdate(PcilState(head, moments, direction), metrics)

    def _embed(self, head: PyTree, hidden: Array) -> Array:
        return unit(jnp.asarray(self.head.apply(head, hidden)))


def _contrast(experts: Array, agents: Array, temperature: float) -> Array:
    """Each expert must pick out the expert before it from among all agent states."""
    positive = jnp.sum(experts * jnp.roll(experts, 1, axis=0), axis=1, keepdims=True)
    logits = jnp.hstack([positive, jnp.matmul(experts, agents.T, precision="highest")]) / temperature
    return -jax.nn.log_softmax(logits)[:, 0].mean()


method = Method(
    "the cosine to the mean expert embedding",
    lambda setup: setup.imitation(Pcil(setup)),
    config=PcilConfig,
    settings={"temperature": 1, "projection_dim": 256},
    has_attention=True,
)
