"""DDPG whose critics read the simulator's state, while the policy sees pixels alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from cail_jax.agents.ddpg import DDPG
from cail_jax.losses import td_loss
from cail_jax.networks.encoder import tracking_rate
from cail_jax.networks.heads import MLP, StateCritics, Trunk
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, Metrics, PyTree, Shared

_LEAST_DEVIATION = 0.05
"""Added to each entry's deviation, so that one which hardly moves is not blown up."""


class AsymmetricState(NamedTuple):
    encoder: PyTree
    actor: PyTree
    """The `trunk`, and the `head` over it."""
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree
    """Of the encoder too."""
    critic_moments: PyTree
    state_moments: Array
    """(2, S): the running mean and variance of the state."""


class Asymmetric(DDPG):
    """No gradient of the critics' loss reaches the encoder, so the actor's trains it."""

    def __init__(self, config: ConfigDict, action_dim: int, state_dim: int, devices: Devices) -> None:
        super().__init__(config, action_dim, devices)
        self.state_dim = state_dim
        self.trunk = Trunk(config.trunk_dim, tuned=True)
        self.head = MLP((config.hidden_dim, config.hidden_dim, action_dim), tuned=True)
        self.critics = StateCritics(config.hidden_dim, config.compute_dtype)

    def init(self, key: Array, observation: Array) -> Any:
        keys = jax.random.split(key, 4)
        features, encoder = self.encoder.init_with_output(keys[0], self.encoder.inputs(observation))
        hidden, trunk = self.trunk.init_with_output(keys[1], features)
        action, head = self.head.init_with_output(keys[2], hidden)
        critics = self.critics.init(keys[3], jnp.zeros((len(action), self.state_dim)), action)
        actor = {"trunk": trunk, "head": head}
        moments = self.adam.init((encoder, actor)), self.adam.init(critics)
        return AsymmetricState(encoder, actor, critics, critics, *moments, jnp.zeros((2, self.state_dim)))

    def shared(self, state: Any) -> Shared:
        return Shared(state.encoder, state.actor["trunk"])

    def learn(
        self, state: Any, key: Array, batch: Batch, next_features: Array, clock: Clock
    ) -> tuple[Any, Metrics]:
        """Updates the critics and their targets, then the actor and the encoder."""
        critic_key, view_key, actor_key = jax.random.split(key, 3)
        next_pre_tanh = self._pre_tanh(state.actor, next_features)
        state, batch = self.standardise(state, batch, clock)
        state, metrics = self.learn_values(state, critic_key, batch, next_pre_tanh, clock)

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            pre_tanh = self._pre_tanh(params[1], self.encode_view(params[0], view_key, batch.observation))
            return self.actor_loss(state.critics, actor_key, batch.states[0], pre_tanh, clock)

        with jax.named_scope("actor"):
            (encoder, actor), moments, actor_metrics = self.adam.step(
                loss, (state.encoder, state.actor), state.actor_moments, clock.progress
            )
        return state._replace(encoder=encoder, actor=actor, actor_moments=moments), metrics | actor_metrics

    def standardise(
        self, state: AsymmetricState, batch: Batch, clock: Clock
    ) -> tuple[AsymmetricState, Batch]:
        """Moves the running moments toward the batch's, and scales its states by them."""
        states, rate = batch.states[0], tracking_rate(clock.updates)
        mean = optax.incremental_update(self.devices.mean(states.mean(axis=0)), state.state_moments[0], rate)
        variance = self.devices.mean(jnp.mean((states - mean) ** 2, axis=0))
        variance = optax.incremental_update(variance, state.state_moments[1], rate)
        scaled = (batch.states - mean) / (jnp.sqrt(variance) + _LEAST_DEVIATION)
        return state._replace(state_moments=jnp.stack([mean, variance])), batch._replace(states=scaled)

    @jax.named_scope("critics")
    def learn_values(
        self, state: AsymmetricState, key: Array, batch: Batch, next_pre_tanh: Array, clock: Clock
    ) -> tuple[AsymmetricState, Metrics]:
        """Eq. 9, on a batch that is standardised."""
        states, next_states = batch.states
        reward, discount = jnp.sum(batch.weights * batch.rewards, axis=0), batch.discount
        next_q = self.noisy_value(state.target_critics, key, next_states, next_pre_tanh, clock)

        def loss(critics: PyTree) -> tuple[Array, Metrics]:
            q = self._q(critics, states, batch.action)
            value = td_loss(q, reward, discount, next_q)
            return value, {"critic_loss": value, "q": q.mean(), "batch_reward": reward.mean()}

        critics, moments, metrics = self.adam.step(loss, state.critics, state.critic_moments, clock.progress)
        target = optax.incremental_update(critics, state.target_critics, self.config.target_ema)
        return state._replace(critics=critics, target_critics=target, critic_moments=moments), metrics

    def hidden(self, actor: PyTree, features: Array) -> Array:
        return jnp.asarray(self.trunk.apply(actor["trunk"], features))

    def from_hidden(self, actor: PyTree, hidden: Array) -> Array:
        """Actions before their tanh."""
        return jnp.asarray(self.head.apply(actor["head"], hidden))

    def _pre_tanh(self, params: PyTree, features: Array) -> Array:
        return self.from_hidden(params, self.hidden(params, features))
