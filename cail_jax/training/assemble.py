"""From a config to its world and its learner."""

import sys
from collections.abc import Sequence

import jax
from ml_collections import ConfigDict

from cail_jax.envs.catalog import AnyWorld, open_world, short_name
from cail_jax.envs.tasks import GOAL_TASKS
from cail_jax.envs.world import World
from cail_jax.methods import GOAL_METHODS, get_method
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
    _check_goals(config, world)
    if world.episode_frames % config.action_repeat:
        raise UserError(f"action_repeat must divide an episode's {world.episode_frames} frames")
    return world


def make_learner(config: ConfigDict, world: AnyWorld, seeds: Sequence[int] = ()) -> Learner:
    """Also replaces the backend `auto` in `config` by the one chosen, and says which that is."""
    learner = _online_learner(config, world, seeds)
    return OfflineLearner(learner) if get_method(config.method).is_offline(config) else learner


def check_rewarded(config: ConfigDict, world: AnyWorld) -> None:
    if not world.has_reward:
        raise UserError(
            f"{short_name(config.task)} has no reward to learn from; give it one in a task file "
            "(docs/tasks.md), or imitate demonstrations"
        )


def _check_goals(config: ConfigDict, world: AnyWorld) -> None:
    has_objective, task = get_method(config.method).objective is not None, short_name(config.task)
    if has_objective and not world.has_goals:
        raise UserError(
            f"{config.method} reaches goals, but {task} has none; choose {' or '.join(GOAL_TASKS)}, or give "
            "a task file a goal (docs/goals.md)"
        )
    if world.has_goals and not has_objective:
        raise UserError(f"{task} is a goal task; train it with one of: {', '.join(GOAL_METHODS)}")
    if has_objective and config.backend not in ("auto", "mjx"):
        raise UserError(f"goal tasks run in MJX alone; leave out the backend {config.backend}")
    if has_objective and not 0 < config.discount < 1:
        raise UserError(f"{config.method} needs a discount above 0 and below 1, not {config.discount}")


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
    if world.has_goals:
        from cail_jax.envs.goals import GoalSimulator

        config.backend = "mjx"
        return DeviceLearner(config, GoalSimulator(world), seeds)
    if config.backend == "auto":
        platform = jax.default_backend()
        config.backend = "dm_control" if platform == "cpu" else "mjx"
        print(f"backend {config.backend}, the default on a {platform.upper()}", file=sys.stderr)
    if config.backend == "mjx":
        from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

        return DeviceLearner(config, MjxSimulator(world), seeds)
    return HostLearner(config, world, seeds)
