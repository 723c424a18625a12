"""What stands in for the task of a run that has none, and learns from its data alone."""

import dataclasses

import jax
import numpy as np

from cail_jax.envs.spec import EnvSpec
from cail_jax.render.camera import Camera


@dataclasses.dataclass(frozen=True)
class NoEnvironment:
    """It has the data's sizes, and nothing to step, draw or score."""

    camera: Camera | None
    state_dim: int
    goal_size: int
    """How many leading entries of a state make a goal. At 0 it is all of them."""
    action_dim: int
    episode_frames: int
    has_goals: bool
    action_repeat: int
    frame_stack: int

    has_reward = terminates = False
    rig = sensors = renderer = action_range = None

    def changes_scene(self) -> bool:
        return False

    def spec(self) -> EnvSpec:
        shape, dtype = (self.camera.shape, np.uint8) if self.camera else ((self.state_dim,), np.float32)
        goal_shape = (self.goal_size,) if self.goal_size and not self.camera else shape
        goal = jax.ShapeDtypeStruct((1, *goal_shape), dtype) if self.has_goals else None
        observation = jax.ShapeDtypeStruct((self.frame_stack, *shape), dtype)
        return EnvSpec(observation, self.action_dim, self.episode_frames // self.action_repeat, goal)
