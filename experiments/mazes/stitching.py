"""The point maze, from either arm of the U to the other."""

import dataclasses

import jax
import jax.numpy as jnp

from cail_jax.envs.tasks.point_maze import CELLS, MAZE, near

ARM = CELLS[:2]


def reset(model, key):
    cell_key, side_key, key = jax.random.split(key, 3)
    side = jnp.array([1, jax.random.rademacher(side_key, ())])
    return near(key, side * jax.random.choice(cell_key, ARM)), jnp.zeros(2)


def pose(model, key, start):
    cell_key, key = jax.random.split(key)
    return near(key, jnp.array([1, jnp.sign(start[1])]) * jax.random.choice(cell_key, ARM))


task = dataclasses.replace(MAZE, reset=reset, goal=dataclasses.replace(MAZE.goal, pose=pose))
