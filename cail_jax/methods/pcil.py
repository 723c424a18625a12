"""PCIL: an embedding that draws expert states together, and the cosine to their mean as the reward."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.losses import gradient_penalty
from cail_jax.methods import (
    Array,
    Clock,
    Method,
    Metrics,
    PyTree,
    RewardModel,
    RewardUpdate,
    Setup,
    Steps,
    usual_presets,
)
from cail_jax.networks import MLP, unit


@dataclasses.dataclass(frozen=True, kw_only=True)
class PcilConfig:
    """The fields that PCIL reads, all of which CAIL declares."""

    trunk_dim: int
    disc_hidden_dim: int
    disc_learning_rate: float
    penalty_weight: float
    penalty_at: str
    projection_dim: int
    temperature: float


class PcilState(NamedTuple):
    """The head's weights, its optimiser's state, and the direction that the reward measures."""

    head: PyTree
    moments: PyTree
    expert_direction: Array
    """The unit vector along the mean embedding of the latest batch of experts."""


class Pcil(RewardModel):
    """An embedding head over the agent's encoder and its critics' trunk, of which it trains neither."""

    metric_names: tuple[str, ...] = ("contrastive_loss", "gradient_penalty", "expert_cosine", "agent_cosine")

    def __init__(self, setup: Setup) -> None:
        self.config, self._draw_views = setup.config(PcilConfig), setup.draw_views
        self.actor_critic, self.encoder, self.devices = setup.actor_critic, setup.encoder, setup.devices
        width = self.config.disc_hidden_dim
        self.head = MLP((width, width, width, self.config.projection_dim))
        self._optimiser = setup.optimiser(self.config.disc_learning_rate)

    def init(self, key: Array, agent: Any, example: Steps) -> PcilState:
        head = self.head.init(key, jnp.zeros((1, self.config.trunk_dim)))
        return PcilState(head, self._optimiser.init(head), jnp.zeros(self.config.projection_dim))

    def reward(self, state: PcilState, agent: Any, steps: Steps) -> Array:
        hidden = self.actor_critic.critic_hidden(agent, steps.next_features)
        return self._embed(state.head, hidden) @ state.expert_direction

    def update(
        self, state: PcilState, agent: Any, key: Array, expert: Steps, own: Steps, clock: Clock
    ) -> RewardUpdate:
        config = self.config
        inputs, mix = self._draw_views(key, [expert.observation, own.observation], self.encoder)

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
            contrast = _contrast(experts, agents, self.config.temperature)
            return contrast + config.penalty_weight * penalty, {
                "contrastive_loss": contrast,
                "gradient_penalty": penalty,
                "expert_cosine": jnp.mean(experts @ direction),
                "agent_cosine": jnp.mean(agents @ direction),
            }

        head, opt_state, metrics = self._optimiser.step(loss, state.head, state.moments, clock.progress)
        direction = unit(self.devices.mean(self._embed(head, hidden[0]).mean(axis=0)))
        return RewardUpdate(PcilState(head, opt_state, direction), metrics)

    def _embed(self, head: PyTree, hidden: Array) -> Array:
        return unit(jnp.asarray(self.head.apply(head, hidden)))


def _contrast(experts: Array, agents: Array, temperature: float) -> Array:
    """Returns InfoNCE in which each expert picks out the expert before it among the agent's states."""
    positive = jnp.sum(experts * jnp.roll(experts, 1, axis=0), axis=1, keepdims=True)
    logits = jnp.hstack([positive, jnp.matmul(experts, agents.T, precision="highest")]) / temperature
    return -jax.nn.log_softmax(logits)[:, 0].mean()


def _presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Under `paper` the penalty is where PCIL's authors have it, before the only layers that it trains."""
    return usual_presets(preset, task, chosen) | ({"penalty_at": "head"} if preset == "paper" else {})


method: Method = Method(
    "the cosine to the mean expert embedding",
    lambda setup: setup.imitation(Pcil(setup)),
    config=PcilConfig,
    settings={"temperature": 1, "projection_dim": 256},
    presets=_presets,
    has_attention=True,
)
