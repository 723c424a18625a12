"""Many episodes in lockstep: action repeat, image stack, time limit and reset."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.types import Aimed, Array, HasGoals, PyTree, Simulator, Transition

# The ray caster's intermediate arrays for this many pixels stay in a CPU's cache.
_PIXELS_AT_ONCE = 4 * 84**2


class EnvState(NamedTuple):
    physics: PyTree
    observation: Any
    elapsed: Any
    """Agent steps counted toward the time limit."""


@dataclasses.dataclass(frozen=True)
class Stacker:
    """Turns the physics of E environments, wherever it was computed, into observations and transitions."""

    observe: Callable[[PyTree], Array]
    frame_stack: int
    any_of: Callable[[Array], Array] = jnp.any
    state_of: Callable[[PyTree], Array] | None = None
    """Given this, transitions have states."""

    def begin(self, physics: PyTree) -> EnvState:
        image = self._images(physics)
        observation = jnp.repeat(image[:, None], self.frame_stack, axis=1)
        return EnvState(physics, observation, jnp.zeros(len(image), jnp.int32))

    def follow(self, state: EnvState, physics: PyTree) -> EnvState:
        image = self._images(physics)
        observation = jnp.concatenate([state.observation[:, 1:], image[:, None]], axis=1)
        return EnvState(physics, observation, state.elapsed + 1)

    def restart(self, state: EnvState, ended: Array, starts: Callable[[], PyTree]) -> EnvState:
        def choose() -> EnvState:
            fresh = self.begin(starts())
            return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(ended, new, old), fresh, state)

        # Most steps end no episode, and skip the reset and its drawing.
        return jax.lax.cond(self.any_of(ended), choose, lambda: state)

    def states(self, before: EnvState, after: EnvState) -> Array | None:
        if self.state_of is None:
            return None
        both = jax.tree.map(lambda *each: jnp.stack(each, axis=1), before.physics, after.physics)
        return jax.vmap(jax.vmap(self.state_of))(both)

    def spec(self, physics: PyTree) -> jax.ShapeDtypeStruct:
        """Of the observations. Batching the camera takes longer than tracing it, so this does not."""
        image = jax.eval_shape(lambda all_of: self.observe(jax.tree.map(lambda x: x[0], all_of)), physics)
        count = jax.tree.leaves(physics)[0].shape[0]
        return jax.ShapeDtypeStruct((count, self.frame_stack, *image.shape), image.dtype)

    def _images(self, physics: PyTree) -> Array:
        at_once = jax.jit(jax.vmap(self.observe))
        count, _, *shape = self.spec(physics).shape
        most = max(1, _PIXELS_AT_ONCE // math.prod(shape[:2]))
        if count <= most:
            return at_once(physics)
        size = max(size for size in range(1, most + 1) if count % size == 0)
        return jax.lax.platform_dependent(
            physics, cpu=lambda physics: jax.lax.map(self.observe, physics, batch_size=size), default=at_once
        )


class VectorEnv:
    """Environments that live on the device."""

    def __init__(
        self,
        simulator: Simulator,
        action_repeat: int,
        frame_stack: int,
        any_of: Callable[[Array], Array] = jnp.any,
        state_of: Callable[[PyTree], Array] | None = None,
    ) -> None:
        self.simulator, self.action_repeat = simulator, action_repeat
        self.episode_steps = simulator.episode_frames // action_repeat
        self._stacker = Stacker(simulator.observe, frame_stack, any_of, state_of)

    def reset(self, key: Array, count: int) -> EnvState:
        return self._stacker.begin(self._starts(key, count))

    def seen(self, state: EnvState) -> Array | Aimed:
        """What an agent acts on."""
        if isinstance(self.simulator, HasGoals):
            return Aimed(state.observation, jax.vmap(self.simulator.goal)(state.physics)[:, None])
        return state.observation

    def spec(self) -> PyTree:
        """Of what is `seen` of one environment."""
        physics = jax.eval_shape(lambda: self._starts(jax.random.PRNGKey(0), 1))
        return jax.eval_shape(self.seen, EnvState(physics, self._stacker.spec(physics), np.zeros(1)))

    def advance(self, state: EnvState, action: Array) -> tuple[EnvState, Array]:
        """One agent step that ends no episode. The reward is the sum over its frames."""
        physics, rewards = jax.lax.scan(
            lambda physics, _: jax.vmap(self.simulator.step)(physics, action),
            state.physics,
            length=self.action_repeat,
        )
        return self._stacker.follow(state, physics), rewards.sum(axis=0)

    def step(self, state: EnvState, key: Array, action: Array) -> tuple[EnvState, Transition]:
        """One agent step, after which the episodes that it ended start afresh from `key`."""
        after, reward = self.advance(state, action)
        states = self._stacker.states(state, after)
        terminated, diverged = jax.vmap(self.simulator.ending)(after.physics)
        ended = (after.elapsed >= self.episode_steps) | terminated | diverged
        state = self._stacker.restart(after, ended, lambda: self._starts(key, len(action)))
        first_image = state.observation[:, -1]
        return state, Transition(
            action, reward, after.observation, ended, first_image, terminated, diverged, states
        )

    def _starts(self, key: Array, count: int) -> PyTree:
        return jax.vmap(self.simulator.reset)(jax.random.split(key, count))


def head_starts(num_envs: int, episode_steps: int) -> list[int]:
    """How much each first episode is cut short, so that replay sees every phase of an episode."""
    return [rank * episode_steps // num_envs for rank in range(num_envs)]
