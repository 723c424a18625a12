"""Many episodes of one simulator in lockstep: action repeat, image stack, time limit and reset."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.types import Array, PyTree, Simulator, Transition


class EnvState(NamedTuple):
    physics: PyTree
    observation: Array
    elapsed: Array
    """Agent steps counted toward the time limit."""


@dataclasses.dataclass(frozen=True)
class VectorEnv:
    simulator: Simulator
    action_repeat: int
    frame_stack: int

    @property
    def episode_steps(self) -> int:
        return self.simulator.episode_frames // self.action_repeat

    def reset(self, key: Array, count: int) -> EnvState:
        physics = jax.vmap(self.simulator.reset)(jax.random.split(key, count))
        image = jax.vmap(self.simulator.observe)(physics)
        return EnvState(
            physics, jnp.repeat(image[:, None], self.frame_stack, axis=1), jnp.zeros(count, jnp.int32)
        )

    def advance(self, state: EnvState, action: Array) -> tuple[EnvState, Array]:
        """One agent step that ignores the time limit. The reward is the sum over its frames."""
        physics, rewards = jax.lax.scan(
            lambda physics, _: jax.vmap(self.simulator.step)(physics, action),
            state.physics,
            length=self.action_repeat,
        )
        image = jax.vmap(self.simulator.observe)(physics)
        observation = jnp.concatenate([state.observation[:, 1:], image[:, None]], axis=1)
        return EnvState(physics, observation, state.elapsed + 1), rewards.sum(axis=0)

    def step(self, state: EnvState, key: Array, action: Array) -> tuple[EnvState, Transition]:
        """One agent step, after which episodes at their time limit start afresh from `key`."""
        after, reward = self.advance(state, action)
        truncated = after.elapsed >= self.episode_steps

        def restart() -> EnvState:
            def choose(new: Array, old: Array) -> Array:
                return jax.vmap(jnp.where)(truncated, new, old)

            return jax.tree.map(choose, self.reset(key, len(action)), after)

        # Most steps end no episode, and skip the reset and its drawing.
        state = jax.lax.cond(truncated.any(), restart, lambda: after)
        return state, Transition(action, reward, after.observation, truncated, state.observation[:, -1])
