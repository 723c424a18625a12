"""The point maze opened into a ring. The goal is two cells away one way round, and six the other."""

import dataclasses

import jax.numpy as jnp

from cail_jax.envs.tasks.point_maze import CELLS, MAZE, near


def edit(spec):
    divider = spec.geom("divider")
    divider.pos[0], divider.size[0] = 0, 0.5


task = dataclasses.replace(
    MAZE,
    edit=edit,
    reset=lambda model, key: (near(key, CELLS[0]), jnp.zeros(2)),
    goal=dataclasses.replace(MAZE.goal, pose=lambda model, key, start: near(key, CELLS[-1])),
)
