"""DDPG in the style of DrQ-v2: twin critics, n-step targets, random shifts and scheduled noise."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from cail_jax.agents.agent import Agent
from cail_jax.agents.exploration import Exploration
from cail_jax.augment import augment
from cail_jax.config.fields import choice, non_negative, only, positive
from cail_jax.envs.spec import EnvSpec
from cail_jax.losses import actor_loss, td_loss
from cail_jax.networks.encoder import Encoder, tracking_rate
from cail_jax.networks.heads import Actor, Critics, SplitActor, StateCritics
from cail_jax.optim import Optimiser
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, Metrics, PyTree

_LEAST_DEVIATION = 0.05
"""This is added to each state entry's deviation, so that one which hardly moves is not blown up."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig:
    """The fields of the actor-critic."""

    critic_input: str = only(choice("observation", "state"), needs="has_critics")
    """What the critics read: the encoded `observation`, or the simulator's `state`."""
    target_ema: float = positive(0.01, most=1)
    """The rate at which the target critics follow the critics."""
    pessimism: float = non_negative(1.0, most=1)
    """Targets and the actor take the twin critics' minimum at 1, and their mean at 0."""
    noise_clip: float = non_negative(0.3)
    """The limit of the action noise inside updates."""
    pre_tanh_penalty: float = non_negative(0.001)
    """The weight of the actor's squared output before its tanh. Without it the tanh can saturate, which
    leaves the actor with one action and no gradient.
    """
    trunk_dim: int
    hidden_dim: int
    compute_dtype: str
    shift_pad: int


class ActorCriticState(NamedTuple):
    """The weights of each network, and the states of the actor's and the critics' optimisers."""

    encoder: PyTree
    actor: PyTree
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree = None
    critic_moments: PyTree = None
    state_moments: Any = None
    """The running mean and variance of the simulator's state, (2, S), if the critics read it."""
    extra: PyTree = None
    """Weights that an `actor_penalty` reads, and that the actor's optimiser then trains."""


class UpdateKeys(NamedTuple):
    """The random keys of one update: for the shift, the target's action and the actor's."""

    view: Array
    target_noise: Array
    actor_noise: Array


class ActorPass(NamedTuple):
    """What an `actor_penalty` sees of the actor's loss. Gradients flow through all but `critic_inputs`."""

    state: ActorCriticState
    hidden: Array
    """The output of the actor's trunk."""
    critic_inputs: Array
    """What the critics read beside the action: features, or the standardised state."""
    value: Array
    """The smaller critic's value of each noisy action, (B,). The actor's own loss is minus its mean."""


ActorPenalty = Callable[[ActorPass], tuple[Array, Metrics]]


