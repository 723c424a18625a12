"""A replay buffer on the device that stores each image once. It is pure functions, and loads no MuJoCo.

Each environment has two rings. One holds its images in the order they were drawn: an episode of T steps
takes T + 1 rows. The other holds its steps, each with the position of the image that it started from. Both
are addressed by counts that only grow, taken modulo the number of rows.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.config.fields import non_negative, only, positive
from cail_jax.errors import UserError
from cail_jax.types import Array, Batch, Goals, PyTree, Steps, Transition

__all__ = ["Replay", "Transition"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """The size of replay, and the returns that are drawn from it."""

    n_step: int = only(positive(3, most=1000), needs="has_critics")
    """The steps of a return before it bootstraps, at most 1,000."""
    discount: float = only(non_negative(0.99, most=1), needs="play")
    """The discount for one agent step."""
    replay_agent_steps: int = only(positive(150_000), needs="play")
    """The number of images that replay keeps. An episode takes one more than its steps."""
    replay_recency: float = only(positive(1.0, most=10), needs="has_critics")
    """A drawn step's age, as a share of the steps held so far, is a uniform number to this power. At 1 all
    are equally likely, and at 2 half of a batch comes from the newest quarter.
    """
    num_envs: int
    frame_stack: int

    def __post_init__(self) -> None:
        if self.replay_agent_steps < (least := self.num_envs * (self.frame_stack + 2)):
            raise UserError(f"replay_agent_steps must be at least {least} to hold a step of each environment")


class ReplayState(NamedTuple):
    """The contents of a `Replay` for E environments."""

    images: PyTree
    """Each array of an image is held flat, as (E, rows, size)."""
    step_of_image: Array
    """The first step taken from each image or a later one, (E, rows)."""
    newest: Array
    """The position of the newest image, (E,)."""
    episode_start: Array
    """The position of the current episode's first image, (E,)."""
    steps: Array
    """How many steps each environment has added, (E,)."""
    position: Array
    """The position of the image that each step started from, (E, rows). The fields below are by step too."""
    start: Array
    """The position of the first image of the step's episode."""
    action: Array
    reward: Array
    terminated: Array
    states: Any = None
    """The states before and after each step, (E, rows, 2, S), if the critics read them."""


def from_episodes(images: np.ndarray, length: np.ndarray, action: np.ndarray) -> ReplayState:
    """Returns a full buffer of one environment that holds recorded episodes, without rewards.

    Args:
        images: The episodes' images, concatenated, (sum(length + 1), ...).
        length: The number of steps in each episode, (episodes,).
        action: The episodes' actions, concatenated, (sum(length), A).
    """
    first_image = np.cumsum(length + 1) - length - 1
    episode = np.repeat(np.arange(len(length)), length)
    position = np.arange(len(episode)) + episode

    def ring(values: Any, dtype: type = np.int32) -> Any:
        rows: np.ndarray = np.zeros((1, len(images), *np.shape(values)[1:]), dtype)
        rows[0, : len(values)] = values
        return rows

    def count(value: int) -> Any:
        return np.array([value], np.int32)

    return ReplayState(
        images=images.reshape(1, len(images), -1),
        step_of_image=ring(np.searchsorted(position, np.arange(len(images)))),
        newest=count(len(images) - 1),
        episode_start=count(first_image[-1]),
        steps=count(len(position)),
        position=ring(position),
        start=ring(first_image[episode]),
        action=ring(action, np.float32),
        reward=ring([], np.float32),
        terminated=ring([], bool),
    )


