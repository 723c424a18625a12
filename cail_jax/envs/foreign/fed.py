"""Steps copies of another library's environment on the host, and feeds the device what they show."""

import logging
import math
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.environment import Outcome, States, VectorEnv
from cail_jax.envs.episodes import EnvState, Stacker
from cail_jax.envs.foreign.instances import Instance, Result
from cail_jax.envs.host import scatter_rows
from cail_jax.envs.spaces import Parts
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.types import Array, GoalObservation, PyTree, Transition

if TYPE_CHECKING:
    from cail_jax.envs.foreign.environment import ForeignEnvironment

_log = logging.getLogger(__name__)

_MOST_INSTANCES = 4096


class Observed(NamedTuple):
    """What the host observes of E environments at one time."""

    image: PyTree
    state: Any
    """The state vectors, if critics read them."""
    goal: Any


class ForeignFeed(NamedTuple):
    """One agent step of E environments."""

    action: np.ndarray
    reward: np.ndarray
    after: Observed
    ended: np.ndarray
    terminated: np.ndarray
    diverged: np.ndarray
    start: Observed
    """The start of the next episode, which means something only where `ended`."""


class ForeignPhysics:
    """Implements `Physics`. A snapshot holds each episode's seed and actions, which `restore` replays."""

    def __init__(
        self,
        env: "ForeignEnv",
        instances: list[Instance],
        key: Array,
        elapsed: Any,
        records_all: bool = False,
    ) -> None:
        self._records_all = records_all
        self._env, self._environment, self.instances, count = env, env.environment, instances, len(instances)
        self._seeds = np.random.default_rng(np.asarray(jax.random.key_data(key))).integers(2**31, size=count)
        self._episodes, self._steps = np.arange(count), np.zeros(count, int)
        self._actions = np.zeros((count, env.episode_steps, self._environment.action_dim), np.float32)
        self._elapsed, self._is_lost = np.array(elapsed), np.zeros(count, bool)
        for index in range(count):
            self._reset(index)
        self.first = self.observe(np.ones(count, bool))

    def step(self, action: np.ndarray) -> ForeignFeed:
        reward, terminated, truncated, diverged = self._advance(action, ~self._is_lost)
        diverged, self._is_lost = diverged | self._is_lost, np.zeros_like(diverged)
        self._elapsed += 1
        after = self.observe(~diverged)
        ended = terminated | truncated | diverged | (self._elapsed >= self._env.episode_steps)
        self._episodes[ended] += 1
        self._elapsed[ended] = 0
        for index in np.flatnonzero(ended).tolist():
            self._reset(index)
        return ForeignFeed(action, reward, after, ended, terminated, diverged, self.observe(ended))

    def play(self, action: np.ndarray, alive: np.ndarray) -> ForeignFeed:
        reward, terminated, truncated, diverged = self._advance(action, alive)
        ended = terminated | truncated | diverged
        after = self.observe(alive & ~ended)
        return ForeignFeed(action, reward, after, ended, terminated, diverged, after)

    def states(self) -> States:
        """Unless all episodes are recorded, it returns the first environment's row alone."""
        kept = self.instances if self._records_all else self.instances[:1]
        rows = (self._environment.stored(each, with_frames=self._records_all) for each in kept)
        return jax.tree.map(lambda *each: np.stack(each), *rows)

    def outcome(self) -> Outcome | None:
        environment = self._environment
        if not environment.has_goals and all(each.success is None for each in self.instances):
            return None
        has_distance = environment.has_goals and environment.goal_size
        distance = np.array([*map(environment.distance, self.instances)]) if has_distance else None
        return Outcome(None, distance, np.array([bool(each.success) for each in self.instances]))

    def _advance(self, action: np.ndarray, active: np.ndarray) -> list[np.ndarray]:
        """Takes an agent step in the `active` environments. Returns an array for each field of `Result`."""
        results = [self._repeat(i, row) if active[i] else Result(0) for i, row in enumerate(action)]
        columns = zip(*results, strict=True)
        return [np.array(column, bool if place else np.float32) for place, column in enumerate(columns)]

    def observe(self, wanted: np.ndarray) -> Observed:
        """Observes the environments that are `wanted`, (E,) bool, and returns zeros for the others."""
        if not wanted.any():
            return self._env.blank(len(wanted))
        environment, chosen = self._environment, [self.instances[index] for index in np.flatnonzero(wanted)]
        state = np.array([environment.state(each) for each in chosen]) if self._env.state_dim else None
        goal = np.array([environment.goal(each) for each in chosen]) if environment.has_goals else None
        return scatter_rows(Observed(environment.images(chosen), state, goal), wanted)

    def snapshot(self) -> dict[str, np.ndarray]:
        names = "seeds", "episodes", "steps", "elapsed", "actions"
        return {name: getattr(self, f"_{name}").copy() for name in names} | {"checks": self._checksums()}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        self._seeds, self._episodes, self._elapsed = (
            snapshot[x].copy() for x in ("seeds", "episodes", "elapsed")
        )
        for index, (steps, actions) in enumerate(zip(snapshot["steps"], snapshot["actions"], strict=True)):
            self._replay(index, actions[:steps], is_watched=False)
            # Drawing is slow, so it is replayed only for an environment whose `render` acts on its episodes.
            if self._environment.camera and self._checksum(index) != snapshot["checks"][index]:
                self._replay(index, actions[:steps], is_watched=True)
        self._is_lost = self._checksums() != snapshot["checks"]
        if self._is_lost.any():
            _log.warning(
                f"{self._environment.name} does not repeat its episodes from their "
                f"seeds and actions, so {self._is_lost.sum()} of its {len(self.instances)} copies start "
                "new ones"
            )

    def _replay(self, index: int, actions: np.ndarray, *, is_watched: bool) -> None:
        for action in (None, *actions):
            self._reset(index) if action is None else self._repeat(index, action)
            if is_watched:
                self._environment.images([self.instances[index]])

    def _checksums(self) -> np.ndarray:
        return np.array([*map(self._checksum, range(len(self.instances)))])

    def _checksum(self, index: int) -> int:
        parts = Parts.of(self.instances[index].observation)
        return zlib.crc32(b"".join(x.tobytes() for x in (parts.state, *parts.images.values()))) >> 1

    def _reset(self, index: int) -> None:
        episode, self._steps[index] = int(self._episodes[index]), 0
        seed = np.random.SeedSequence([int(self._seeds[index]), episode]).generate_state(1).item()
        with self._environment.reporting_failures():
            self.instances[index].reset(seed, episode)

    def _repeat(self, index: int, action: np.ndarray) -> Result:
        """Takes one environment's agent step, which stops at a frame that ends the episode."""
        instance, step, total = self.instances[index], self._steps[index], 0.0
        self._actions[index, step], self._steps[index] = action, step + 1
        controls = self._environment.action_range.controls(action.astype(float))
        with self._environment.reporting_failures():
            for _ in range(self._env.action_repeat):
                result = instance.step(controls)
                total += result.reward
                if any(result[1:]):
                    break
        if result.diverged or not (
            math.isfinite(total) and np.isfinite(self._environment.state(instance)).all()
        ):
            return Result(0, diverged=True)
        return result._replace(reward=total)


