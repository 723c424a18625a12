"""Grounded imitation: adversarial imitation on states that are estimated from pixels.

The simulator knows the agent's own state, so the encoder can be taught to estimate it. The same estimate is
then made of the expert's video, which comes with none, and a discriminator compares the two.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.losses import discriminator_loss
from cail_jax.methods import (
    ACTOR_CRITIC_PARTS,
    PRESETS,
    ActorCritic,
    ActorCriticAgent,
    ActorCriticState,
    ActorPass,
    Array,
    Batch,
    Clock,
    Discriminator,
    Expert,
    LastLayer,
    Method,
    Metrics,
    Needs,
    PyTree,
    RewardConfig,
    Setup,
    Steps,
    UpdateKeys,
    absorb_terminations,
    positive,
    repeat_settings,
    scale_rewards,
    usual_presets,
)
from cail_jax.networks import MLP


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedConfig:
    """The fields of the estimator and of the discriminator."""

    estimate_weight: float = positive(3.0)
    """The weight of the estimated state's squared error, beside the actor's loss."""
    trunk_dim: int
    hidden_dim: int
    disc_hidden_dim: int
    disc_learning_rate: float
    penalty_weight: float
    reward_form: str


class EstimateDiscriminatorState(NamedTuple):
    """The discriminator's weights, its optimiser's state and its metrics."""

    params: PyTree
    moments: PyTree
    metrics: Metrics
    """The metrics of its latest update, which are alike on every device."""


class GroundedState(NamedTuple):
    """The actor-critic's state, the estimator's weights and the discriminator's state."""

    ddpg: ActorCriticState
    estimator: PyTree
    """The network from the actor's trunk to the standardised state. The actor's optimiser trains it."""
    discriminator: EstimateDiscriminatorState


