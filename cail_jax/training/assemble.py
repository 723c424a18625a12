"""From a config to its world and its learner."""

import sys
from collections.abc import Sequence

import jax
from ml_collections import ConfigDict

from cail_jax.envs.catalog import AnyWorld, open_world
from cail_jax.envs.world import World
from cail_jax.methods import get_method
from cail_jax.render.camera import Camera
from cail_jax.training.host_learner import HostLearner
from cail_jax.training.learner import DeviceLearner, Learner
from cail_jax.training.offline_learner import OfflineLearner
from cail_jax.types import UserError


def camera_of(config: ConfigDict) -> Camera | None:
    camera = Camera(config.image_size, config.supersample, config.shadows, config.reflections, config.grey)
    return camera if config.observation == "pixels" else None


def make_world(config: ConfigDict) -> AnyWorld:
    world = open_world(config.task, camera_of(config), config.renderer)
    if world.episode_frames % config.action_repeat:
        raise UserError(f"action_repeat must divide an episode's {world.episode_frames} frames")
    return world


def make_learner(config: ConfigDict, world: AnyWorld, seeds: Sequence[int] = ()) -> Learner:
    """Also replaces the backend `auto` in `config` by the one chosen, and says which that is."""
    learner = _online_learner(config, world, seeds)
    return OfflineLearner(learner) if get_method(config.method).clones else learner


def _online_learner(config: ConfigDict, world: AnyWorld, seeds: Sequence[int]) -> Learner:
    if not isinstance(world, World):
        if config.backend not in ("auto", "brax"):
            raise UserError(
                f"a Brax environment brings its own physics; leave out the backend {config.backend}"
            )
        config.backend = "brax"
        return DeviceLearner(config, world, seeds)
    if config.backend == "brax":
        raise UserError(f"{config.task} is not a Brax environment; use the backend mjx or dm_control")
    if config.backend == "auto":
        platform = jax.default_backend()
        config.backend = "dm_control" if platform == "cpu" else "mjx"
        print(f"backend {config.backend}, the default on a {platform.upper()}", file=sys.stderr)
    if config.backend == "mjx":
        from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

        return DeviceLearner(config, MjxSimulator(world), seeds)
    return HostLearner(config, world, seeds)
