"""Environments that step in lockstep on the device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cail_jax.envs.episodes import EnvState, Stacker, newest_image
from cail_jax.envs.simulator import HasGoals, HasState, Simulator
from cail_jax.envs.spec import EnvSpec
from cail_jax.types import Array, GoalObservation, PyTree, Transition


class DeviceEnv:
    """Adds action repeat, the image stack, the time limit and the reset to a simulator."""

    def __init__(
        self,
        simulator: Simulator,
        action_repeat: int,
        frame_stack: int,
        any_of: Callable[[Array], Array] = jnp.any,
        *,
        with_states: bool = False,
    ) -> None:
        self.simulator, self.action_repeat = simulator, action_repeat
        self.episode_steps, self._state_dim, state_of = simulator.episode_frames // action_repeat, 0, None
        if with_states and isinstance(simulator, HasState):
            self._state_dim, state_of = simulator.state_dim, simulator.state
        self._stacker = Stacker(simulator.observe, frame_stack, any_of, state_of)

    def reset(self, key: Array, count: int) -> EnvState:
        return self._stacker.begin(self._starts(key, count))

    def seen(self, state: EnvState) -> PyTree:
        """Returns what an agent acts on."""
        if isinstance(self.simulator, HasGoals):
            return GoalObservation(state.observation, jax.vmap(self.simulator.goal)(state.physics)[:, None])
        return state.observation

    def spec(self) -> EnvSpec:
        physics, goal = jax.eval_shape(lambda: self._starts(jax.random.PRNGKey(0), 1)), None
        if isinstance(self.simulator, HasGoals):
            goal = jax.eval_shape(jax.vmap(self.simulator.goal), physics)
        observation = self._stacker.spec(physics)
        return EnvSpec(observation, self.simulator.action_dim, self.episode_steps, goal, self._state_dim)

    def advance(self, state: EnvState, action: Array) -> tuple[EnvState, Array]:
        """Takes one agent step that ends no episode. The reward is the sum over its frames."""
        physics, rewards = jax.lax.scan(
            lambda physics, _: jax.vmap(self.simulator.step)(physics, action),
            state.physics,
            length=self.action_repeat,
        )
        return self._stacker.follow(state, physics), rewards.sum(axis=0)

    def step(self, state: EnvState, key: Array, action: Array) -> tuple[EnvState, Transition]:
        """Takes one agent step, after which the episodes that it ended start afresh from `key`."""
        after, reward = self.advance(state, action)
        states = self._stacker.states(state, after)
        terminated, diverged = jax.vmap(self.simulator.ending)(after.physics)
        ended = (after.elapsed >= self.episode_steps) | terminated | diverged
        state = self._stacker.restart(after, ended, lambda: self._starts(key, len(action)))
        first_image = newest_image(state.observation)
        return state, Transition(
            action, reward, after.observation, ended, first_image, terminated, diverged, states
        )

    def _starts(self, key: Array, count: int) -> PyTree:
        return jax.vmap(self.simulator.reset)(jax.random.split(key, count))