class Grounded(ActorCriticAgent):
    """An actor-critic whose critics read the agent's state, and whose reward reads estimates of states.

    Of the expert it reads the images alone, and it never reads the task's reward.
    """

    metric_names = (*ActorCritic.metric_names, "estimate_error", *Discriminator.metric_names)
    batch_multiple = 2

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.actor_critic)
        self.config = config = setup.config(GroundedConfig)
        self._rewards = setup.config(RewardConfig)
        self._estimator = MLP((config.hidden_dim, setup.spec.state_dim))
        self._discriminator = MLP((config.disc_hidden_dim, config.disc_hidden_dim, 1))
        self._optimiser = setup.optimiser(config.disc_learning_rate)

    def init(self, key: Array) -> GroundedState:
        keys = jax.random.split(key, 3)
        estimate, estimator = self._estimator.init_with_output(keys[1], jnp.zeros((1, self.config.trunk_dim)))
        ddpg = self.actor_critic.init(keys[0], extra=estimator)._replace(extra=None)
        params = self._discriminator.init(keys[2], estimate)
        metrics = dict.fromkeys(Discriminator.metric_names, jnp.float32(0))
        return GroundedState(
            ddpg, estimator, EstimateDiscriminatorState(params, self._optimiser.init(params), metrics)
        )

    def update(
        self, state: GroundedState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> tuple[GroundedState, Metrics]:
        """Updates the discriminator if that is due, then the critics, then all that reads pixels.

        One view of each segment's last observation serves the discriminator, the reward and the target.
        """
        view_key, reward_key, target_key, actor_key = jax.random.split(key, 4)
        next_features = self.actor_critic.encode_view(state.ddpg, view_key, batch.last_observation)
        estimate = self._estimate(state, next_features)
        discriminator = jax.lax.cond(
            clock.updates % self._rewards.disc_every_updates == 0,
            # Every second row is the same half of the global batch on any number of devices.
            lambda: self._update_discriminator(state, reward_key, expert, estimate[::2], clock),
            lambda: state.discriminator,
        )
        rewards = scale_rewards(self._reward(discriminator, estimate), self._rewards, self.devices)
        view_key, noise_key = jax.random.split(actor_key)
        rewards = jnp.broadcast_to(rewards, batch.weights.shape)
        batch, rewards = absorb_terminations(batch, rewards, expert, self._rewards, self.actor_critic)
        # The actor's optimiser trains the estimator too, as the actor-critic's `extra` weights.
        ddpg, metrics = self.actor_critic.update(
            state.ddpg._replace(extra=state.estimator),
            UpdateKeys(view_key, target_key, noise_key),
            batch,
            rewards,
            clock,
            next_features,
            self._estimate_error,
        )
        state = GroundedState(ddpg._replace(extra=None), ddpg.extra, discriminator)
        return state, metrics | discriminator.metrics

    def last_layer(self, state: GroundedState, steps: Steps) -> LastLayer | None:
        def score(features: Array) -> Array:
            return self._reward(state.discriminator, self._estimate(state, features))

        return self.actor_critic.encoder.last_layer(state.ddpg.encoder, steps.next_observation, score)

    @jax.named_scope("reward_model")
    def _update_discriminator(
        self, state: GroundedState, key: Array, expert: Expert, ours: Array, clock: Clock
    ) -> EstimateDiscriminatorState:
        """Takes a step on CAIL's Eq. 2 over estimates, plus the squared slope at their mixtures.

        `ours` are estimates of the agent's states, (N, S). No gradient reaches the encoder.
        """
        draw_key, view_key, mix_key = jax.random.split(key, 3)
        seen = expert.sample(draw_key, len(ours), self.devices).observation
        theirs = self._estimate(state, self.actor_critic.encode_view(state.ddpg, view_key, seen))
        mixtures = ours + self.devices.draw(jax.random.uniform, mix_key, (len(ours), 1)) * (theirs - ours)

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            experts, agents = jnp.split(self._logits(params, jnp.concatenate([theirs, ours])), 2)
            slopes = jax.grad(lambda x: self._logits(params, x).sum())(mixtures)
            classification, penalty = discriminator_loss(experts, agents), jnp.sum(slopes**2, axis=1).mean()
            terms = classification, penalty, experts.mean(), agents.mean()
            metrics = dict(zip(Discriminator.metric_names, terms, strict=True))
            return classification + self.config.penalty_weight * penalty, metrics

        params, opt_state, metrics = self._optimiser.step(loss, *state.discriminator[:2], clock.progress)
        return EstimateDiscriminatorState(params, opt_state, self.devices.mean(metrics))

    def _estimate_error(self, actor: ActorPass) -> tuple[Array, Metrics]:
        """Returns the estimator's loss, which trains the encoder and the actor's trunk as well."""
        estimate = jnp.asarray(self._estimator.apply(actor.state.extra, actor.hidden))
        error = jnp.mean((estimate - actor.critic_inputs) ** 2)
        return self.config.estimate_weight * error, {"estimate_error": error}

    def _estimate(self, state: GroundedState, features: Array) -> Array:
        hidden = self.actor_critic.actor.hidden(state.ddpg.actor, features)
        return jnp.asarray(self._estimator.apply(state.estimator, hidden))

    def _logits(self, params: PyTree, estimate: Array) -> Array:
        return jnp.asarray(self._discriminator.apply(params, estimate))[:, 0]

    def _reward(self, discriminator: EstimateDiscriminatorState, estimate: Array) -> Array:
        logits = self._logits(discriminator.params, estimate)
        return jax.nn.softplus(logits) if self.config.reward_form == "softplus" else logits


_QUICK: dict[str, Any] = {
    "image_size": 48,
    "encoder": "patch",
    "replay_agent_steps": 150_000,
    "final_learning_rate_scale": 0.2,
    "target_ema": 0.02,
    "pessimism": 0.3,
    "random_agent_steps": 4_000,
    "noise_start": 0.6,
    "pre_tanh_penalty": 0.003,
    "shift_pad": 0,
    "disc_hidden_dim": 128,
    "disc_learning_rate": 5e-4,
    "disc_every_updates": 2,
    "penalty_weight": 1.0,
    "reward_form": "logit",
    "reward_scale": 0.5,
}
_FAST_GAIT: dict[str, Any] = {"noise_end": 0.1, "final_learning_rate_scale": 0.05, "estimate_weight": 10.0}


class _Schedule(NamedTuple):
    action_repeat: int
    discount: float
    agent_steps: int


_SCHEDULES = {
    "cartpole_swingup": _Schedule(8, 0.96, 60_000),
    "cheetah_run": _Schedule(2, 0.99, 180_000),
    "hopper_hop": _Schedule(4, 0.97, 180_000),
    "hopper_stand": _Schedule(4, 0.97, 180_000),
    "walker_stand": _Schedule(2, 0.97, 60_000),
    "walker_run": _Schedule(2, 0.97, 180_000),
    "quadruped_run": _Schedule(4, 0.97, 120_000),
}
"""The tasks whose schedule is not the usual 120,000 agent steps at a discount of 0.97."""
_GAITS: dict[str, tuple[_Schedule, dict[str, Any]]] = {
    "finger_spin": (
        _Schedule(2, 0.97, 300_000),
        {"penalty_weight": 10.0, "n_step": 1, "noise_agent_steps": 40_000},
    ),
    "cheetah_run": (
        _Schedule(2, 0.98, 450_000),
        {"penalty_weight": 5.0, "n_step": 1, "target_ema": 0.05, "replay_agent_steps": 450_000},
    ),
    "walker_run": (_Schedule(2, 0.97, 450_000), {"penalty_weight": 5.0}),
    "quadruped_run": (_Schedule(4, 0.97, 300_000), {"penalty_weight": 5.0, "noise_start": 0.8}),
}
"""The schedule and the settings, over `_FAST_GAIT`, that `quick` gives the tasks with a fast gait."""


def _presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a preset's fields: the shared ones, under its own recipe and schedules."""
    if preset == "paper":
        return usual_presets(preset, task, chosen)
    name, settings = task.removeprefix("dmc:"), _QUICK
    if name in _GAITS and preset == "quick":
        schedule, own = _GAITS[name]
        settings = settings | _FAST_GAIT | own
    else:
        usual = _Schedule(repeat_settings(task).get("action_repeat", 2), 0.97, 120_000)
        schedule = _SCHEDULES.get(name, usual)
    repeat, discount, agent_steps = schedule
    schedules = {
        "action_repeat": repeat,
        "discount": discount,
        "total_frames": repeat * agent_steps,
        "eval_every_frames": repeat * agent_steps // 6,
        "log_every_frames": repeat * 4_000,
        "warmup_frames": repeat * _QUICK["random_agent_steps"],
        "noise_agent_steps": agent_steps * 3 // 5,
    }
    return PRESETS[preset] | schedules | settings


method: Method = Method(
    "a discriminator on states estimated from pixels; it reads the agent's own state to train",
    Grounded,
    needs=Needs(own_state=True, images=True),
    config=GroundedConfig,
    parts=(*ACTOR_CRITIC_PARTS, RewardConfig),
    presets=_presets,
    has_attention=True,
)
