"""What `cail-jax demos` does to stored demonstrations: names them, draws them and resizes them."""

import dataclasses
import sys
from pathlib import Path

import numpy as np

from cail_jax.configs.presets import DEFAULTS
from cail_jax.data.demos import MAX_BYTES, Demos
from cail_jax.data.reading import Budget
from cail_jax.data.resize import resized
from cail_jax.envs.catalog import AnyWorld, is_file, open_world, short_name
from cail_jax.envs.tasks import GOAL_TASKS, TASKS
from cail_jax.pictures.sheet import TILE, write_sheet
from cail_jax.render.camera import Camera
from cail_jax.training.demonstrations import check_widths, with_frames
from cail_jax.types import UserError


def renamed(demos: Demos, task: str) -> Demos:
    name, world = short_name(task), open_world(task, None, DEFAULTS["renderer"])
    check_widths(dataclasses.replace(demos, task=demos.task and name), world)
    if demos.task in TASKS | GOAL_TASKS and demos.task != name:
        print(
            f"cail-jax: warning: only the name changes; if these are {demos.task}'s states and rewards, "
            f"they do not show {name}",
            file=sys.stderr,
        )
    return dataclasses.replace(demos, task=name)


def drawn(demos: Demos, task: str | None, size: int | None, renderer: str | None) -> Demos:
    """With the states drawn into `frames`."""
    if demos.qpos is None:
        raise UserError("these demonstrations have frames, and no states to draw; leave out --pixels")
    return with_frames(demos, _world(demos, task, size or DEFAULTS["image_size"], renderer))


def reframed(demos: Demos, size: int | None, renderer: str | None) -> Demos:
    """With the frames at `size`, and `renderer` as what drew them."""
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


def draw_sheet(path: Path, demos: Demos, task: str | None, renderer: str | None) -> None:
    """A contact sheet of the frames, or else of the states."""
    viewer = None
    if demos.frames is None:
        world = _world(demos, task, TILE, renderer)
        check_widths(demos, world)
        viewer = world.viewer
    write_sheet(path, demos, viewer)


def _world(demos: Demos, task: str | None, size: int, renderer: str | None) -> AnyWorld:
    # A name inside a file is never followed to a path: a task file is code.
    if not task and (
        is_file(demos.task) or not (demos.task in TASKS | GOAL_TASKS or demos.task.startswith("brax:"))
    ):
        raise UserError(f"{demos.task!r} is not a built-in task; say what to draw with --task")
    return open_world(task or demos.task, Camera(size), renderer or DEFAULTS["renderer"])
