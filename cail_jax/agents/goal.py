"""Goal-conditioned control: critics that say which states will follow, and an actor that steers by them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from cail_jax import losses
from cail_jax.augment import random_shift
from cail_jax.networks.encoder import make_encoder
from cail_jax.networks.goal import GoalActor, Representations
from cail_jax.optim import Adam
from cail_jax.parallel import Devices
from cail_jax.types import Aimed, Array, Batch, Clock, Metrics, PyTree, Transition


class Objective(NamedTuple):
    """All that tells one goal-conditioned method from another."""

    critic_loss: Callable[..., Array]
    """Shaped like `td_info_nce` if it bootstraps, and otherwise like `mc_info_nce`."""
    actor_loss: Callable[[Array], Array]
    bootstraps: bool


def _own_goals_logit(logits: Array) -> Array:
    """A classifier's logits have no free constant to cancel."""
    return losses.actor_loss(jnp.diagonal(logits, axis1=1, axis2=2))


TD_INFO_NCE = Objective(losses.td_info_nce, losses.goal_actor_loss, True)
MC_INFO_NCE = Objective(
    functools.partial(losses.mc_info_nce, logsumexp_weight=0.01), losses.goal_actor_loss, False
)
CONTRASTIVE_RL = Objective(losses.binary_nce, _own_goals_logit, False)
C_LEARNING = Objective(losses.c_learning, _own_goals_logit, True)


class GoalState(NamedTuple):
    encoders: Aimed
    """One for observations and one for goals."""
    actor: PyTree
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree
    critic_moments: PyTree