@dataclasses.dataclass(frozen=True)
class Replay:
    """Holds the latest steps of E environments that step together, and samples n-step segments of them.

    For example, with images of (42, 42, 3) and two actuators:

        replay = Replay(rows=10_000, frame_stack=3, n_step=3, discount=0.99, image_shape=(42, 42, 3))
        state = replay.init(first_images, action_dim=2)
        state = replay.add(state, Transition(action, reward, next_observation, ended, first_image))
        batch = replay.sample(state, key, batch_size=64)
    """

    rows: int
    """How many images are kept for each environment, at least `frame_stack` + 2."""
    frame_stack: int
    n_step: int
    discount: float
    image_shape: PyTree
    """The shape of one image: a tuple, or a dict of tuples."""
    goal_shape: tuple[int, ...] | None = None
    """If set, batches have goals of this shape, which are the leading entries of images."""
    state_dim: int = 0
    """If above 0, transitions and batches carry state vectors of this length."""
    whole_episodes: bool = False
    """Whether a step can be drawn only once its episode has ended."""
    terminates: bool = False
    """Whether episodes can terminate. If so, batches have `terminal_share`."""
    pose_dim: int = 0
    """If above 0, a pose of this length follows each of a transition's states, and batches have `poses`."""
    recency: float = 1.0
    """A drawn step's age, as a share of the steps that are held, is a uniform number to this power."""

    def row_bytes(self, image_bytes: int, action_dim: int) -> int:
        """Returns a row's bytes: an image, an action, two states, a reward, three counts and a flag."""
        return image_bytes + 4 * (action_dim + 2 * (self.state_dim + self.pose_dim) + 4) + 1

    def init(self, first_image: PyTree, action_dim: int) -> ReplayState:
        """Returns an empty buffer. `first_image`, (E, *image_shape), starts each environment's episode."""
        envs = len(jax.tree.leaves(first_image)[0])

        def ring(first: Array) -> Array:
            flat = jnp.reshape(first, (envs, -1))
            return jnp.zeros((envs, self.rows, flat.shape[1]), flat.dtype).at[:, 0].set(flat)

        per_row, per_env = jnp.zeros((envs, self.rows), jnp.int32), jnp.zeros(envs, jnp.int32)
        return ReplayState(
            images=jax.tree.map(ring, first_image),
            step_of_image=per_row,
            newest=per_env,
            episode_start=per_env,
            steps=per_env,
            position=per_row,
            start=per_row,
            action=jnp.zeros((envs, self.rows, action_dim), jnp.float32),
            reward=jnp.zeros((envs, self.rows), jnp.float32),
            terminated=jnp.zeros((envs, self.rows), bool),
            states=jnp.zeros((envs, self.rows, 2, self.state_dim + self.pose_dim))
            if self.state_dim
            else None,
        )

    def add(self, state: ReplayState, transition: Transition) -> ReplayState:
        """Returns the buffer with one more step of each environment.

        A step whose physics diverged is dropped, and only the next episode's first image is stored.
        """
        envs, ended = jnp.arange(len(state.newest)), transition.ended
        kept = ~jnp.broadcast_to(transition.diverged, envs.shape)
        steps, newest = state.steps + kept, state.newest + kept + ended

        def row(count: Array, is_written: Array) -> Array:
            # What is not to be written is sent out of bounds and dropped.
            return jnp.where(is_written, count % self.rows, self.rows)

        def with_step(ring: Array, value: Any) -> Array:
            return ring.at[envs, row(state.steps, kept)].set(value, mode="drop")

        def with_images(ring: Array, observation: Array, first: Array) -> Array:
            images = jnp.stack([observation[:, -1], first], axis=1)
            return ring.at[at].set(images.reshape(len(envs), 2, -1), mode="drop")

        at = envs[:, None], jnp.stack([row(state.newest + 1, kept), row(newest, ended)], axis=1)
        return ReplayState(
            images=jax.tree.map(
                with_images, state.images, transition.next_observation, transition.first_image
            ),
            step_of_image=state.step_of_image.at[at].set(steps[:, None], mode="drop"),
            newest=newest,
            episode_start=jnp.where(ended, newest, state.episode_start),
            steps=steps,
            position=with_step(state.position, state.newest),
            start=with_step(state.start, state.episode_start),
            action=with_step(state.action, transition.action),
            reward=with_step(state.reward, transition.reward),
            terminated=with_step(state.terminated, transition.terminated),
            states=with_step(state.states, transition.states) if self.state_dim else None,
        )

    def oldest_step(self, state: ReplayState) -> Array:
        """Returns each environment's oldest step whose stack of images is still intact, (E,)."""
        overwritten = state.newest + 1 - self.rows
        safe = jnp.where(overwritten > 0, overwritten + self.frame_stack - 1, 0)
        return state.step_of_image[jnp.arange(len(safe)), safe % self.rows]

    def is_empty(self, state: ReplayState) -> Array:
        """Returns whether no step can be sampled yet."""
        return jnp.all(self._drawable(state) == self.oldest_step(state))

    def sample(self, state: ReplayState, key: Array, batch_size: int) -> Batch:
        """Returns `batch_size` segments of up to n steps, whose first steps are drawn by `recency`."""
        env, step = self._draw(state, key, batch_size)
        batch = self.read(state, env, step)
        if self.terminates:
            held = jnp.minimum(state.steps, self.rows).sum()
            batch = batch._replace(terminal_share=state.terminated.sum() / jnp.maximum(held, 1))
        if self.goal_shape is None:
            return batch
        shape, (future_key, random_key) = self.goal_shape, jax.random.split(jax.random.fold_in(key, 1))

        def led_to(env: Array, step: Array) -> Array:
            images = state.images[env, (state.position[env, step % self.rows] + 1) % self.rows]
            return images[:, : math.prod(shape)].reshape(batch_size, 1, *shape)

        future = led_to(env, self._later_step(state, future_key, env, step))
        random = led_to(*self._draw(state, random_key, batch_size))
        return batch._replace(goals=Goals(led_to(env, step), future, random))

    def read(self, state: ReplayState, env: Array, step: Array) -> Batch:
        """Returns the segments that start at the steps `step` of the environments `env`, each (B,).

        A segment has n steps, or fewer if it reaches the end of its episode or the newest step.
        """
        ahead = jnp.arange(self.n_step)[:, None]
        rows = (step + ahead) % self.rows
        position, start = state.position[env, rows[0]], state.start[env, rows[0]]
        taken = (step + ahead < state.steps[env]) & (state.start[env, rows] == start)
        length = taken.sum(axis=0)
        last = (step + length - 1) % self.rows
        offsets: list[Any] = [0, *(jnp.minimum(j, length - 1) for j in range(1, self.n_step))]
        return Batch(
            steps=tuple(self._steps(state, env, step + j, position + j, start) for j in offsets),
            rewards=state.reward[env, (step + jnp.minimum(ahead, length - 1)) % self.rows],
            weights=jnp.where(taken, jnp.float32(self.discount) ** ahead, 0),
            discount=jnp.float32(self.discount) ** length,
            terminated=state.terminated[env, last],
            states=jnp.stack(
                [state.states[env, row, side, : self.state_dim] for side, row in enumerate([rows[0], last])]
            )
            if self.state_dim
            else None,
            poses=self._poses(state, env, step + length - 1, step - (position - start))
            if self.pose_dim
            else None,
        )

    def episode_first_step(self, state: ReplayState) -> Array:
        """Returns the first step of each environment's current episode, (E,)."""
        return state.steps - (state.newest - state.episode_start)

    def episode(self, state: ReplayState, env: Array, first: Array, length: Array, most: int) -> Steps:
        """Returns the `length` steps from step `first` of environment `env`, which are one episode.

        The last step is repeated to pad them to `most`.
        """
        offsets, start = jnp.minimum(jnp.arange(most), length - 1), state.start[env, first % self.rows]
        return self._steps(
            state, jnp.full(most, env), first + offsets, start + offsets, jnp.full(most, start)
        )

    def _steps(self, state: ReplayState, env: Array, step: Array, position: Array, start: Array) -> Steps:
        def observation(newest: Array) -> PyTree:
            stack = jnp.maximum(newest[:, None] + jnp.arange(1 - self.frame_stack, 1), start[:, None])
            return jax.tree.map(
                lambda ring, shape: ring[env[:, None], stack % self.rows].reshape(*stack.shape, *shape),
                state.images,
                self.image_shape,
            )

        action = state.action[env, step % self.rows]
        return Steps(observation(position), action, observation(position + 1), position - start)

    def _poses(self, state: ReplayState, env: Array, step: Array, first: Array) -> Array:
        """Returns the poses of the stack that each `step` led to, given its episode's `first` step."""
        steps = step[:, None] + jnp.arange(1 - self.frame_stack, 1)
        rows, side = jnp.maximum(steps, first[:, None]) % self.rows, jnp.int32(steps >= first[:, None])
        return state.states[env[:, None], rows, side, self.state_dim :]

    def _drawable(self, state: ReplayState) -> Array:
        """Returns, for each environment, the step before which all may be sampled, (E,)."""
        if not self.whole_episodes:
            return state.steps
        return jnp.maximum(self.episode_first_step(state), self.oldest_step(state))

    def _draw(self, state: ReplayState, key: Array, count: int) -> tuple[Array, Array]:
        ends = jnp.cumsum(held := self._drawable(state) - self.oldest_step(state))
        drawn = jax.random.randint(key, (count,), 0, ends[-1])
        env = jnp.sum(drawn[:, None] >= ends[:-1], axis=1)
        age = ends[env] - 1 - drawn
        if self.recency != 1:
            share = jax.random.uniform(jax.random.fold_in(key, 2), (count,)) ** self.recency
            age = jnp.minimum(jnp.int32(share * held[env]), held[env] - 1)
        return env, self._drawable(state)[env] - 1 - age

    def _later_step(self, state: ReplayState, key: Array, env: Array, step: Array) -> Array:
        """Draws a stored step k >= 0 steps later in the same episode, with weight discount^k."""
        start, bits = state.start[env, step % self.rows], self.rows.bit_length()

        def search(bit: Array, last: Array) -> Array:
            tried = last + (1 << (bits - 1 - bit))
            is_held = (tried < state.steps[env]) & (state.start[env, tried % self.rows] == start)
            return jnp.where(is_held, tried, last)

        last = jax.lax.fori_loop(0, bits, search, step)
        mass = jax.random.uniform(key, step.shape) * (1 - self.discount ** (last - step + 1))
        return jnp.minimum(step + jnp.int32(jnp.log1p(-mass) / math.log(self.discount)), last)
