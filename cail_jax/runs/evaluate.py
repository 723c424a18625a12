"""The evaluator, which plays whole episodes of a policy without noise on any backend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.environment import Outcome, States, VectorEnv, states_of
from cail_jax.envs.episodes import EnvState, newest_image
from cail_jax.parallel import compile_for
from cail_jax.runs.imitation_score import KEPT_EPISODES
from cail_jax.types import Array, PyTree

# Keeps start states apart from those of training, whose keys are split from the same seed.
_EVALUATION = 1 << 20

Act = Callable[[PyTree, PyTree], Array]
"""Maps a policy's weights and observations to actions."""


class Episodes(NamedTuple):
    """E episodes, padded to T agent steps. `action` is (E, T, A), `reward` (E, T), and the rest (E,)."""

    states: States
    """It holds any of `qpos`, `qvel`, `act`, `scene`, `state` and `frames`, each (E, T+1, ...).

    Another library's environment may keep them for the first episode alone.
    """
    action: np.ndarray
    reward: np.ndarray
    length: np.ndarray
    diverged: np.ndarray
    terminated: np.ndarray
    outcome: Outcome | None = None
    images: PyTree = None
    """The newest image that each action was chosen from, (KEPT_EPISODES or fewer, T, ...)."""

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's rewards, (E,)."""
        return self.reward.sum(axis=1, dtype=float)

    @property
    def whole_returns(self) -> np.ndarray:
        """The returns of the episodes whose physics did not diverge. The others' are not known."""
        return self.returns[~self.diverged]

    @property
    def mean_and_deviation(self) -> tuple[float, float] | tuple[None, None]:
        """The mean and the deviation of `whole_returns`, or None for both if there are none."""
        returns = self.whole_returns
        return (returns.mean(), returns.std()) if len(returns) else (None, None)

    @property
    def goal_scores(self) -> dict[str, float]:
        """The `success_rate` and any mean `goal_distance`. It is empty unless the task defines success.

        An episode whose physics diverged has failed, and has no final distance.
        """
        if not self.outcome:
            return {}
        _, distance, success = self.outcome
        if distance is None or self.diverged.all():
            return {"success_rate": success.mean()}
        return {"success_rate": success.mean(), "goal_distance": distance[~self.diverged].mean(dtype=float)}

    @property
    def first_qpos(self) -> np.ndarray:
        """The first episode's positions, without padding."""
        return self.states["qpos"][0, : self.length[0] + 1]

    @property
    def first_scenes(self) -> np.ndarray | None:
        """The first episode's scenes without padding, or None if the task has none."""
        return self.states["scene"][0, : self.length[0] + 1] if "scene" in self.states else None


def _key(seed: Any, stream: Any) -> Array:
    return jax.random.fold_in(jax.random.PRNGKey(seed), _EVALUATION + stream)


def _kept_images(state: EnvState) -> PyTree:
    return jax.tree.map(lambda x: x[:KEPT_EPISODES], newest_image(state.observation))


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


class _Step(NamedTuple):
    """What an evaluation records of one agent step of E episodes. All but the images are from after it."""

    action: Any
    reward: Any
    ended: Any
    terminated: Any
    diverged: Any
    states: States
    verdict: "_Verdict"
    images: PyTree


class _Verdict(NamedTuple):
    """What decides the success of E episodes that end now. Either is None if the device does not know it."""

    distance: Any
    success: Any


class _Rollout(NamedTuple):
    """E episodes as they were played, before each is cut at its end."""

    first_states: States
    first_verdict: _Verdict
    goal_qpos: Any
    steps: _Step
    """Each array is (T, E, ...)."""
    outcome: Outcome | None = None
    """The verdict of an environment that judges success itself."""


