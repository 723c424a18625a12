"""What `cail-jax demos` does to stored demonstrations: names them, draws them and resizes them."""

import dataclasses
import sys

import numpy as np

from cail_jax.demos.drawing import with_frames
from cail_jax.demos.fit import check_widths
from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.demos.reading import Budget
from cail_jax.demos.resize import resized
from cail_jax.envs.catalog import AnyEnvironment, is_file, open_environment, short_name
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.tasks import GOAL_TASKS, TASKS
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera


def renamed(demos: Demos, task: str) -> Demos:
    name, environment = short_name(task), open_environment(task, None, EnvConfig.renderer)
    check_widths(dataclasses.replace(demos, task=demos.task and name), environment)
    if demos.task in TASKS | GOAL_TASKS and demos.task != name:
        print(
            f"cail-jax: warning: only the name changes; if these are {demos.task}'s states and rewards, "
            f"they do not show {name}",
            file=sys.stderr,
        )
    return dataclasses.replace(demos, task=name)


def drawn(demos: Demos, task: str | None, size: int | None, renderer: str | None) -> Demos:
    """Returns the demonstrations with their states drawn into `frames`."""
    if demos.qpos is None:
        raise UserError("these demonstrations have frames, and no states to draw; leave out --pixels")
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
        print(f"nothing is drawn: the frames are stored as coming from {renderer}", file=sys.stderr)
    frames = demos.frames
    if size:
        Budget(MAX_BYTES).spend(frames.shape[0] * frames.shape[1] * size * size * 3)
        frames = np.stack([resized(episode, size, size) for episode in frames])
    return dataclasses.replace(demos, frames=frames, renderer=renderer or demos.renderer)


def environment_of(demos: Demos, task: str | None, size: int, renderer: str | None) -> AnyEnvironment:
    # A name inside a file is never followed to a path: a task file is code.
    if not task and (
        is_file(demos.task) or not (demos.task in TASKS | GOAL_TASKS or demos.task.startswith("brax:"))
    ):
        raise UserError(f"{demos.task!r} is not a built-in task; say what to draw with --task")
    return open_environment(task or demos.task, Camera(size), renderer or EnvConfig.renderer)
