"""Fits demonstrations to a run: checks them, and draws them with the agent's own camera."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from cail_jax.configs.build import CHOICES
from cail_jax.data.demos import MAX_BYTES, Demos
from cail_jax.envs.catalog import AnyWorld, short_name
from cail_jax.methods import get_method
from cail_jax.render.camera import Camera, to_grey
from cail_jax.types import ExpertImages, UserError


def check_task(demos: Demos, task: str) -> None:
    if demos.task != task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {task!r}; change the task or --demos, "
            "or if only the name is wrong, run `cail-jax demos convert SRC DST.npz --task TASK`"
        )


def check_fit(demos: Demos, config: ConfigDict, world: AnyWorld) -> None:
    """Refuses demonstrations that a discriminator could tell from the agent by anything but behaviour."""
    check_task(demos, short_name(config.task))
    if config.action_repeat % demos.action_repeat:
        can_match = world.episode_frames % demos.action_repeat == 0
        match = f"set --config.action_repeat={demos.action_repeat}, or " * can_match
        raise UserError(
            f"action_repeat {config.action_repeat} is no multiple of the file's {demos.action_repeat}; "
            f"{match}record demonstrations with "
            f"`cail-jax expert --config.action_repeat={config.action_repeat}`"
        )
    _check_steps(demos, config, world)
    if demos.qpos is not None:
        _check_drawable(demos, world)
        return
    assert demos.frames is not None and world.viewer
    if demos.renderer not in CHOICES["renderer"]:
        raise UserError(
            f"the frames' 'renderer' is {demos.renderer!r}, but the agent can only see through 'raycast' or "
            "'opengl'; store 'opengl' if MuJoCo or dm_control drew them, or store 'qpos'"
        )
    height, width, size = *demos.frames.shape[2:4], config.image_size
    if (demos.renderer, height, width) != (config.renderer, size, size):
        raise UserError(
            f"the demonstrations are {height}x{width} frames from {demos.renderer!r}, but the agent sees "
            f"{size}x{size} from {config.renderer!r}; set --config.renderer and --config.image_size to "
            "match, or if you have their states, draw those with "
            f"`cail-jax demos convert SRC DST.npz --pixels --renderer {config.renderer} --size {size}`"
        )
    if world.viewer.camera != Camera(size, grey=config.grey):
        raise UserError(
            "frames are drawn at the default supersample, shadows and reflections; keep those, "
            "or use a file with states"
        )


def _check_steps(demos: Demos, config: ConfigDict, world: AnyWorld) -> None:
    sight = get_method(config.method).sight
    if sight != "observations" and demos.length.max() * demos.action_repeat < config.action_repeat:
        raise UserError(
            f"{config.method} needs whole agent steps, but no demonstration lasts {config.action_repeat} "
            "frames; lower --config.action_repeat, or record longer ones"
        )
    if sight != "actions":
        return
    if demos.action is None:
        raise UserError(
            f"{config.method} needs the expert's actions, but the file has no 'action'; store them, or "
            "choose a method that learns from pixels alone, such as cail"
        )
    if demos.action.shape[-1] != world.action_dim:
        raise UserError(
            f"'action' has {demos.action.shape[-1]} columns but {demos.task} has {world.action_dim} "
            "actuators; check the task"
        )


def check_widths(demos: Demos, world: AnyWorld) -> None:
    """Refuses states of another model."""
    if demos.qpos is not None and world.studio and demos.qpos.shape[-1] != world.studio.model.nq:
        raise UserError(
            f"'qpos' has {demos.qpos.shape[-1]} columns but {demos.task} has {world.studio.model.nq}; "
            "check the task, and store MuJoCo's qpos, not the task's observation"
        )


def _check_drawable(demos: Demos, world: AnyWorld) -> None:
    assert world.viewer
    if demos.qpos is None:
        raise UserError("these demonstrations have no states to draw; start from a file with 'qpos'")
    check_widths(demos, world)
    size = world.viewer.camera.size
    if demos.qpos[..., 0].size * size**2 * 3 > MAX_BYTES:
        raise UserError(
            f"at size {size} the frames would pass the limit of {MAX_BYTES >> 30} GiB; use a smaller size"
        )


def expert_images(demos: Demos, config: ConfigDict, world: AnyWorld) -> ExpertImages:
    """What the run's method sees of the demonstrations."""
    return arrange(drawn_rows(demos, config, world, slice(None)), demos, config)


def drawn_rows(demos: Demos, config: ConfigDict, world: AnyWorld, rows: slice | np.ndarray) -> np.ndarray:
    """Some of the stored moments, counted through all episodes, as the agent would see them."""
    if demos.qpos is None:
        frames = demos.rows("frames")[rows]
        return to_grey(frames) if config.grey else frames
    assert world.viewer
    return world.viewer.draw_all(demos.rows("qpos")[rows])


def arrange(images: np.ndarray, demos: Demos, config: ConfigDict) -> ExpertImages:
    """An observation ending at every stored moment, its images as far apart as the agent's.

    Pairs and actions start from every moment that has a whole agent step after it.
    """
    rows, stride = demos.length + 1, config.action_repeat // demos.action_repeat
    episode_start = np.repeat(np.cumsum(rows) - rows, rows)
    lags = stride * np.arange(config.frame_stack)[::-1]
    stacks = np.maximum(np.arange(len(images))[:, None] - lags, episode_start[:, None]).astype(np.int32)
    sight = get_method(config.method).sight
    if sight == "observations":
        return ExpertImages(images, stacks)
    starts = np.flatnonzero(episode_start[:-stride] == episode_start[stride:])
    if sight == "pairs":
        return ExpertImages(images, np.hstack([stacks[starts], stacks[starts + stride]]))
    # Each episode has one action fewer than it has images.
    first_action = starts - np.repeat(np.arange(len(rows)), rows)[starts]
    actions = demos.rows("action")[first_action[:, None] + np.arange(stride)]
    return ExpertImages(images, stacks[starts], actions.mean(axis=1, dtype=np.float32))


def with_frames(demos: Demos, world: AnyWorld) -> Demos:
    """The same demonstrations with their states drawn too. Padding is black."""
    _check_drawable(demos, world)
    assert demos.qpos is not None and world.studio and world.viewer
    frames = np.zeros((*demos.qpos.shape[:2], *world.viewer.camera.shape), np.uint8)
    frames[demos.is_real("qpos")] = world.viewer.draw_all(demos.rows("qpos"))
    return dataclasses.replace(demos, frames=frames, renderer=world.studio.renderer)


def expert_return(demos: Demos | None, world: AnyWorld) -> dict[str, float]:
    """The mean over whole episodes, which alone compare with a policy's return."""
    if demos is None or (returns := demos.returns()) is None:
        return {}
    whole = world.terminates | (demos.length * demos.action_repeat == world.episode_frames)
    return {"expert_return": returns[whole].mean()} if whole.any() else {}