class Evaluator:
    """Plays whole episodes of a policy. Making one compiles its programs, which run on the first device.

    With physics on the device, an evaluation is one program. On the host, it is one program for each step.

    Args:
        env: The environments to play in.
        act: The policy, as a function of its weights and of E observations.
        episodes: E, the number of episodes, which are played side by side.
        policy: Weights with the shapes of those that will be evaluated.
    """

    def __init__(self, env: VectorEnv, act: Act, episodes: int, policy: PyTree) -> None:
        self._env, self._act, self._count, player = env, act, episodes, _Player.of(policy)
        if env.physics_on == "device":
            self._scan = compile_for(jax.jit(self._play_on_device), player, np.int32(0), np.int32(0))
        elif env.physics_on == "host":
            self._start_physics, feed = env.evaluation_physics(episodes), env.blank_feed(episodes)
            self._begin = compile_for(jax.jit(self._first_action), player, feed.start)
            state = self._begin(player, feed.start)[0]
            self._step = compile_for(jax.jit(self._next_action), player, state, feed)

    def __call__(
        self,
        policy: PyTree,
        seed: int,
        stream: int = 0,
        *,
        at_random: bool = False,
        records_all: bool = False,
    ) -> Episodes:
        """Returns E episodes, or none in a run without a task.

        Args:
            policy: The weights.
            seed: With `stream`, it fixes the start states.
            stream: Another number gives other starts for the same seed.
            at_random: Whether to play uniform actions in place of the policy's.
            records_all: Whether to keep all that demonstrations need, even where that is slow.
        """
        player = _Player.of(policy, seed, at_random)
        if self._env.physics_on == "device":
            return self._cut(jax.device_get(self._scan(player, np.int32(seed), np.int32(stream))))
        if self._env.physics_on == "host":
            return self._cut(self._play_on_host(player, _key(seed, stream), records_all))
        steps, flags = np.zeros((0, 0)), np.zeros(0, bool)
        return Episodes({}, steps, steps, np.zeros(0, int), flags, flags)

    def _play_on_device(self, player: _Player, seed: Array, stream: Array) -> _Rollout:
        def step(state: EnvState, _: None) -> tuple[EnvState, _Step]:
            action = player.action(self._act, env.seen(state), state)
            images, (state, reward) = _kept_images(state), env.advance(state, action)
            terminated, diverged = env.endings(state)
            after = states_of(state.physics), self._verdict(state), images
            return state, _Step(action, reward, terminated | diverged, terminated, diverged, *after)

        env = self._env
        start = env.reset(_key(seed, stream), self._count)
        _, steps = jax.lax.scan(step, start, length=env.episode_steps)
        return _Rollout(states_of(start.physics), self._verdict(start), env.goal_poses(start), steps)

    def _play_on_host(self, player: _Player, key: Array, records_all: bool) -> _Rollout:
        """Only the actions are fetched at each step. All else is fetched at the end."""
        physics, player = self._start_physics(key, records_all), jax.tree.map(jnp.asarray, player)
        state, action, verdict, images = self._begin(player, physics.first)
        first_states = physics.states()
        first_verdict, goal_qpos = jax.device_get((verdict, self._env.goal_poses(state)))
        alive, steps = np.ones(self._count, bool), list[_Step]()
        while alive.any() and len(steps) < self._env.episode_steps:
            feed = physics.play(np.asarray(action), alive)
            seen, (state, action, verdict, images, reward) = images, self._step(player, state, feed)
            endings, alive = (feed.ended, feed.terminated, feed.diverged), alive & ~feed.ended
            steps.append(_Step(feed.action, reward, *endings, physics.states(), verdict, seen))
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        return _Rollout(first_states, first_verdict, goal_qpos, stacked, physics.outcome())

    def _first_action(self, player: _Player, first: PyTree) -> tuple[Any, ...]:
        return self._decide(player, self._env.begin(first))

    def _next_action(self, player: _Player, state: EnvState, feed: Any) -> tuple[Any, ...]:
        state, reward = self._env.advance(state, feed)
        return *self._decide(player, state), reward

    def _decide(self, player: _Player, state: EnvState) -> tuple[EnvState, Array, _Verdict, PyTree]:
        action = player.action(self._act, self._env.seen(state), state)
        return state, action, self._verdict(state), _kept_images(state)

    def _verdict(self, state: EnvState) -> _Verdict:
        return _Verdict(self._env.distances(state), self._env.successes(state))

    def _cut(self, rollout: _Rollout) -> Episodes:
        """Ends each episode with the step that ends it, or before the step that diverges."""

        def with_first(first: np.ndarray, later: np.ndarray) -> np.ndarray:
            return np.hstack([first[:, None], later])

        steps = jax.tree.map(lambda x: np.swapaxes(x, 0, 1), rollout.steps)
        alive = np.cumsum(steps.ended, axis=1) == steps.ended
        real = alive & ~steps.diverged
        length, diverged = real.sum(axis=1), (alive & steps.diverged).any(axis=1)
        outcome = rollout.outcome
        distance, success = jax.tree.map(
            lambda *both: with_first(*both)[np.arange(len(length)), length],
            rollout.first_verdict,
            steps.verdict,
        )
        if distance is not None:
            outcome = Outcome(rollout.goal_qpos, distance, distance <= self._env.environment.goal_radius)
        elif success is not None:
            outcome = Outcome(None, None, success)
        return Episodes(
            states=jax.tree.map(with_first, rollout.first_states, steps.states),
            action=steps.action,
            reward=np.where(real, steps.reward, 0),
            length=length,
            diverged=diverged,
            terminated=(real & steps.terminated).any(axis=1),
            outcome=outcome and outcome._replace(success=outcome.success & ~diverged),
            images=steps.images,
        )
