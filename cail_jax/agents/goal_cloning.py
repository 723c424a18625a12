"""Goal-conditioned behaviour cloning: an action is taken to be right for any state that followed it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.agents.agent import Agent
from cail_jax.agents.exploration import Exploration
from cail_jax.agents.goal import GoalConfig
from cail_jax.augment import augment
from cail_jax.envs.spec import EnvSpec
from cail_jax.networks.encoder import Encoder
from cail_jax.networks.goal import GoalActor
from cail_jax.networks.states import StateEncoder
from cail_jax.optim import Optimiser
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, GoalObservation, Metrics, PyTree


class GoalCloningState(NamedTuple):
    policy: PyTree
    moments: PyTree


class GoalCloning(Agent):
    """Has the encoders and the actor of a `GoalAgent`, and fits the actor's mean by its squared error."""

    metric_names = ("cloning_loss",)
    reads_futures = True

    def __init__(
        self,
        config: GoalConfig,
        spec: EnvSpec,
        encoder: Encoder,
        exploration: Exploration,
        optimiser: Optimiser,
        devices: Devices,
    ) -> None:
        self._spec, self._encoder, self._exploration = spec, encoder, exploration
        self._optimiser, self._devices, self._pad = optimiser, devices, config.shift_pad
        trunk_dim = None if isinstance(encoder, StateEncoder) else config.trunk_dim
        self._actor = GoalActor(trunk_dim, (config.hidden_dim,) * config.goal_hidden_layers, spec.action_dim)

    def init(self, key: Array) -> GoalCloningState:
        seen, keys = self._spec.blank(), jax.random.split(key, 3)
        encoders = GoalObservation(*map(self._encoder.init_params, keys, seen))
        policy = {
            "encoders": encoders,
            "actor": self._actor.init(keys[2], *map(self._encoder.features, encoders, seen)),
        }
        return GoalCloningState(policy, self._optimiser.init(policy))

    def policy(self, state: GoalCloningState) -> PyTree:
        return state.policy

    def act(self, policy: PyTree, seen: GoalObservation) -> Array:
        return jnp.tanh(
            self._actor.apply(policy["actor"], *map(self._encoder.features, policy["encoders"], seen))[0]
        )

    def explore(self, state: GoalCloningState, key: Array, seen: GoalObservation, clock: Clock) -> Array:
        (noise_key, uniform_key), action = jax.random.split(key), self.act(state.policy, seen)
        noisy = jnp.clip(action + self._exploration.noise(noise_key, action, clock), -1, 1)
        return self._exploration.or_uniform(uniform_key, noisy, clock)

    def update(
        self, state: GoalCloningState, key: Array, batch: Batch, expert: object, clock: Clock
    ) -> tuple[GoalCloningState, Metrics]:
        assert batch.goals is not None
        seen = GoalObservation(batch.observation, batch.goals.future)
        each = zip(state.policy["encoders"], seen, strict=True)
        encoders = GoalObservation(
            *(self._encoder.track(*pair, clock.updates, self._devices) for pair in each)
        )
        views = augment(key, seen, "shift", self._pad, self._devices)

        def loss(policy: PyTree) -> tuple[Array, Metrics]:
            value = jnp.mean((self.act(policy, views) - batch.action) ** 2)
            return value, {"cloning_loss": value}

        policy, moments, metrics = self._optimiser.step(
            loss, state.policy | {"encoders": encoders}, state.moments, clock.progress
        )
        return GoalCloningState(policy, moments), metrics
