"""The parts of an episode that all backends share: the image stack, the reset and staggered starts."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.types import Array, PyTree, Transition

# The ray caster's intermediate arrays for this many pixels stay in a CPU's cache.
_PIXELS_AT_ONCE = 4 * 84**2
# So many take about 1 GB on a GPU, and sixteen times as many take minutes to compile for it.
_PIXELS_ON_AN_ACCELERATOR = 256 * 84**2


class EnvState(NamedTuple):
    """The device's state of E environments: their physics and their observations, (E, K, ...)."""

    physics: PyTree
    observation: Any
    elapsed: Any
    """Agent steps counted toward the time limit."""


@dataclasses.dataclass(frozen=True)
class Stacker:
    """Turns the physics of E environments, wherever it was computed, into observations and transitions.

    `observe` gives one environment's image, and `any_of` reduces (E,) flags to one.
    """

    observe: Callable[[PyTree], PyTree]
    frame_stack: int
    any_of: Callable[[Array], Array] = jnp.any
    state_of: Callable[[PyTree], Array] | None = None
    """Returns one environment's state vector. Without it, transitions carry no states."""
    kept: Callable[[PyTree], PyTree] = lambda physics: physics
    """Returns the part of the physics that an `EnvState` keeps once the image is drawn."""

    def begin(self, physics: PyTree) -> EnvState:
        """Returns the state at the start of episodes, whose stacks repeat the first image."""
        observation = jax.tree.map(
            lambda x: jnp.repeat(x[:, None], self.frame_stack, axis=1), self._images(physics)
        )
        return EnvState(self.kept(physics), observation, jnp.zeros(_count(physics), jnp.int32))

    def follow(self, state: EnvState, physics: PyTree) -> EnvState:
        """Returns the state one agent step later, with the image of `physics` pushed on each stack."""

        def pushed(stack: Array, image: Array) -> Array:
            return jnp.concatenate([stack[:, 1:], image[:, None]], axis=1)

        return EnvState(
            self.kept(physics),
            jax.tree.map(pushed, state.observation, self._images(physics)),
            state.elapsed + 1,
        )

    def restart(self, state: EnvState, ended: Array, starts: Callable[[], PyTree]) -> EnvState:
        """Replaces the episodes that have `ended`, (E,), by `starts()`. If none has, it skips the reset."""
        return jax.lax.cond(self.any_of(ended), lambda: self._restarted(state, ended, starts), lambda: state)

    def fed(
        self, before: EnvState, after: EnvState, reward: Array, feed: Any, starts: Callable[[], PyTree]
    ) -> tuple[EnvState, Transition]:
        """Returns the next state and the transition of a host's step, whose `feed` says how it ended."""
        action, ended, *why = map(jnp.asarray, (feed.action, feed.ended, feed.terminated, feed.diverged))
        # A GPU would stop for the host to read the condition, which takes longer than drawing the starts.
        state = jax.lax.platform_dependent(
            cuda=lambda: self._restarted(after, ended, starts),
            default=lambda: self.restart(after, ended, starts),
        )
        states = self.states(before, after)
        first_image, (terminated, diverged) = newest_image(state.observation), why
        return state, Transition(
            action, reward, after.observation, ended, first_image, terminated, diverged, states
        )

    def states(self, before: EnvState, after: EnvState) -> Array | None:
        """Returns the state vectors before and after a step, (E, 2, S), or None without `state_of`."""
        if self.state_of is None:
            return None
        both = jax.tree.map(lambda *each: jnp.stack(each, axis=1), before.physics, after.physics)
        return jax.vmap(jax.vmap(self.state_of))(both)

    def spec(self, physics: PyTree) -> PyTree:
        """Returns the shape of one observation. It traces the camera unbatched, which is quicker."""
        image = jax.eval_shape(lambda all_of: self.observe(jax.tree.map(lambda x: x[0], all_of)), physics)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self.frame_stack, *x.shape), x.dtype), image)

    def _restarted(self, state: EnvState, ended: Array, starts: Callable[[], PyTree]) -> EnvState:
        fresh = self.begin(starts())
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(ended, new, old), fresh, state)

    def _images(self, physics: PyTree) -> PyTree:
        at_once, count = jax.jit(jax.vmap(self.observe)), _count(physics)
        pixels = sum(math.prod(x.shape[1:3]) for x in jax.tree.leaves(self.spec(physics)))
        most = max(1, _PIXELS_AT_ONCE // pixels)
        if count <= most:
            return at_once(physics)
        size = max(size for size in range(1, most + 1) if count % size == 0)
        parts = math.ceil(count * pixels / _PIXELS_ON_AN_ACCELERATOR)

        def in_parts(size: int) -> Callable[[PyTree], PyTree]:
            return lambda physics: jax.lax.map(self.observe, physics, batch_size=size)

        large = in_parts(math.ceil(count / parts)) if parts > 1 else at_once
        return jax.lax.platform_dependent(physics, cpu=in_parts(size), default=large)


def newest_image(observation: PyTree) -> PyTree:
    """Returns the last image of each stack: (E, K, ...) becomes (E, ...)."""
    return jax.tree.map(lambda stack: stack[:, -1], observation)


def head_starts(num_envs: int, episode_steps: int) -> list[int]:
    """Returns the agent steps by which each first episode is cut short, so that they end in turn."""
    return [rank * episode_steps // num_envs for rank in range(num_envs)]


def _count(physics: PyTree) -> int:
    return jax.tree.leaves(physics)[0].shape[0]