class ActorCritic:
    """DDPG with twin critics, which learns from the rewards that its caller gives it.

    The critics' loss trains the encoder. If they read the simulator's state instead, the actor's loss does.
    Equation numbers are those of the CAIL paper.
    """

    metric_names: tuple[str, ...] = ("critic_loss", "actor_loss", "q", "batch_reward")

    def __init__(
        self,
        config: ActorCriticConfig,
        spec: EnvSpec,
        encoder: Encoder,
        exploration: Exploration,
        optimiser: Optimiser,
        devices: Devices,
    ) -> None:
        self.config, self.spec, self.encoder, self.devices = config, spec, encoder, devices
        self._exploration, self._optimiser = exploration, optimiser
        self._reads_state = config.critic_input == "state"
        self.actor = (SplitActor if self._reads_state else Actor)(
            config.trunk_dim, config.hidden_dim, spec.action_dim
        )
        if self._reads_state:
            self.critics: nn.Module = StateCritics(config.hidden_dim, config.compute_dtype)
            self._trained = {"critic_moments": ["critics"], "actor_moments": ["encoder", "actor", "extra"]}
        else:
            self.critics = Critics(config.trunk_dim, config.hidden_dim)
            self._trained = {"critic_moments": ["encoder", "critics"], "actor_moments": ["actor", "extra"]}

    def init(self, key: Array, extra: PyTree = None) -> ActorCriticState:
        """Returns the first state. The actor's optimiser also trains any `extra` weights."""
        keys = iter(jax.random.split(key, 4))
        features, encoder = self.encoder.init_with_output(next(keys), self.encoder.inputs(self.spec.blank()))
        actor, state_moments = self.actor.init(keys, features), None
        if self._reads_state:
            features, state_moments = jnp.zeros((1, self.spec.state_dim)), jnp.zeros((2, self.spec.state_dim))
        critics = self.critics.init(next(keys), features, jnp.zeros((1, self.spec.action_dim)))
        state = ActorCriticState(encoder, actor, critics, critics, state_moments=state_moments, extra=extra)
        return state._replace(
            **{name: self._optimiser.init(self._weights(state, name)) for name in self._trained}
        )

    def policy(self, state: ActorCriticState) -> PyTree:
        """Returns the weights that `act` needs, which are the encoder's and the actor's."""
        return {"encoder": state.encoder, "actor": state.actor}

    def with_policy(self, state: ActorCriticState, policy: PyTree) -> ActorCriticState:
        """Returns the state with the weights of `policy` in place of its own."""
        return state._replace(**policy)

    def embed(self, policy: PyTree, observation: PyTree) -> Array:
        """Returns the output of the actor's trunk, (B, trunk_dim)."""
        return self.actor.hidden(policy["actor"], self.encoder.features(policy["encoder"], observation))

    def act(self, policy: PyTree, observation: PyTree) -> Array:
        """Returns actions in [-1, 1], (B, A), without noise."""
        return jnp.tanh(self.actor.head(policy["actor"], self.embed(policy, observation)))

    def explore(self, state: ActorCriticState, key: Array, observation: PyTree, clock: Clock) -> Array:
        """Returns actions with exploration noise, (B, A)."""
        noise_key, uniform_key = jax.random.split(key)
        noisy = self.noisy_action(noise_key, self.act(self.policy(state), observation), clock, clips=False)
        return self._exploration.or_uniform(uniform_key, noisy, clock)

    def encode_view(self, state: ActorCriticState, key: Array, observation: PyTree) -> Array:
        """Returns the features of the observations under a random shift."""
        view = augment(key, observation, "shift", self.config.shift_pad, self.devices)
        return self.encoder.features(state.encoder, view)

    def critic_hidden(self, state: ActorCriticState, features: Array) -> Array:
        """Returns the output of the critics' trunk, or of the actor's if they read the state."""
        if self._reads_state:
            return self.actor.hidden(state.actor, features)
        return jnp.asarray(self.critics.apply(state.critics, features, method="hidden"))

    def values(self, critics: PyTree, inputs: Array, action: Array) -> Array:
        """Returns (2, B) values, drawn toward their mean so that the minimum has the config's pessimism."""
        q = jnp.asarray(self.critics.apply(critics, inputs, action))
        return q + (1 - self.config.pessimism) * (q.mean(axis=0) - q)

    def standardised(self, state: ActorCriticState, states: Array) -> Array:
        """Returns the simulator's states, (..., S), as critics that read them are given them."""
        mean, variance = state.state_moments
        return (states - mean) / (jnp.sqrt(variance) + _LEAST_DEVIATION)

    def track(self, state: ActorCriticState, observation: PyTree, clock: Clock) -> ActorCriticState:
        """Moves the encoder's running statistics toward a batch's. Images need none."""
        return state._replace(
            encoder=self.encoder.track(state.encoder, observation, clock.updates, self.devices)
        )

    def update(
        self,
        state: ActorCriticState,
        key: Array | UpdateKeys,
        batch: Batch,
        rewards: Array,
        clock: Clock,
        next_features: Array,
        actor_penalty: ActorPenalty | None = None,
    ) -> tuple[ActorCriticState, Metrics]:
        """Updates the critics, then the actor, then the target critics.

        `rewards` are those of each step of the batch, (n, B). `next_features` are the `encode_view` of its
        last observations, which a learned reward can share. `actor_penalty` is added to the actor's loss.
        """
        keys = key if isinstance(key, UpdateKeys) else UpdateKeys(*jax.random.split(key, 3))
        if self._reads_state:
            state, batch = self._standardise(state, batch, clock)
        state, inputs, critic_metrics = self.update_critics(state, keys, batch, rewards, clock, next_features)
        state, actor_metrics = self.update_actor(state, keys, batch, inputs, clock, actor_penalty)
        target = optax.incremental_update(state.critics, state.target_critics, self.config.target_ema)
        return state._replace(target_critics=target), critic_metrics | actor_metrics

    @jax.named_scope("critics")
    def update_critics(
        self,
        state: ActorCriticState,
        keys: UpdateKeys,
        batch: Batch,
        rewards: Array,
        clock: Clock,
        next_features: Array,
    ) -> tuple[ActorCriticState, Array, Metrics]:
        """Takes a step on Eq. 9, and returns the state, the critics' inputs for the actor, and metrics."""
        next_pre_tanh = self.actor.head(state.actor, self.actor.hidden(state.actor, next_features))
        next_action = self.noisy_action(keys.target_noise, jnp.tanh(next_pre_tanh), clock)
        next_inputs = batch.states[1] if self._reads_state else next_features
        next_q = self.values(state.target_critics, next_inputs, next_action)
        reward = jnp.sum(batch.weights * rewards, axis=0)

        def loss(state: ActorCriticState) -> tuple[Array, tuple[Array, Metrics]]:
            inputs = (
                batch.states[0]
                if self._reads_state
                else self.encode_view(state, keys.view, batch.observation)
            )
            q = jnp.asarray(self.critics.apply(state.critics, inputs, batch.action))
            value = td_loss(q, reward, batch.discount, next_q)
            return value, (inputs, {"critic_loss": value, "q": q.mean(), "batch_reward": reward.mean()})

        state, (inputs, metrics) = self._descend(loss, state, "critic_moments", clock)
        return state, inputs, metrics

    @jax.named_scope("actor")
    def update_actor(
        self,
        state: ActorCriticState,
        keys: UpdateKeys,
        batch: Batch,
        inputs: Array,
        clock: Clock,
        penalty: ActorPenalty | None = None,
    ) -> tuple[ActorCriticState, Metrics]:
        """Takes a step on Eq. 10 and its penalties."""

        def loss(state: ActorCriticState) -> tuple[Array, Metrics]:
            features = self.encode_view(state, keys.view, batch.observation) if self._reads_state else inputs
            hidden = self.actor.hidden(state.actor, features)
            pre_tanh = self.actor.head(state.actor, hidden)
            q = self.values(
                state.critics, inputs, self.noisy_action(keys.actor_noise, jnp.tanh(pre_tanh), clock)
            )
            # A minimum's gradient finds it again by equality, and is NaN if XLA rounds a blend in two ways.
            smaller = jnp.where(q[0] <= q[1], q[0], q[1])
            value = actor_loss(q) if self.config.pessimism == 1 else -smaller.mean()
            total = value + self.config.pre_tanh_penalty * jnp.mean(pre_tanh**2)
            more, metrics = penalty(ActorPass(state, hidden, inputs, smaller)) if penalty else (0, {})
            return total + more, metrics | {"actor_loss": value}

        return self._descend(loss, state, "actor_moments", clock)

    def noisy_action(self, key: Array, mean: Array, clock: Clock, *, clips: bool = True) -> Array:
        """Adds noise, and clamps to [-1, 1] with a straight-through gradient."""
        limit = self.config.noise_clip if clips else jnp.inf
        clamped = jnp.clip(mean + jnp.clip(self._exploration.noise(key, mean, clock), -limit, limit), -1, 1)
        return jax.lax.stop_gradient(clamped) + (mean - jax.lax.stop_gradient(mean))

    def _standardise(
        self, state: ActorCriticState, batch: Batch, clock: Clock
    ) -> tuple[ActorCriticState, Batch]:
        """Moves the running mean and variance toward the batch's, and scales its states by them."""
        states, rate = batch.states[0], tracking_rate(clock.updates)
        mean = optax.incremental_update(self.devices.mean(states.mean(axis=0)), state.state_moments[0], rate)
        variance = self.devices.mean(jnp.mean((states - mean) ** 2, axis=0))
        variance = optax.incremental_update(variance, state.state_moments[1], rate)
        state = state._replace(state_moments=jnp.stack([mean, variance]))
        return state, batch._replace(states=self.standardised(state, batch.states))

    def _names(self, state: ActorCriticState, opt_field: str) -> list[str]:
        return [name for name in self._trained[opt_field] if getattr(state, name) is not None]

    def _weights(self, state: ActorCriticState, opt_field: str) -> PyTree:
        weights = tuple(getattr(state, name) for name in self._names(state, opt_field))
        return weights if len(weights) > 1 else weights[0]

    def _descend(
        self,
        loss: Callable[[ActorCriticState], tuple[Array, Any]],
        state: ActorCriticState,
        opt_field: str,
        clock: Clock,
    ) -> tuple[ActorCriticState, Any]:
        """Takes one step on the weights whose optimiser's state is the field `opt_field` of `state`."""
        names = self._names(state, opt_field)

        def holding(weights: PyTree) -> ActorCriticState:
            return state._replace(**dict(zip(names, weights if len(names) > 1 else [weights], strict=True)))

        weights, opt_state, aux = self._optimiser.step(
            lambda weights: loss(holding(weights)),
            self._weights(state, opt_field),
            getattr(state, opt_field),
            clock.progress,
        )
        return holding(weights)._replace(**{opt_field: opt_state}), aux


class ActorCriticAgent(Agent):
    """An agent that acts by an `ActorCritic`. A subclass says where its rewards come from."""

    def __init__(self, actor_critic: ActorCritic) -> None:
        self.actor_critic, self.devices = actor_critic, actor_critic.devices

    def actor_critic_state(self, state: Any) -> ActorCriticState:
        """Returns the part of the agent's state that is the actor-critic's."""
        return state.ddpg

    def policy(self, state: Any) -> PyTree:
        return self.actor_critic.policy(self.actor_critic_state(state))

    def act(self, policy: PyTree, observation: PyTree) -> Array:
        return self.actor_critic.act(policy, observation)

    def encode(self, policy: PyTree, observation: PyTree) -> Array:
        return self.actor_critic.encoder.features(policy["encoder"], observation)

    def imitation_features(self, state: Any, observation: PyTree) -> Array:
        return self.actor_critic.embed(self.policy(state), observation)

    def explore(self, state: Any, key: Array, observation: PyTree, clock: Clock) -> Array:
        return self.actor_critic.explore(self.actor_critic_state(state), key, observation, clock)
