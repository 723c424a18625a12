"""What `cail-jax demos` does to stored demonstrations: names them, draws them and resizes them."""

import dataclasses
import logging
from typing import Any

import numpy as np

from cail_jax.demos.drawing import with_frames
from cail_jax.demos.fit import check_widths, warn_of_a_lost_scene
from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.demos.reading import Budget, ReadOptions
from cail_jax.envs.catalog import is_file, is_foreign, open_environment, runs_code, short_name
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.environment import Environment
from cail_jax.envs.tasks import GOAL_TASKS, TASKS
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.resize import resized

_log = logging.getLogger(__name__)


def read_options_for(environment: Environment, **more: Any) -> ReadOptions:
    """Returns the options for reading demonstrations of the environment, with `more` laid over them."""
    rig = environment.rig
    joints = (rig.model.nq, rig.model.nv, rig.model.na) if rig else None
    known = ReadOptions(
        frame_seconds=environment.frame_seconds,
        action_range=environment.action_range,
        joints=joints,
        keeps_centre=bool(environment.camera and environment.camera.crops),
    )
    return dataclasses.replace(known, **more)


def renamed(demos: Demos, task: str, environment: Environment) -> Demos:
    """Returns the demonstrations under the name of `task`, if their arrays fit its environment."""
    name = short_name(task)
    check_widths(dataclasses.replace(demos, task=demos.task and name), environment)
    if (demos.task in TASKS | GOAL_TASKS or demos.task.endswith(")")) and demos.task != name:
        _log.warning(
            f"only the name changes; if these are {demos.task}'s states and rewards, they do not show {name}"
        )
    return dataclasses.replace(demos, task=name)


def drawn(demos: Demos, task: str | None, size: int | None, renderer: str | None) -> Demos:
    """Returns the demonstrations with their states drawn into `frames`."""
    if demos.qpos is None:
        raise UserError(
            "these demonstrations have no states to draw, which takes MuJoCo's qpos; leave out --pixels"
        )
    return with_frames(demos, environment_of(demos, task, size or EnvConfig.image_size, renderer))


def reframed(demos: Demos, size: int | None, renderer: str | None) -> Demos:
    """Returns the demonstrations with their frames at `size`, and `renderer` as what drew them."""
    if demos.qpos is not None or demos.frames is None:
        raise UserError("--size and --renderer say how to draw the states; add --pixels")
    if renderer and demos.renderer in ("raycast", "opengl") and renderer != demos.renderer:
        raise UserError(
            f"the frames are from {demos.renderer!r}, and without states they cannot be drawn again; "
            "leave out --renderer"
        )
    if renderer and renderer != demos.renderer:
        _log.info(f"nothing is drawn: the frames are stored as coming from {renderer}")
    frames = demos.frames
    if size and frames.shape[2:4] != (size, size):
        Budget(MAX_BYTES).spend(frames.shape[0] * frames.shape[1] * size * size * 3)
        frames = np.stack([resized(episode, size, size) for episode in frames])
    return dataclasses.replace(demos, frames=frames, renderer=renderer or demos.renderer)


def environment_of(demos: Demos, task: str | None, size: int, renderer: str | None) -> Environment:
    """Opens `task`, or else the one that the demonstrations name, with a camera that can draw them."""
    # A name inside a file is never followed to a path: a task file is code.
    is_known = demos.task in TASKS | GOAL_TASKS or demos.task.startswith("brax:") or is_foreign(demos.task)
    if not task and (is_file(demos.task) or runs_code(demos.task) or not is_known):
        raise UserError(f"{demos.task!r} is not a built-in task; say what to draw with --task")
    environment = open_environment(task or demos.task, Camera(size), renderer or EnvConfig.renderer)
    if not environment.renderer:
        raise UserError(f"{task or demos.task} draws its own images, so stored states cannot be drawn")
    warn_of_a_lost_scene(demos, environment)
    return environment
