"""A goal task in MJX: each episode draws a pose to reach, which the agent sees as it sees its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.envs.environment import Environment
from cail_jax.envs.mjx import MjxSimulator, Physics
from cail_jax.envs.simulator import Ending
from cail_jax.types import Array


class GoalPhysics(NamedTuple):
    body: Physics
    goal_qpos: Array
    goal_place: Array
    goal_image: Array

    @property
    def qpos(self) -> Array:
        return self.body.qpos

    @property
    def scene(self) -> Array | None:
        return self.body.scene


class GoalSimulator:
    """A frame that ends within the goal's radius earns 1."""

    def __init__(self, environment: Environment) -> None:
        assert environment.task.goal
        self.environment, self.action_dim, self.episode_frames = (
            environment,
            environment.action_dim,
            environment.episode_frames,
        )
        self.radius, self._bodies = environment.task.goal.radius, MjxSimulator(environment)

    def reset(self, key: Array) -> GoalPhysics:
        body_key, goal_key = jax.random.split(key)
        body = self._bodies.reset(body_key)
        goal = body._replace(
            qpos=self.environment.goal_pose(goal_key, body.qpos), qvel=jnp.zeros_like(body.qvel)
        )
        place = self._place(goal)
        return GoalPhysics(
            body, goal.qpos, place, self._bodies.observe(goal) if self.environment.renderer else place
        )

    def step(self, physics: GoalPhysics, action: Array) -> tuple[GoalPhysics, Array]:
        physics = physics._replace(body=self._bodies.step(physics.body, action)[0])
        return physics, jnp.float32(self.distance(physics) <= self.radius)

    def observe(self, physics: GoalPhysics) -> Array:
        return self._bodies.observe(physics.body)

    def ending(self, physics: GoalPhysics) -> Ending:
        return self._bodies.ending(physics.body)

    def goal(self, physics: GoalPhysics) -> Array:
        return physics.goal_image

    def distance(self, physics: GoalPhysics) -> Array:
        return jnp.linalg.norm(self._place(physics.body) - physics.goal_place)

    def _place(self, body: Physics) -> Array:
        return self.environment.place(self._bodies.snapshot(body))
