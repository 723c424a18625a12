"""Goal-conditioned control: critics that say which states will follow, and an actor that steers by them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cail_jax import losses
from cail_jax.agents.agent import Agent
from cail_jax.agents.exploration import Exploration
from cail_jax.augment import augment
from cail_jax.config.fields import non_negative, positive
from cail_jax.envs.spec import EnvSpec
from cail_jax.networks.encoder import Encoder
from cail_jax.networks.goal import GoalActor, Representations
from cail_jax.networks.states import StateEncoder
from cail_jax.optim import Optimiser
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, GoalObservation, Metrics, PyTree

_MOST_WEIGHT = 20.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalConfig:
    goal_hidden_layers: int = positive(4, most=100)
    representation_dim: int = positive(16)
    unit_representations: bool = True
    goal_actor_learning_rate: float = positive(5e-5)
    future_goal_share: float = non_negative(0.0, most=1)
    cloning_weight: float = non_negative(0.2, most=1)
    advantage_scale: float = non_negative(0.0)
    demos: str
    discount: float
    trunk_dim: int
    hidden_dim: int
    temperature: float
    target_ema: float
    pre_tanh_penalty: float
    shift_pad: int


class Objective(NamedTuple):
    """All that tells one goal-conditioned method from another."""

    critic_loss: Callable[..., Array]
    """It takes the arguments of `td_info_nce` if it bootstraps, and otherwise those of `mc_info_nce`."""
    actor_loss: Callable[[Array], Array]
    bootstraps: bool


def own_goals_logit(logits: Array) -> Array:
    """The actor's loss for critics that classify, whose logits have no free constant to cancel."""
    return losses.actor_loss(jnp.diagonal(logits, axis1=1, axis2=2))


class GoalState(NamedTuple):
    encoders: GoalObservation
    """There is one encoder for observations and one for goals."""
    actor: PyTree
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree
    critic_moments: PyTree