class ForeignEnv(VectorEnv):
    """Stacks on the device what its `ForeignPhysics` feeds it from the host."""

    environment: "ForeignEnvironment"
    physics_on, is_thread_safe = "host", False

    def __init__(
        self, environment: "ForeignEnvironment", *args: Any, with_states: bool = False, **options: Any
    ) -> None:
        if (with_states or not environment.camera) and not environment.state_dim:
            cure = "choose a method that reads no state" if with_states else "set --config.observation=pixels"
            raise UserError(f"{environment.name} shows nothing but images; {cure}")
        super().__init__(environment, *args, with_states=with_states, **options)
        state_of = (lambda observed: observed.state) if with_states else None
        self._stacker = Stacker(lambda observed: observed.image, self.frame_stack, self.any_of, state_of)

    def begin(self, first: Observed) -> EnvState:
        return self._stacker.begin(first)

    def seen(self, state: EnvState) -> PyTree:
        goal = state.physics.goal
        return state.observation if goal is None else GoalObservation(state.observation, goal[:, None])

    def spec(self) -> EnvSpec:
        blank = self.blank(1)
        observation, goal = self._stacker.spec(blank), jax.eval_shape(lambda: blank.goal)
        return EnvSpec(observation, self.environment.action_dim, self.episode_steps, goal, self.state_dim)

    def check_room(self, envs: int) -> None:
        if envs > _MOST_INSTANCES:
            raise UserError(
                f"{self.environment.name} steps one copy at a time; "
                f"lower num_envs to {_MOST_INSTANCES} or fewer"
            )

    def physics(self, key: Array, elapsed: Sequence[int] | np.ndarray) -> ForeignPhysics:
        return ForeignPhysics(self, [*map(self.environment.instance, range(len(elapsed)))], key, elapsed)

    def evaluation_physics(self, count: int) -> Callable[[Array, bool], ForeignPhysics]:
        instances = [*map(self.environment.instance, range(count))]  # They are slow to make.
        return lambda key, records_all: ForeignPhysics(self, instances, key, [0] * count, records_all)

    def blank(self, envs: int) -> Observed:
        """Returns zeros in the shapes that `ForeignPhysics.observe` gives."""
        state = np.zeros((1, self.state_dim), np.float32) if self.state_dim else None
        one = Observed(state=state, **self.environment.blank)
        return jax.tree.map(lambda x: np.zeros((envs, *x.shape[1:]), x.dtype), one)

    def blank_feed(self, envs: int) -> ForeignFeed:
        action, flags = np.zeros((envs, self.environment.action_dim), np.float32), np.zeros(envs, bool)
        return ForeignFeed(action, action[:, 0], self.blank(envs), flags, flags, flags, self.blank(envs))

    def advance(self, state: EnvState, feed: ForeignFeed) -> tuple[EnvState, Array]:
        return self._stacker.follow(state, feed.after), jnp.asarray(feed.reward)

    def step(self, state: EnvState, feed: ForeignFeed) -> tuple[EnvState, Transition]:
        """Completes the step that the host has taken, with its resets."""
        return self._stacker.fed(state, *self.advance(state, feed), feed, lambda: feed.start)