class GoalAgent:
    """Reads neither rewards nor the goals that it was given while playing: replay's states are its goals.

    Logits are those of the global batch, so no number of devices changes them.
    """

    metric_names: tuple[str, ...] = ("critic_loss", "actor_loss", "cloning_loss")

    def __init__(self, objective: Objective, config: ConfigDict, action_dim: int, devices: Devices) -> None:
        self.objective, self.config, self.devices = objective, config, devices
        self.encoder, hidden = make_encoder(config), (config.hidden_dim,) * config.goal_hidden_layers
        trunk_dim = config.trunk_dim if config.observation == "pixels" else None
        self.actor = GoalActor(trunk_dim, hidden, action_dim)
        self.critics = Representations(
            trunk_dim, hidden, config.representation_dim, config.unit_representations
        )
        self._critic_adam, self._actor_adam = (
            Adam(rate, config.final_learning_rate_scale, devices)
            for rate in (config.learning_rate, config.goal_actor_learning_rate)
        )
        self._sigma = optax.linear_schedule(config.noise_start, config.noise_end, config.noise_agent_steps)

    def init(self, key: Array, seen: Aimed) -> GoalState:
        keys = jax.random.split(key, 4)
        encoders = Aimed(*map(self.encoder.init, keys, map(self.encoder.inputs, seen)))
        features, goal = map(self.encoder.features, encoders, seen)
        (action, _), actor = self.actor.init_with_output(keys[2], features, goal)
        critics = self.critics.init(keys[3], features, action, self._commanded(goal), goal)
        moments = self._actor_adam.init(actor), self._critic_adam.init((encoders, critics))
        return GoalState(encoders, actor, critics, critics, *moments)

    def policy(self, state: GoalState) -> PyTree:
        return {"encoders": state.encoders, "actor": state.actor}

    def act(self, policy: PyTree, seen: Aimed) -> Array:
        features = map(self.encoder.features, policy["encoders"], seen)
        return jnp.tanh(self.actor.apply(policy["actor"], *features)[0])

    def explore(self, state: GoalState, key: Array, seen: Aimed, clock: Clock) -> Array:
        keys = jax.random.split(key, 3)
        action, _ = self._sample(state.actor, keys[0], *map(self.encoder.features, state.encoders, seen))
        noise = self._sigma(clock.agent_steps) * self.devices.draw(jax.random.normal, keys[1], action.shape)
        uniform = 2 * self.devices.draw(jax.random.uniform, keys[2], action.shape) - 1
        is_random = clock.agent_steps < self.config.random_agent_steps
        return jnp.where(is_random, uniform, jnp.clip(action + noise, -1, 1))

    def reward_to_store(self, state: GoalState, prior: Array, transition: Transition) -> Array:
        return jnp.zeros_like(transition.reward)

    def update(
        self, state: GoalState, key: Array, batch: Batch, expert: object, clock: Clock
    ) -> tuple[GoalState, Metrics]:
        """Updates the critics and the encoders, then the actor, then the target critics."""
        assert batch.goals is not None
        (critic_key, actor_key), seen = jax.random.split(key), (batch.observation, batch.goals.random)
        encoders = (
            self.encoder.track(params, images, clock.updates, self.devices)
            for params, images in zip(state.encoders, seen, strict=True)
        )
        state = state._replace(encoders=Aimed(*encoders))
        state, features, critic_metrics = self.update_critics(state, critic_key, batch, clock)
        state, actor_metrics = self.update_actor(state, actor_key, features, batch.action, clock)
        target = optax.incremental_update(state.critics, state.target_critics, self.config.target_ema)
        return state._replace(target_critics=target), critic_metrics | actor_metrics

    @jax.named_scope("critics")
    def update_critics(
        self, state: GoalState, key: Array, batch: Batch, clock: Clock
    ) -> tuple[GoalState, Aimed, Metrics]:
        """Also returns the features of the observations and of the actor's goals."""
        assert batch.goals is not None
        config, objective, goals, keys = self.config, self.objective, batch.goals, jax.random.split(key, 7)

        def loss(params: PyTree) -> tuple[Array, tuple[Aimed, Metrics]]:
            encoders, critics = params
            features = self._view(encoders.observation, keys[0], batch.observation)
            following, future, random = (
                self._view(encoders.goal, key, images) for key, images in zip(keys[1:], goals, strict=False)
            )
            if objective.bootstraps:
                after = self._view(encoders.observation, keys[4], batch.next_observations[0])
                action, _ = self._sample(state.actor, keys[5], after, random)
                (target,) = self._logits(state.target_critics, after, action, random, random)
                logits = self._logits(critics, features, batch.action, random, following, random)
                rest = {"target_logits": target.min(axis=0), "discount": config.discount}
            else:
                logits, rest = self._logits(critics, features, batch.action, random, future), {}
            value = jax.vmap(functools.partial(objective.critic_loss, **rest))(*logits).mean()
            is_future = self.devices.draw(jax.random.uniform, keys[6], (len(random), 1))
            share = config.future_goal_share
            aim = jnp.where(is_future < share, future, random) if share else random
            return value, (Aimed(features, aim), {"critic_loss": value})

        (encoders, critics), moments, (features, metrics) = self._critic_adam.step(
            loss, (state.encoders, state.critics), state.critic_moments, clock.progress
        )
        return state._replace(encoders=encoders, critics=critics, critic_moments=moments), features, metrics

    @jax.named_scope("actor")
    def update_actor(
        self, state: GoalState, key: Array, aimed: Aimed, taken: Array, clock: Clock
    ) -> tuple[GoalState, Metrics]:
        (features, goal), config = aimed, self.config
        weight = config.cloning_weight if config.demos else 0

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            action, mean = self._sample(params, key, features, goal)
            value = self.objective.actor_loss(*self._logits(state.critics, features, action, goal, goal))
            cloning = jnp.mean((action - taken) ** 2)
            total = (1 - weight) * value + weight * cloning + config.pre_tanh_penalty * jnp.mean(mean**2)
            return total, {"actor_loss": value, "cloning_loss": cloning}

        actor, moments, metrics = self._actor_adam.step(
            loss, state.actor, state.actor_moments, clock.progress
        )
        return state._replace(actor=actor, actor_moments=moments), metrics

    def _view(self, params: PyTree, key: Array, images: Array) -> Array:
        return self.encoder.features(params, random_shift(key, images, self.config.shift_pad, self.devices))

    def _sample(self, actor: PyTree, key: Array, features: Array, goal: Array) -> tuple[Array, Array]:
        """An action, and the Gaussian's mean."""
        mean, deviation = map(jnp.asarray, self.actor.apply(actor, features, goal))
        return jnp.tanh(mean + deviation * self.devices.draw(jax.random.normal, key, mean.shape)), mean

    def _commanded(self, goal: Array) -> Array | None:
        """Monte Carlo futures are those of whatever gathered the data, which no goal changes."""
        return goal if self.objective.bootstraps else None

    def _logits(
        self, critics: PyTree, features: Array, action: Array, goal: Array, *futures: Array
    ) -> list[Array]:
        """(2, B, B) for each batch of futures."""
        gather = jax.vmap(self.devices.gather)
        phi, psi = self.critics.apply(critics, features, action, self._commanded(goal), jnp.vstack(futures))
        phi = gather(phi) / self.config.temperature
        return [
            jnp.matmul(phi, gather(part).mT, precision="highest")
            for part in jnp.split(jnp.asarray(psi), len(futures), axis=1)
        ]