class GoalAgent(Agent):
    """Reads neither rewards nor the goals that it was given while playing: replay's states are its goals.

    Logits are those of the global batch, so no number of devices changes them.
    """

    metric_names = ("critic_loss", "actor_loss", "cloning_loss")

    def __init__(
        self,
        objective: Objective,
        config: GoalConfig,
        spec: EnvSpec,
        encoder: Encoder,
        exploration: Exploration,
        optimisers: tuple[Optimiser, Optimiser],
        devices: Devices,
    ) -> None:
        """`optimisers` are the critics' and the actor's."""
        self.objective, self.config, self.spec, self.devices = objective, config, spec, devices
        self.encoder, self._exploration = encoder, exploration
        self._critic_optimiser, self._actor_optimiser = optimisers
        self.reads_futures = bool(config.future_goal_share) or not objective.bootstraps
        hidden = (config.hidden_dim,) * config.goal_hidden_layers
        trunk_dim = None if isinstance(encoder, StateEncoder) else config.trunk_dim
        self.actor = GoalActor(trunk_dim, hidden, spec.action_dim)
        self.critics = Representations(
            trunk_dim, hidden, config.representation_dim, config.unit_representations
        )

    def init(self, key: Array) -> GoalState:
        seen = self.spec.blank()
        keys = jax.random.split(key, 4)
        encoders = GoalObservation(*map(self.encoder.init_params, keys, seen))
        features, goal = map(self.encoder.features, encoders, seen)
        (action, _), actor = self.actor.init_with_output(keys[2], features, goal)
        critics = self.critics.init(keys[3], features, action, self._commanded(goal), goal)
        moments = self._actor_optimiser.init(actor), self._critic_optimiser.init((encoders, critics))
        return GoalState(encoders, actor, critics, critics, *moments)

    def policy(self, state: GoalState) -> PyTree:
        return {"encoders": state.encoders, "actor": state.actor}

    def act(self, policy: PyTree, seen: GoalObservation) -> Array:
        features = map(self.encoder.features, policy["encoders"], seen)
        return jnp.tanh(self.actor.apply(policy["actor"], *features)[0])

    def explore(self, state: GoalState, key: Array, seen: GoalObservation, clock: Clock) -> Array:
        keys = jax.random.split(key, 3)
        action, _ = self._sample(state.actor, keys[0], *map(self.encoder.features, state.encoders, seen))
        noisy = jnp.clip(action + self._exploration.noise(keys[1], action, clock), -1, 1)
        return self._exploration.or_uniform(keys[2], noisy, clock)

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
        state = state._replace(encoders=GoalObservation(*encoders))
        state, features, critic_metrics = self.update_critics(state, critic_key, batch, clock)
        state, actor_metrics = self.update_actor(state, actor_key, features, batch.action, clock)
        target = optax.incremental_update(state.critics, state.target_critics, self.config.target_ema)
        return state._replace(target_critics=target), critic_metrics | actor_metrics

    @jax.named_scope("critics")
    def update_critics(
        self, state: GoalState, key: Array, batch: Batch, clock: Clock
    ) -> tuple[GoalState, GoalObservation, Metrics]:
        """Also returns the features of the observations and of the actor's goals."""
        assert batch.goals is not None
        config, objective, goals, keys = self.config, self.objective, batch.goals, jax.random.split(key, 7)

        def loss(params: PyTree) -> tuple[Array, tuple[GoalObservation, Metrics]]:
            encoders, critics = params
            features = self._view(encoders.observation, keys[0], batch.observation)
            following, future, random = (
                self._view(encoders.goal, key, images) for key, images in zip(keys[1:], goals, strict=False)
            )
            if objective.bootstraps:
                after = self._view(encoders.observation, keys[4], batch.steps[0].next_observation)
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
            return value, (GoalObservation(features, aim), {"critic_loss": value})

        (encoders, critics), moments, (features, metrics) = self._critic_optimiser.step(
            loss, (state.encoders, state.critics), state.critic_moments, clock.progress
        )
        return state._replace(encoders=encoders, critics=critics, critic_moments=moments), features, metrics

    @jax.named_scope("actor")
    def update_actor(
        self, state: GoalState, key: Array, seen: GoalObservation, taken: Array, clock: Clock
    ) -> tuple[GoalState, Metrics]:
        (features, goal), config = seen, self.config
        weight = config.cloning_weight if config.demos else 0

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            action, mean = self._sample(params, key, features, goal)
            (logits,) = self._logits(state.critics, features, action, goal, goal)
            value, cloning = self.objective.actor_loss(logits), jnp.mean((action - taken) ** 2)
            if config.advantage_scale and config.demos:
                (stored,) = self._logits(state.critics, features, taken, goal, goal)
                weights = self._advantage_weights(stored, logits)
                total = jnp.mean(weights * jnp.sum(self.devices.gather((action - taken) ** 2), axis=1))
            else:
                total = (1 - weight) * value + weight * cloning
            return total + config.pre_tanh_penalty * jnp.mean(mean**2), {
                "actor_loss": value,
                "cloning_loss": cloning,
            }

        actor, moments, metrics = self._actor_optimiser.step(
            loss, state.actor, state.actor_moments, clock.progress
        )
        return state._replace(actor=actor, actor_moments=moments), metrics

    def _advantage_weights(self, stored: Array, own: Array) -> Array:
        """Weighs each stored action by how much likelier it makes the goal than the actor's own does."""
        gains = jnp.diagonal(jax.nn.log_softmax(stored) - jax.nn.log_softmax(own), axis1=1, axis2=2).mean(
            axis=0
        )
        return jax.lax.stop_gradient(jnp.minimum(jnp.exp(self.config.advantage_scale * gains), _MOST_WEIGHT))

    def _view(self, params: PyTree, key: Array, images: Array) -> Array:
        return self.encoder.features(
            params, augment(key, images, "shift", self.config.shift_pad, self.devices)
        )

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
        """Returns logits of (2, B, B) for each batch of futures."""
        gather = jax.vmap(self.devices.gather)
        phi, psi = self.critics.apply(critics, features, action, self._commanded(goal), jnp.vstack(futures))
        phi = gather(phi) / self.config.temperature
        return [
            jnp.matmul(phi, gather(part).mT, precision="highest")
            for part in jnp.split(jnp.asarray(psi), len(futures), axis=1)
        ]
