"""Whole episodes of a policy without noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.absent import NoEnvironment
from cail_jax.envs.device import DeviceEnv
from cail_jax.envs.episodes import EnvState
from cail_jax.envs.foreign.fed import ForeignEnv, ForeignPhysics, Shown
from cail_jax.envs.foreign.instance import Instance
from cail_jax.envs.host import Feed, HostEnv, Moment
from cail_jax.envs.simulator import HasGoals
from cail_jax.parallel import compile_for
from cail_jax.types import Array, PyTree

# Keeps start states apart from those of training, whose keys are split from the same seed.
_EVALUATION = 1 << 20


AnyEnv = DeviceEnv | HostEnv | ForeignEnv | NoEnvironment

Act = Callable[[PyTree, PyTree], Array]
"""Maps a policy's weights and observations to actions."""


class Outcome(NamedTuple):
    """How E episodes of a goal task end."""

    goal_qpos: Any
    distance: np.ndarray | None
    success: np.ndarray


class Episodes(NamedTuple):
    """E episodes. Rows past an episode's `length` are padding."""

    states: dict[str, Any]
    """It holds any of `qpos`, `qvel`, `act`, `scene`, `state` and `frames`, each (E, T+1, ...).

    Another library's environment may keep them for the first episode alone.
    """
    action: np.ndarray
    reward: np.ndarray
    length: np.ndarray
    diverged: np.ndarray
    terminated: np.ndarray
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
        return {"success_rate": success.mean()} | (
            {} if distance is None else {"goal_distance": distance.mean(dtype=float)}
        )

    @property
    def first_qpos(self) -> np.ndarray:
        """The first episode's positions, without padding."""
        return self.states["qpos"][0, : self.length[0] + 1]

    @property
    def first_scenes(self) -> np.ndarray | None:
        return self.states["scene"][0, : self.length[0] + 1] if "scene" in self.states else None


def _key(seed: Any, stream: Any) -> Array:
    return jax.random.fold_in(jax.random.PRNGKey(seed), _EVALUATION + stream)


class _Player(NamedTuple):
    """A policy's weights, and a switch to uniform actions, so that one program plays both."""

    policy: PyTree
    at_random: Any
    key: Any

    @classmethod
    def of(cls, policy: PyTree, seed: int = 0, at_random: bool = False) -> "_Player":
        return cls(policy, np.bool_(at_random), np.array([_EVALUATION, seed % 2**32], np.uint32))

    def action(self, act: Act, seen: PyTree, state: EnvState) -> Array:
        action, key = act(self.policy, seen), jax.random.fold_in(self.key, state.elapsed[0])
        return jnp.where(self.at_random, jax.random.uniform(key, action.shape, minval=-1), action)


def _states(physics: PyTree) -> dict[str, Any]:
    found = {name: getattr(physics, name, None) for name in ("qpos", "qvel", "act", "scene")}
    return {name: value for name, value in found.items() if value is not None and value.size}


def _episodes(first: PyTree, steps: PyTree) -> Episodes:
    """Ends each episode at the step that terminates it, or before the one that diverges."""
    later, action, reward, (terminated, diverged) = jax.tree.map(lambda x: np.swapaxes(x, 0, 1), steps)
    alive = np.cumsum(terminated | diverged, axis=1) == (terminated | diverged)
    real = alive & ~diverged
    states = jax.tree.map(lambda start, rest: np.hstack([start[:, None], rest]), first, later)
    endings = (alive & diverged).any(axis=1), (real & terminated).any(axis=1)
    return Episodes(states, action, np.where(real, reward, 0), real.sum(axis=1), *endings)


def _judged(played: Episodes, goal_qpos: Any, distances: np.ndarray, radius: float) -> Episodes:
    """`distances` are those of every moment, (T+1, E)."""
    distance = distances[played.length, np.arange(len(played.length))]
    return played._replace(outcome=Outcome(goal_qpos, distance, (distance <= radius) & ~played.diverged))


def make_evaluator(env: AnyEnv, act: Act, episodes: int, policy: PyTree) -> Callable[..., Episodes]:
    """Returns a function of weights shaped like `policy`, a seed, and optionally a stream of starts.

    With `at_random=True` it plays uniform actions from the same starts.
    """
    if isinstance(env, NoEnvironment):
        return lambda *_, **__: Episodes({}, *np.zeros((2, 0, 0)), *np.zeros((3, 0), int))
    if isinstance(env, ForeignEnv):
        return ForeignEvaluator(env, act, episodes, policy)
    if isinstance(env, HostEnv):
        return HostEvaluator(env, act, episodes, policy)
    return DeviceEvaluator(env, act, episodes, policy)


class DeviceEvaluator:
    """Plays whole episodes in one program on the first device."""

    def __init__(self, env: DeviceEnv, act: Act, episodes: int, policy: PyTree) -> None:
        def rollout(player: _Player, seed: Array, stream: Array) -> PyTree:
            def step(state: EnvState, _: None) -> tuple[EnvState, PyTree]:
                action = player.action(act, env.seen(state), state)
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
        self._rollout = compile_for(jax.jit(rollout), _Player.of(policy), np.int32(0), np.int32(0))

    def __call__(self, policy: PyTree, seed: int, stream: int = 0, *, at_random: bool = False) -> Episodes:
        """The same `seed` and `stream` give the same start states."""
        first, steps, goal_qpos, distances = jax.device_get(
            self._rollout(_Player.of(policy, seed, at_random), np.int32(seed), np.int32(stream))
        )
        played = _episodes(first, steps)
        return _judged(played, goal_qpos, np.vstack(distances), self._goals.radius) if self._goals else played


