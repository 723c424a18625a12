"""Adversarial imitation: DDPG on the reward of a model that learns beside it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.agents.ddpg import DDPG, DDPGState
from cail_jax.parallel import Devices
from cail_jax.types import (
    Array,
    Batch,
    Clock,
    ExpertImages,
    LastLayer,
    Metrics,
    OwnConvolutions,
    PyTree,
    RewardModel,
    Sight,
    Transition,
)


class AdversarialState(NamedTuple):
    ddpg: DDPGState
    reward_model: PyTree
    reward_metrics: Metrics
    """Those of the reward model's latest update, alike on every device."""


def scaled(rewards: Array, config: ConfigDict, devices: Devices) -> Array:
    """A batch's learned rewards, as the critics get them."""
    if config.reward_standardize:
        rewards = rewards - devices.mean(rewards.mean())
        rewards = rewards * jax.lax.rsqrt(devices.mean(jnp.mean(rewards**2)) + 1e-8)
    return config.reward_scale * rewards


class Adversarial:
    """Never reads the task's reward, nor its terminations, which would teach survival by themselves."""

    def __init__(self, ddpg: DDPG, reward_model: RewardModel, sight: Sight) -> None:
        self.ddpg, self.reward_model, self._sight = ddpg, reward_model, sight
        self.config, self.devices = ddpg.config, ddpg.devices
        self.metric_names = ddpg.metric_names + reward_model.metric_names

    def init(self, key: Array, observation: Array) -> AdversarialState:
        ddpg_key, reward_key = jax.random.split(key)
        ddpg = self.ddpg.init(ddpg_key, observation)
        metrics = {name: jnp.zeros((), jnp.float32) for name in self.reward_model.metric_names}
        seen = self._seen(observation, observation)
        return AdversarialState(
            ddpg, self.reward_model.init(reward_key, self.ddpg.shared(ddpg), seen), metrics
        )

    def policy(self, state: AdversarialState) -> PyTree:
        return self.ddpg.policy(state.ddpg)

    def act(self, policy: PyTree, observation: Array) -> Array:
        return self.ddpg.act(policy, observation)

    def explore(self, state: AdversarialState, key: Array, observation: Array, clock: Clock) -> Array:
        return self.ddpg.explore(state.ddpg, key, observation, clock)

    def reward_to_store(self, state: AdversarialState, prior: Array, transition: Transition) -> Array:
        if self.config.reward_timing == "collect":
            return self._score(state, prior, transition.next_observation)
        return jnp.zeros(len(transition.action), jnp.float32)

    def update(
        self, state: AdversarialState, key: Array, batch: Batch, expert: ExpertImages | None, clock: Clock
    ) -> tuple[AdversarialState, Metrics]:
        assert expert is not None
        reward_key, view_key, ddpg_key = jax.random.split(key, 3)

        def update_reward_model() -> AdversarialState:
            return self.update_reward_model(state, reward_key, batch, expert, clock)

        if self.config.disc_every_updates == 1:
            state = update_reward_model()
        else:
            is_due = clock.updates % self.config.disc_every_updates == 0
            state = jax.lax.cond(is_due, update_reward_model, lambda: state)
        next_features = self.ddpg.encode_view(state.ddpg.encoder, view_key, batch.next_observations[-1])
        batch = batch._replace(rewards=self.rewards(state, batch, next_features))
        ddpg, metrics = self.ddpg.learn(state.ddpg, ddpg_key, batch, next_features, clock)
        return state._replace(ddpg=ddpg), metrics | state.reward_metrics

    @jax.named_scope("reward_model")
    def update_reward_model(
        self, state: AdversarialState, key: Array, batch: Batch, expert: ExpertImages, clock: Clock
    ) -> AdversarialState:
        """One step on half of the batch and as many expert observations."""
        draw_key, key = jax.random.split(key)
        is_pair = self._sight == "pairs"
        agent = self._seen(batch.observation, batch.next_observations[0]) if is_pair else batch.observation
        # Every second row is the same half of the global batch on any number of devices.
        agent = agent[::2]
        drawn = self.devices.draw(jax.random.randint, draw_key, (len(agent),), 0, len(expert.stacks))
        reward_model, encoder, metrics = self.reward_model.update(
            state.reward_model,
            self.ddpg.shared(state.ddpg),
            key,
            expert.images[expert.stacks[drawn]],
            agent,
            clock,
        )
        return AdversarialState(
            state.ddpg._replace(encoder=encoder), reward_model, self.devices.mean(metrics)
        )

    @jax.named_scope("rewards")
    def rewards(self, state: AdversarialState, batch: Batch, next_features: Array) -> Array:
        """The reward of each step of the batch, (n, B). `next_features` encode a view of each last step."""
        config, rewards = self.config, batch.rewards
        if config.reward_timing == "sample":
            *earlier, last = zip(batch.prior_observations, batch.next_observations, strict=True)
            shares_view = config.reward_shares_view and config.disc_augmentation == "shift"
            final = self._score(state, *last, next_features if shares_view else None)
            score_each = config.reward_steps == "all"
            rewards = jnp.stack(
                [*(self._score(state, *step) if score_each else final for step in earlier), final]
            )
        return scaled(rewards, config, self.devices)

    def last_layer(self, state: AdversarialState, seen: Array) -> LastLayer:
        if isinstance(self.reward_model, OwnConvolutions):
            return self.reward_model.last_layer(state.reward_model, seen)
        shared, following = self.ddpg.shared(state.ddpg), seen[:, -self.config.frame_stack :]

        def score(features: Array) -> Array:
            return self.reward_model.reward(state.reward_model, shared, seen, features)

        return self.ddpg.encoder.last_layer(shared.encoder, following, score)

    def _seen(self, prior: Array, following: Array) -> Array:
        return jnp.concatenate([prior, following], axis=1) if self._sight == "pairs" else following

    def _score(
        self, state: AdversarialState, prior: Array, following: Array, features: Array | None = None
    ) -> Array:
        shared = self.ddpg.shared(state.ddpg)
        if features is None:
            features = self.ddpg.encoder.features(shared.encoder, following)
        return self.reward_model.reward(state.reward_model, shared, self._seen(prior, following), features)
