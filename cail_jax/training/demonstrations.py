"""Fits demonstrations to a run: checks them, and draws them with the agent's own camera."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from cail_jax.data.demos import MAX_BYTES, Demos
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.envs.tasks import get_task
from cail_jax.render.raycast import Camera, to_grey
from cail_jax.types import ExpertImages, UserError


def check_fit(demos: Demos, config: ConfigDict, simulator: MjxSimulator) -> None:
    """Refuses demonstrations that a discriminator could tell from the agent by anything but behaviour."""
    if demos.task != config.task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {config.task!r}; change --task or --demos"
        )
    if config.action_repeat % demos.action_repeat:
        raise UserError(
            f"action_repeat {config.action_repeat} is no multiple of the file's {demos.action_repeat}; "
            "change it, or record demonstrations with `cail-jax expert --config.action_repeat=N`"
        )
    if demos.qpos is not None:
        _check_drawable(demos, simulator, config.image_size)
        return
    assert demos.frames is not None
    height, width = demos.frames.shape[2:4]
    if (demos.renderer, height, width) != (config.renderer, config.image_size, config.image_size):
        raise UserError(
            f"the demonstrations are {height}x{width} frames from {demos.renderer!r}, but the agent sees "
            f"{config.image_size}x{config.image_size} from {config.renderer!r}; use a file with states, "
            f"or draw one with `cail-jax demos convert SRC DST.npz --pixels --size {config.image_size}`"
        )
    if simulator.camera != Camera(config.image_size, grey=config.grey):
        raise UserError(
            "frames are drawn at the default supersample and shadows; keep those, or use a file with states"
        )


def _check_drawable(demos: Demos, simulator: MjxSimulator, size: int) -> None:
    if demos.qpos is None:
        raise UserError("these demonstrations have no states to draw; start from a file with 'qpos'")
    if demos.qpos.shape[-1] != simulator.qpos_dim:
        raise UserError(
            f"'qpos' has {demos.qpos.shape[-1]} columns but {demos.task} has {simulator.qpos_dim}; "
            "store MuJoCo's qpos, not the task's observation"
        )
    if demos.qpos[..., 0].size * size**2 * 3 > MAX_BYTES:
        raise UserError(
            f"at size {size} the frames would pass the limit of {MAX_BYTES >> 30} GiB; use a smaller size"
        )


def expert_images(demos: Demos, config: ConfigDict, simulator: MjxSimulator) -> ExpertImages:
    """An observation ending at every stored moment, its images as far apart as the agent's."""
    if demos.qpos is None:
        images = to_grey(demos.rows("frames")) if config.grey else demos.rows("frames")
    else:
        assert simulator.camera is not None
        images = simulator.draw_all(demos.rows("qpos"), simulator.camera)
    rows = demos.length + 1
    episode_start = np.repeat(np.cumsum(rows) - rows, rows)
    lags = config.action_repeat // demos.action_repeat * np.arange(config.frame_stack)[::-1]
    stacks = np.maximum(np.arange(len(images))[:, None] - lags, episode_start[:, None])
    return ExpertImages(images, stacks.astype(np.int32))


def with_frames(demos: Demos, size: int) -> Demos:
    """The same demonstrations with their states drawn too. Padding is black."""
    simulator = MjxSimulator(get_task(demos.task), None)
    _check_drawable(demos, simulator, size)
    assert demos.qpos is not None
    frames = np.zeros((*demos.qpos.shape[:2], size, size, 3), np.uint8)
    frames[demos.is_real("qpos")] = simulator.draw_all(demos.rows("qpos"), Camera(size))
    return dataclasses.replace(demos, frames=frames, renderer="raycast")
