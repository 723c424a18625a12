"""DDPG in the style of DrQ-v2: twin critics, n-step targets, random shifts and scheduled noise."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from cail_jax.augment import random_shift
from cail_jax.losses import actor_loss, td_loss
from cail_jax.networks.encoder import make_encoder
from cail_jax.networks.heads import Actor, Critics
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, ExpertImages, Metrics, PyTree, Shared, Transition


class DDPGState(NamedTuple):
    encoder: PyTree
    actor: PyTree
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree
    critic_moments: PyTree


class DDPG:
    """Learns from the rewards in replay, which for this agent alone are the task's own."""

    metric_names: tuple[str, ...] = ("critic_loss", "actor_loss", "q", "batch_reward")

    def __init__(self, config: ConfigDict, action_dim: int, devices: Devices) -> None:
        self.config, self.devices = config, devices
        self.encoder = make_encoder(config)
        self.actor = Actor(config.trunk_dim, config.hidden_dim, action_dim)
        self.critics: nn.Module = Critics(config.trunk_dim, config.hidden_dim)
        self.adam = Adam(config.learning_rate, config.final_learning_rate_scale, devices)
        self._sigma = optax.linear_schedule(config.noise_start, config.noise_end, config.noise_agent_steps)

    def init(self, key: Array, observation: Array) -> DDPGState:
        keys = jax.random.split(key, 3)
        features, encoder = self.encoder.init_with_output(keys[0], self.encoder.inputs(observation))
        action, actor = self.actor.init_with_output(keys[1], features)
        critics = self.critics.init(keys[2], features, action)
        moments = self.adam.init(actor), self.adam.init((encoder, critics))
        return DDPGState(encoder, actor, critics, critics, *moments)

    def policy(self, state: PyTree) -> PyTree:
        return {"encoder": state.encoder, "actor": state.actor}

    def shared(self, state: DDPGState) -> Shared:
        return Shared(state.encoder, {"params": state.critics["params"]["Trunk_0"]})

    def act(self, policy: PyTree, observation: Array) -> Array:
        features = self.encoder.features(policy["encoder"], observation)
        return jnp.tanh(self._pre_tanh(policy["actor"], features))

    def explore(self, state: PyTree, key: Array, observation: Array, clock: Clock) -> Array:
        noise_key, uniform_key = jax.random.split(key)
        mean = self.act(self.policy(state), observation)
        uniform = 2 * self.devices.draw(jax.random.uniform, uniform_key, mean.shape) - 1
        noisy = self._add_noise(noise_key, mean, clock, limit=jnp.inf)
        return jnp.where(clock.agent_steps < self.config.random_agent_steps, uniform, noisy)

    def reward_to_store(self, state: DDPGState, prior: Array, transition: Transition) -> Array:
        return transition.reward

    def update(
        self, state: DDPGState, key: Array, batch: Batch, expert: ExpertImages | None, clock: Clock
    ) -> tuple[DDPGState, Metrics]:
        view_key, key = jax.random.split(key)
        state = state._replace(
            encoder=self.encoder.track(state.encoder, batch.observation, clock.updates, self.devices)
        )
        batch = batch._replace(discount=batch.discount * ~batch.terminated)
        next_features = self.encode_view(state.encoder, view_key, batch.next_observations[-1])
        return self.learn(state, key, batch, next_features, clock)

    def encode_view(self, encoder_params: PyTree, key: Array, observation: Array) -> Array:
        view = random_shift(key, observation, self.config.shift_pad, self.devices)
        return self.encoder.features(encoder_params, view)

    def learn(
        self, state: DDPGState, key: Array, batch: Batch, next_features: Array, clock: Clock
    ) -> tuple[DDPGState, Metrics]:
        """Updates the critics and the encoder, then the actor, then the target critics."""
        critic_key, actor_key = jax.random.split(key)
        state, features, critic_metrics = self.update_critics(state, critic_key, batch, next_features, clock)
        state, actor_metrics = self.update_actor(state, actor_key, features, clock)
        target = optax.incremental_update(state.critics, state.target_critics, self.config.target_ema)
        return state._replace(target_critics=target), critic_metrics | actor_metrics

    @jax.named_scope("critics")
    def update_critics(
        self, state: DDPGState, key: Array, batch: Batch, next_features: Array, clock: Clock
    ) -> tuple[DDPGState, Array, Metrics]:
        """Eq. 9. Also returns the observations' features, for the actor."""
        view_key, noise_key = jax.random.split(key)
        next_pre_tanh = self._pre_tanh(state.actor, next_features)
        next_q = self.noisy_value(state.target_critics, noise_key, next_features, next_pre_tanh, clock)
        reward = jnp.sum(batch.weights * batch.rewards, axis=0)

        def loss(params: PyTree) -> tuple[Array, tuple[Array, Metrics]]:
            features = self.encode_view(params[0], view_key, batch.observation)
            q = self._q(params[1], features, batch.action)
            value = td_loss(q, reward, batch.discount, next_q)
            return value, (features, {"critic_loss": value, "q": q.mean(), "batch_reward": reward.mean()})

        (encoder, critics), moments, (features, metrics) = self.adam.step(
            loss, (state.encoder, state.critics), state.critic_moments, clock.progress
        )
        return state._replace(encoder=encoder, critics=critics, critic_moments=moments), features, metrics

    @jax.named_scope("actor")
    def update_actor(
        self, state: DDPGState, key: Array, features: Array, clock: Clock
    ) -> tuple[DDPGState, Metrics]:
        def loss(params: PyTree) -> tuple[Array, Metrics]:
            return self.actor_loss(state.critics, key, features, self._pre_tanh(params, features), clock)

        actor, moments, metrics = self.adam.step(loss, state.actor, state.actor_moments, clock.progress)
        return state._replace(actor=actor, actor_moments=moments), metrics

    def actor_loss(
        self, critics: PyTree, key: Array, inputs: Array, pre_tanh: Array, clock: Clock
    ) -> tuple[Array, Metrics]:
        """Eq. 10 with its penalty. `inputs` are what the critics read beside the action."""
        q = self.noisy_value(critics, key, inputs, pre_tanh, clock)
        # A minimum's gradient finds it again by equality, and is NaN if XLA rounds a blend in two ways.
        value = actor_loss(q) if self.config.pessimism == 1 else -jnp.where(q[0] <= q[1], q[0], q[1]).mean()
        return value + self.config.pre_tanh_penalty * jnp.mean(pre_tanh**2), {"actor_loss": value}

    def noisy_value(self, critics: PyTree, key: Array, inputs: Array, pre_tanh: Array, clock: Clock) -> Array:
        action = self._add_noise(key, jnp.tanh(pre_tanh), clock, self.config.noise_clip)
        return self._value(critics, inputs, action)

    def _add_noise(self, key: Array, mean: Array, clock: Clock, limit: float) -> Array:
        """Adds Gaussian noise of at most `limit`, and clamps to [-1, 1] with a straight-through gradient."""
        noise = self._sigma(clock.agent_steps) * self.devices.draw(jax.random.normal, key, mean.shape)
        clamped = jnp.clip(mean + jnp.clip(noise, -limit, limit), -1, 1)
        return jax.lax.stop_gradient(clamped) + (mean - jax.lax.stop_gradient(mean))

    def _pre_tanh(self, params: PyTree, features: Array) -> Array:
        return jnp.asarray(self.actor.apply(params, features))

    def _q(self, params: PyTree, features: Array, action: Array) -> Array:
        return jnp.asarray(self.critics.apply(params, features, action))

    def _value(self, params: PyTree, features: Array, action: Array) -> Array:
        """The critics drawn toward their mean, so that their minimum is as pessimistic as configured."""
        q = self._q(params, features, action)
        return q + (1 - self.config.pessimism) * (q.mean(axis=0) - q)
