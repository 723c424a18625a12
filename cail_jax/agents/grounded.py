"""Grounded imitation: adversarial imitation on states that are estimated from pixels.

The simulator knows the agent's own state, so the encoder can be taught to estimate it. The same estimate is
then made of the expert's video, which comes with none, and a discriminator compares the two.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.agents.adversarial import scaled
from cail_jax.agents.asymmetric import Asymmetric, AsymmetricState
from cail_jax.losses import discriminator_loss
from cail_jax.networks.heads import MLP
from cail_jax.optim import Adam
from cail_jax.types import Array, Batch, Clock, ExpertImages, LastLayer, Metrics, PyTree, Transition

_DISCRIMINATOR_METRICS = "disc_loss", "gradient_penalty", "expert_logit", "agent_logit"


class DiscriminatorState(NamedTuple):
    params: PyTree
    moments: PyTree
    metrics: Metrics
    """Those of its latest update, alike on every device."""


class GroundedState(NamedTuple):
    ddpg: AsymmetricState
    """Its `actor_moments` are the estimator's too."""
    estimator: PyTree
    """From the actor's trunk to the standardised state."""
    discriminator: DiscriminatorState


class Grounded:
    """Reads the expert's images alone, and never the task's reward or terminations."""

    metric_names: tuple[str, ...] = (*Asymmetric.metric_names, "estimate_error", *_DISCRIMINATOR_METRICS)

    def __init__(self, ddpg: Asymmetric) -> None:
        config = self.config = ddpg.config
        self.ddpg, self.devices = ddpg, ddpg.devices
        self._estimator = MLP((config.hidden_dim, ddpg.state_dim), tuned=True)
        self._discriminator = MLP((config.disc_hidden_dim, config.disc_hidden_dim, 1), tuned=True)
        self._adam = Adam(config.disc_learning_rate, config.final_learning_rate_scale, self.devices)

    def init(self, key: Array, observation: Array) -> GroundedState:
        keys = jax.random.split(key, 3)
        ddpg = self.ddpg.init(keys[0], observation)
        estimate, estimator = self._estimator.init_with_output(keys[1], jnp.zeros((1, self.config.trunk_dim)))
        ddpg = ddpg._replace(actor_moments=self.ddpg.adam.init((ddpg.encoder, ddpg.actor, estimator)))
        params = self._discriminator.init(keys[2], estimate)
        metrics = dict.fromkeys(_DISCRIMINATOR_METRICS, jnp.float32(0))
        return GroundedState(ddpg, estimator, DiscriminatorState(params, self._adam.init(params), metrics))

    def policy(self, state: GroundedState) -> PyTree:
        return self.ddpg.policy(state.ddpg)

    def act(self, policy: PyTree, observation: Array) -> Array:
        return self.ddpg.act(policy, observation)

    def explore(self, state: GroundedState, key: Array, observation: Array, clock: Clock) -> Array:
        return self.ddpg.explore(state.ddpg, key, observation, clock)

    def reward_to_store(self, state: GroundedState, prior: Array, transition: Transition) -> Array:
        return jnp.zeros(len(transition.action), jnp.float32)

    def update(
        self, state: GroundedState, key: Array, batch: Batch, expert: ExpertImages, clock: Clock
    ) -> tuple[GroundedState, Metrics]:
        """Updates the discriminator if that is due, then the critics, then all that reads pixels.

        One view of each stretch's last observation serves the discriminator, the reward and the target.
        """
        view_key, reward_key, critic_key, actor_key = jax.random.split(key, 4)
        hidden = self._hidden(state.ddpg.encoder, state.ddpg.actor, view_key, batch.next_observations[-1])
        estimate = self._estimate(state.estimator, hidden)
        discriminator = jax.lax.cond(
            clock.updates % self.config.disc_every_updates == 0,
            # Every second row is the same half of the global batch on any number of devices.
            lambda: self._update_discriminator(state, reward_key, expert, estimate[::2], clock),
            lambda: state.discriminator,
        )
        rewards = scaled(self._reward(discriminator, estimate), self.config, self.devices)
        batch = batch._replace(rewards=jnp.broadcast_to(rewards, batch.weights.shape))
        ddpg, batch = self.ddpg.standardise(state.ddpg, batch, clock)
        next_pre_tanh = self.ddpg.from_hidden(ddpg.actor, hidden)
        ddpg, critic_metrics = self.ddpg.learn_values(ddpg, critic_key, batch, next_pre_tanh, clock)
        state = GroundedState(ddpg, state.estimator, discriminator)
        state, actor_metrics = self._update_actor(state, actor_key, batch, clock)
        return state, critic_metrics | actor_metrics | discriminator.metrics

    def last_layer(self, state: GroundedState, seen: Array) -> LastLayer:
        def score(features: Array) -> Array:
            hidden = self.ddpg.hidden(state.ddpg.actor, features)
            return self._reward(state.discriminator, self._estimate(state.estimator, hidden))

        return self.ddpg.encoder.last_layer(state.ddpg.encoder, seen, score)

    @jax.named_scope("reward_model")
    def _update_discriminator(
        self, state: GroundedState, key: Array, expert: ExpertImages, ours: Array, clock: Clock
    ) -> DiscriminatorState:
        """Eq. 2 on estimates, and the squared slope at their mixtures. No gradient reaches the encoder."""
        draw_key, view_key, mix_key = jax.random.split(key, 3)
        drawn = self.devices.draw(jax.random.randint, draw_key, (len(ours),), 0, len(expert.stacks))
        hidden = self._hidden(
            state.ddpg.encoder, state.ddpg.actor, view_key, expert.images[expert.stacks[drawn]]
        )
        theirs = self._estimate(state.estimator, hidden)
        mixtures = ours + self.devices.draw(jax.random.uniform, mix_key, (len(ours), 1)) * (theirs - ours)

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            experts, agents = jnp.split(self._logits(params, jnp.concatenate([theirs, ours])), 2)
            slopes = jax.grad(lambda x: self._logits(params, x).sum())(mixtures)
            classification, penalty = discriminator_loss(experts, agents), jnp.sum(slopes**2, axis=1).mean()
            terms = classification, penalty, experts.mean(), agents.mean()
            metrics = dict(zip(_DISCRIMINATOR_METRICS, terms, strict=True))
            return classification + self.config.penalty_weight * penalty, metrics

        params, moments, metrics = self._adam.step(loss, *state.discriminator[:2], clock.progress)
        return DiscriminatorState(params, moments, self.devices.mean(metrics))

    @jax.named_scope("actor")
    def _update_actor(
        self, state: GroundedState, key: Array, batch: Batch, clock: Clock
    ) -> tuple[GroundedState, Metrics]:
        """The actor's loss and the estimate's squared error both train the encoder and the trunk."""
        (view_key, noise_key), ddpg, states = jax.random.split(key), state.ddpg, batch.states[0]

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            encoder, actor, estimator = params
            hidden = self._hidden(encoder, actor, view_key, batch.observation)
            error = jnp.mean((self._estimate(estimator, hidden) - states) ** 2)
            pre_tanh = self.ddpg.from_hidden(actor, hidden)
            value, metrics = self.ddpg.actor_loss(ddpg.critics, noise_key, states, pre_tanh, clock)
            return value + self.config.estimate_weight * error, metrics | {"estimate_error": error}

        (encoder, actor, estimator), moments, metrics = self.ddpg.adam.step(
            loss, (ddpg.encoder, ddpg.actor, state.estimator), ddpg.actor_moments, clock.progress
        )
        ddpg = ddpg._replace(encoder=encoder, actor=actor, actor_moments=moments)
        return state._replace(ddpg=ddpg, estimator=estimator), metrics

    def _hidden(self, encoder: PyTree, actor: PyTree, key: Array, observation: Array) -> Array:
        return self.ddpg.hidden(actor, self.ddpg.encode_view(encoder, key, observation))

    def _estimate(self, estimator: PyTree, hidden: Array) -> Array:
        return jnp.asarray(self._estimator.apply(estimator, hidden))

    def _logits(self, params: PyTree, estimate: Array) -> Array:
        return jnp.asarray(self._discriminator.apply(params, estimate))[:, 0]

    def _reward(self, discriminator: DiscriminatorState, estimate: Array) -> Array:
        logits = self._logits(discriminator.params, estimate)
        return jax.nn.softplus(logits) if self.config.reward_form == "softplus" else logits
