"""Goal-conditioned behaviour cloning: an action is taken to be right for any state that followed it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.augment import augment
from cail_jax.methods import (
    Agent,
    Array,
    Batch,
    Clock,
    ExplorationConfig,
    GoalObservation,
    Method,
    Metrics,
    Needs,
    PyTree,
    Setup,
    goal_presets,
)
from cail_jax.networks import GoalActor, StateEncoder


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalCloningConfig:
    """The fields that the actor reads."""

    goal_hidden_layers: int
    trunk_dim: int
    hidden_dim: int
    shift_pad: int


class GoalCloningState(NamedTuple):
    """The weights of the encoders and the actor, and their optimiser's state."""

    policy: PyTree
    moments: PyTree


class GoalCloning(Agent):
    """Fits the mean of TD InfoNCE's actor to the stored actions, by their squared error."""

    metric_names = ("cloning_loss",)
    reads_futures = True

    def __init__(self, setup: Setup) -> None:
        config, spec, encoder = setup.config(GoalCloningConfig), setup.spec, setup.encoder
        self._spec, self._encoder, self._exploration = spec, encoder, setup.exploration
        self._optimiser, self._devices, self._pad = setup.optimiser(), setup.devices, config.shift_pad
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

    def encode(self, policy: PyTree, observation: Array) -> Array:
        return self._encoder.features(policy["encoders"].observation, observation)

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

        policy, opt_state, metrics = self._optimiser.step(
            loss, state.policy | {"encoders": encoders}, state.moments, clock.progress
        )
        return GoalCloningState(policy, opt_state), metrics


method: Method = Method(
    "goal reaching by cloning, with a trajectory's later states as its goals",
    GoalCloning,
    needs=Needs(demos=False, goals=True, one_camera=True),
    config=GoalCloningConfig,
    parts=(ExplorationConfig,),
    presets=goal_presets,
)
