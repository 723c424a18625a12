"""A replay buffer on the device that stores each image once.

Each environment has two rings. One holds its images in the order they were drawn: an episode of T steps
takes T + 1 rows. The other holds its steps, each with the position of the image that it started from. Both
are addressed by counts that only grow, taken modulo the number of rows.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.types import Array, Batch, Transition


class ReplayState(NamedTuple):
    images: Array
    """(E, rows, image size)."""
    step_of_image: Array
    """(E, rows): the first step taken from this image or a later one."""
    newest: Array
    """(E,): the position of the newest image."""
    episode_start: Array
    """(E,): the position of the current episode's first image."""
    steps: Array
    """How many steps each environment has added."""
    position: Array
    """(E, rows), by step like the fields below: the position of the image that the step started from."""
    start: Array
    """The position of the first image of the step's episode."""
    action: Array
    reward: Array


@dataclasses.dataclass(frozen=True)
class Replay:
    rows: int
    """Images kept for each environment; at least `frame_stack` + 2."""
    frame_stack: int
    n_step: int
    discount: float
    image_shape: tuple[int, ...]

    def init(self, first_image: Array, action_dim: int) -> ReplayState:
        envs = len(first_image)
        flat = first_image.reshape(envs, -1)
        per_row, per_env = jnp.zeros((envs, self.rows), jnp.int32), jnp.zeros(envs, jnp.int32)
        return ReplayState(
            images=jnp.zeros((envs, self.rows, flat.shape[1]), flat.dtype).at[:, 0].set(flat),
            step_of_image=per_row,
            newest=per_env,
            episode_start=per_env,
            steps=jnp.zeros((), jnp.int32),
            position=per_row,
            start=per_row,
            action=jnp.zeros((envs, self.rows, action_dim), jnp.float32),
            reward=jnp.zeros((envs, self.rows), jnp.float32),
        )

    def add(self, state: ReplayState, transition: Transition) -> ReplayState:
        envs = len(state.newest)
        row, truncated = state.steps % self.rows, transition.truncated
        images = jnp.stack([transition.next_observation[:, -1], transition.first_image], axis=1)
        # Where the episode goes on, the second image is sent out of bounds and dropped.
        second = jnp.where(truncated, (state.newest + 2) % self.rows, self.rows)
        at = jnp.arange(envs)[:, None], jnp.stack([(state.newest + 1) % self.rows, second], axis=1)
        newest = state.newest + 1 + truncated
        return ReplayState(
            images=state.images.at[at].set(images.reshape(envs, 2, -1), mode="drop"),
            step_of_image=state.step_of_image.at[at].set(state.steps + 1, mode="drop"),
            newest=newest,
            episode_start=jnp.where(truncated, newest, state.episode_start),
            steps=state.steps + 1,
            position=state.position.at[:, row].set(state.newest),
            start=state.start.at[:, row].set(state.episode_start),
            action=state.action.at[:, row].set(transition.action),
            reward=state.reward.at[:, row].set(transition.reward),
        )

    def oldest_step(self, state: ReplayState) -> Array:
        """For each environment, the step from which on no image of any stack has been overwritten."""
        overwritten = state.newest + 1 - self.rows
        safe = jnp.where(overwritten > 0, overwritten + self.frame_stack - 1, 0)
        return state.step_of_image[jnp.arange(len(safe)), safe % self.rows]

    def sample(self, state: ReplayState, key: Array, batch_size: int) -> Batch:
        """Draws an environment, then one of its steps, uniformly. Unfinished episodes count."""
        env_key, step_key = jax.random.split(key)
        env = jax.random.randint(env_key, (batch_size,), 0, len(state.newest))
        step = jax.random.randint(step_key, (batch_size,), self.oldest_step(state)[env], state.steps)
        return self.read(state, env, step)

    def read(self, state: ReplayState, env: Array, step: Array) -> Batch:
        """The n steps from each given one, cut short at the episode's end and at the newest step."""
        ahead = jnp.arange(self.n_step)[:, None]
        rows = (step + ahead) % self.rows
        position, start = state.position[env, rows[0]], state.start[env, rows[0]]
        taken = (step + ahead < state.steps) & (state.start[env, rows] == start)
        length = taken.sum(axis=0)

        def observation(newest: Array) -> Array:
            stack = jnp.maximum(newest[:, None] + jnp.arange(1 - self.frame_stack, 1), start[:, None])
            return state.images[env[:, None], stack % self.rows].reshape(*stack.shape, *self.image_shape)

        return Batch(
            observation=observation(position),
            action=state.action[env, rows[0]],
            next_observations=tuple(
                observation(position + jnp.minimum(j + 1, length)) for j in range(self.n_step)
            ),
            rewards=state.reward[env, (step + jnp.minimum(ahead, length - 1)) % self.rows],
            weights=jnp.where(taken, jnp.float32(self.discount) ** ahead, 0),
            discount=jnp.float32(self.discount) ** length,
        )
