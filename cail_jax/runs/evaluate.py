"""Whole episodes of a policy without noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.device import DeviceEnv
from cail_jax.envs.episodes import EnvState
from cail_jax.envs.host import Feed, HostEnv, Moment
from cail_jax.envs.simulator import HasGoals
from cail_jax.parallel import compile_for
from cail_jax.types import Array, PyTree

# Keeps start states apart from those of training, whose keys are split from the same seed.
_EVALUATION = 1 << 20


Act = Callable[[PyTree, PyTree], Array]
"""Maps a policy's weights and observations to actions."""


class Outcome(NamedTuple):
    """How E episodes of a goal task end."""

    goal_qpos: Any
    distance: np.ndarray
    success: np.ndarray


class Episodes(NamedTuple):
    """E episodes. Rows past an episode's `length` are padding."""

    states: dict[str, Any]
    """It holds whichever of `qpos`, `qvel` and `act` the physics has, each (E, T+1, n)."""
    action: np.ndarray
    reward: np.ndarray
    length: np.ndarray
    diverged: np.ndarray
    outcome: Outcome | None = None

    @property
    def returns(self) -> np.ndarray:
        return self.reward.sum(axis=1, dtype=float)

    @property
    def goal_scores(self) -> dict[str, float]:
        """It is empty unless the task has goals."""
        if not self.outcome:
            return {}
        _, distance, success = self.outcome
        return {"success_rate": success.mean(), "goal_distance": distance.mean(dtype=float)}

    @property
    def first_qpos(self) -> np.ndarray:
        """The first episode's positions, without padding."""
        return self.states["qpos"][0, : self.length[0] + 1]


def _key(seed: Any, stream: Any) -> Array:
    return jax.random.fold_in(jax.random.PRNGKey(seed), _EVALUATION + stream)


def _states(physics: PyTree) -> dict[str, Any]:
    found = {name: getattr(physics, name, np.empty(0)) for name in ("qpos", "qvel", "act")}
    return {name: value for name, value in found.items() if value.size}


def _episodes(first: PyTree, steps: PyTree) -> Episodes:
    """Ends each episode at the step that terminates it, or before the one that diverges."""
    later, action, reward, (terminated, diverged) = jax.tree.map(lambda x: np.swapaxes(x, 0, 1), steps)
    alive = np.cumsum(terminated | diverged, axis=1) == (terminated | diverged)
    real = alive & ~diverged
    states = jax.tree.map(lambda start, rest: np.hstack([start[:, None], rest]), first, later)
    return Episodes(
        states, action, np.where(real, reward, 0), real.sum(axis=1), (alive & diverged).any(axis=1)
    )


def make_evaluator(
    env: DeviceEnv | HostEnv, act: Act, episodes: int, policy: PyTree
) -> Callable[..., Episodes]:
    """Returns a function of weights shaped like `policy`, a seed, and optionally a stream of starts."""
    if isinstance(env, HostEnv):
        return HostEvaluator(env, act, episodes, policy)
    return DeviceEvaluator(env, act, episodes, policy)


class DeviceEvaluator:
    """Plays whole episodes in one program on the first device."""

    def __init__(self, env: DeviceEnv, act: Act, episodes: int, policy: PyTree) -> None:
        def rollout(policy: PyTree, seed: Array, stream: Array) -> PyTree:
            def step(state: EnvState, _: None) -> tuple[EnvState, PyTree]:
                action = act(policy, env.seen(state))
                state, reward = env.advance(state, action)
                ending = jax.vmap(env.simulator.ending)(state.physics)
                return state, ((_states(state.physics), action, reward, ending), distance(state))

            def distance(state: EnvState) -> Array | None:
                return jax.vmap(self._goals.distance)(state.physics) if self._goals else None

            start = env.reset(_key(seed, stream), episodes)
            steps, distances = jax.lax.scan(step, start, length=env.episode_steps)[1]
            goal_qpos = getattr(start.physics, "goal_qpos", None)
            return _states(start.physics), steps, goal_qpos, (distance(start), distances)

        self._goals = env.simulator if isinstance(env.simulator, HasGoals) else None
        self._rollout = compile_for(jax.jit(rollout), policy, np.int32(0), np.int32(0))

    def __call__(self, policy: PyTree, seed: int, stream: int = 0) -> Episodes:
        """The same `seed` and `stream` give the same start states."""
        first, steps, goal_qpos, distances = jax.device_get(
            self._rollout(policy, np.int32(seed), np.int32(stream))
        )
        played = _episodes(first, steps)
        if not self._goals:
            return played
        distance = np.vstack(distances)[played.length, np.arange(len(played.length))]
        success = (distance <= self._goals.radius) & ~played.diverged
        return played._replace(outcome=Outcome(goal_qpos, distance, success))


class HostEvaluator:
    """Plays them a step at a time, with the physics on the host."""

    def __init__(self, env: HostEnv, act: Act, episodes: int, policy: PyTree) -> None:
        def begin(policy: PyTree, first: Moment) -> tuple[EnvState, Array]:
            state = env.begin(first)
            return state, act(policy, state.observation)

        def step(policy: PyTree, state: EnvState, feed: Feed) -> tuple[EnvState, Array, Array]:
            state, reward = env.advance(state, feed)
            return state, act(policy, state.observation), reward

        self._env, self._episodes = env, episodes
        feed = env.blank_feed(episodes)
        self._begin = compile_for(jax.jit(begin), policy, feed.start)
        self._step = compile_for(jax.jit(step), policy, self._begin(policy, feed.start)[0], feed)

    def __call__(self, policy: PyTree, seed: int, stream: int = 0) -> Episodes:
        physics = self._env.physics(_key(seed, stream), np.zeros(self._episodes, int))
        unpack, steps = self._env.packer.unpack, []
        policy = jax.tree.map(jnp.asarray, policy)
        state, action = self._begin(policy, physics.first)
        for _ in range(self._env.episode_steps):
            feed = physics.step(np.asarray(action))
            state, action, reward = self._step(policy, state, feed)
            ending = np.zeros_like(feed.diverged), feed.diverged
            steps.append((_states(unpack(feed.frames[:, -1])), feed.action, reward, ending))
        return _episodes(_states(unpack(physics.first.rows)), jax.tree.map(lambda *x: np.stack(x), *steps))
