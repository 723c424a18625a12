"""Environments whose physics is JAX code, and so steps inside the learner's program."""

import abc
import functools
from typing import Any, NamedTuple

import jax

from cail_jax.envs.environment import Environment, VectorEnv
from cail_jax.envs.episodes import EnvState, Stacker, newest_image
from cail_jax.envs.spec import EnvSpec
from cail_jax.types import Array, GoalObservation, PyTree, Transition


class Ending(NamedTuple):
    """Why an episode stops before its time limit."""

    terminated: Array
    """Whether the task's own rule ended it, after which nothing more is earned."""
    diverged: Array
    """Whether the physics blew up, which voids the step that led here."""


class Simulator(Environment):
    """One environment as pure functions of a pytree of physics."""

    def vectorise(self, backend: str, *args: Any, **options: Any) -> VectorEnv:
        return DeviceEnv(self, *args, **options)

    @abc.abstractmethod
    def reset(self, key: Array) -> PyTree:
        """Returns the physics at the start of an episode."""

    @abc.abstractmethod
    def step(self, physics: PyTree, action: Array) -> tuple[PyTree, Array]:
        """Applies an (A,) action in [-1, 1] for one frame. Returns the new physics and the task's reward."""

    @abc.abstractmethod
    def observe(self, physics: PyTree) -> PyTree:
        """Returns the image, or in a run from states the state observation."""

    @abc.abstractmethod
    def ending(self, physics: PyTree) -> Ending:
        """Returns whether the episode has terminated or diverged."""

    def state(self, physics: PyTree) -> Array:
        """Returns the state vector for critics. A simulator with a `state_dim` implements it."""
        raise NotImplementedError

    def success(self, physics: PyTree) -> Array | None:
        """Returns whether an episode that ended here would succeed, or None if the task does not say."""
        return None

    def goal(self, physics: PyTree) -> Array:
        """Returns the goal's image. A simulator that `has_goals` implements it."""
        raise NotImplementedError

    def distance(self, physics: PyTree) -> Array:
        """Returns the distance to the goal. A simulator that `has_goals` implements it."""
        raise NotImplementedError


class DeviceEnv(VectorEnv):
    """Steps E copies of a `Simulator` in lockstep, under `vmap`."""

    environment: Simulator
    physics_on = "device"

    def spec(self) -> EnvSpec:
        physics, simulator = jax.eval_shape(lambda: self._starts(jax.random.PRNGKey(0), 1)), self.environment
        goal = jax.eval_shape(jax.vmap(simulator.goal), physics) if simulator.has_goals else None
        observation = self._stacker.spec(physics)
        return EnvSpec(observation, simulator.action_dim, self.episode_steps, goal, self.state_dim)

    def reset(self, key: Array, count: int) -> EnvState:
        return self._stacker.begin(self._starts(key, count))

    def seen(self, state: EnvState) -> PyTree:
        if not self.environment.has_goals:
            return state.observation
        return GoalObservation(state.observation, jax.vmap(self.environment.goal)(state.physics)[:, None])

    def advance(self, state: EnvState, feed: Array) -> tuple[EnvState, Array]:
        physics, rewards = jax.lax.scan(
            lambda physics, _: jax.vmap(self.environment.step)(physics, feed),
            state.physics,
            length=self.action_repeat,
        )
        return self._stacker.follow(state, physics), rewards.sum(axis=0)

    def step(self, state: EnvState, key: Array, action: Array) -> tuple[EnvState, Transition]:
        """Takes one agent step with (E, A) actions, and starts the episodes that end again from `key`."""
        after, reward = self.advance(state, action)
        states = self._stacker.states(state, after)
        terminated, diverged = self.endings(after)
        ended = (after.elapsed >= self.episode_steps) | terminated | diverged
        state = self._stacker.restart(after, ended, lambda: self._starts(key, len(action)))
        first_image = newest_image(state.observation)
        return state, Transition(
            action, reward, after.observation, ended, first_image, terminated, diverged, states
        )

    def endings(self, state: EnvState) -> Ending:
        return jax.vmap(self.environment.ending)(state.physics)

    def distances(self, state: EnvState) -> Array | None:
        return jax.vmap(self.environment.distance)(state.physics) if self.environment.has_goals else None

    def successes(self, state: EnvState) -> Array | None:
        return jax.vmap(self.environment.success)(state.physics)

    def goal_poses(self, state: EnvState) -> Array | None:
        return getattr(state.physics, "goal_qpos", None)

    @functools.cached_property
    def _stacker(self) -> Stacker:
        state_of = self.environment.state if self.state_dim else None
        return Stacker(self.environment.observe, self.frame_stack, self.any_of, state_of)

    def _starts(self, key: Array, count: int) -> PyTree:
        return jax.vmap(self.environment.reset)(jax.random.split(key, count))