class HostEvaluator:
    """Plays them a step at a time, with the physics on the host."""

    def __init__(self, env: HostEnv, act: Act, episodes: int, policy: PyTree) -> None:
        def acted(player: _Player, state: EnvState) -> tuple[EnvState, Array, Array | None]:
            distance = state.physics.goal and jax.vmap(env.distance)(state.physics.rows, state.physics.goal)
            return state, player.action(act, env.seen(state), state), distance

        def step(player: _Player, state: EnvState, feed: Feed) -> tuple[Any, ...]:
            state, reward = env.advance(state, feed)
            return *acted(player, state), reward

        def begin(player: _Player, first: Moment) -> tuple[Any, ...]:
            return acted(player, env.begin(first))

        self._env, self._episodes = env, episodes
        feed, player = env.blank_feed(episodes), _Player.of(policy)
        self._begin = compile_for(jax.jit(begin), player, feed.start)
        self._step = compile_for(jax.jit(step), player, self._begin(player, feed.start)[0], feed)

    def __call__(self, policy: PyTree, seed: int, stream: int = 0, *, at_random: bool = False) -> Episodes:
        physics = self._env.physics(_key(seed, stream), np.zeros(self._episodes, int))
        unpack, steps, scenes = self._env.packer.unpack, [], physics.scenes()
        player = jax.tree.map(jnp.asarray, _Player.of(policy, seed, at_random))
        still = {"scene": scenes} if scenes.size else {}
        state, action, *distances = self._begin(player, physics.first)
        for _ in range(self._env.episode_steps):
            feed = physics.step(np.asarray(action))
            state, action, distance, reward = self._step(player, state, feed)
            distances.append(distance)
            steps.append(
                (
                    _states(unpack(feed.frames[:, -1])) | still,
                    feed.action,
                    reward,
                    (feed.terminated, feed.diverged),
                )
            )
        played = _episodes(
            _states(unpack(physics.first.rows)) | still, jax.tree.map(lambda *x: np.stack(x), *steps)
        )
        goal = self._env.environment.task.goal
        return (
            _judged(played, np.asarray(state.physics.goal.qpos), np.stack(distances), goal.radius)
            if goal
            else played
        )


class ForeignEvaluator:
    """Plays them a step at a time in another library's environments, each until its own end."""

    def __init__(self, env: ForeignEnv, act: Act, episodes: int, policy: PyTree) -> None:
        def acted(player: _Player, state: EnvState) -> tuple[EnvState, Array]:
            return state, player.action(act, env.seen(state), state)

        def begin(player: _Player, first: Shown) -> tuple[EnvState, Array]:
            return acted(player, env.begin(first))

        def step(player: _Player, state: EnvState, shown: Shown) -> tuple[EnvState, Array]:
            return acted(player, env.stacker.follow(state, shown))

        self._env, self._instances = env, [env.environment.instance() for _ in range(episodes)]
        blank, player = env.blank(episodes), _Player.of(policy)
        self._begin = compile_for(jax.jit(begin), player, blank)
        self._step = compile_for(jax.jit(step), player, self._begin(player, blank)[0], blank)

    def __call__(
        self,
        policy: PyTree,
        seed: int,
        stream: int = 0,
        record: Callable[[Instance], dict[str, Any]] | None = None,
        *,
        at_random: bool = False,
    ) -> Episodes:
        """Given `record`, the states of all episodes are what it returns. Otherwise the first's are kept."""
        env, count = self._env, len(self._instances)
        physics = ForeignPhysics(env, self._instances, _key(seed, stream), np.zeros(count, int))
        kept, record = self._instances if record else self._instances[:1], record or env.environment.stored
        player = jax.tree.map(jnp.asarray, _Player.of(policy, seed, at_random))
        alive, moments = np.ones(count, bool), []
        steps: list[tuple[np.ndarray, ...]] = []
        state, action = self._begin(player, physics.first)
        while True:
            moments.append(jax.tree.map(lambda *rows: np.stack(rows), *map(record, kept)))
            if not alive.any() or len(steps) == env.episode_steps:
                break
            reward, terminated, truncated, diverged = physics.play(np.asarray(action), alive)
            steps.append((np.asarray(action), reward, alive & ~diverged, diverged, terminated))
            alive = alive & ~(terminated | truncated | diverged)
            state, action = self._step(player, state, physics.shown(alive))
        states = jax.tree.map(lambda *rows: np.stack(rows, axis=1), *moments)
        actions, rewards, real, *endings = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
        has_diverged, has_terminated = (np.asarray(flags.any(axis=1)) for flags in endings)
        played = Episodes(states, actions, rewards, real.sum(axis=1), has_diverged, has_terminated)
        if not (environment := env.environment).has_goals:
            return played
        distance = (
            np.array(list(map(environment.distance, self._instances))) if environment.goal_size else None
        )
        success = np.array([bool(each.success) for each in self._instances]) & ~played.diverged
        return played._replace(outcome=Outcome(None, distance, success))
