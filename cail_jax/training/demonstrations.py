"""Fits demonstrations to a run: checks them, and draws them with the agent's own camera."""

import dataclasses
import os
import sys
from collections.abc import Collection

import numpy as np
from ml_collections import ConfigDict

from cail_jax.configs.build import CHOICES, make_config
from cail_jax.data.demos import MAX_BYTES, UNKNOWN_RENDERER, Demos, load_demos
from cail_jax.data.resize import resized
from cail_jax.envs.catalog import AnyWorld, short_name
from cail_jax.methods import get_method
from cail_jax.render.camera import Camera, to_grey
from cail_jax.types import ExpertImages, UserError

LOOKS = "renderer", "shadows", "reflections"
_FRAMES_A_RETURN_MAY_LACK = 0.002
"""As a share of an episode. ROT's file lacks the last of 500 steps."""
_EARLY = 1 / 12
"""The part of an episode in which an expert gets up, or gets going."""


def check_task(demos: Demos, task: str) -> None:
    if demos.task and demos.task != task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {task!r}; change the task or --demos, "
            "or if only the name is wrong, run `cail-jax demos convert SRC DST.npz --task TASK`"
        )


def match_renderer(config: ConfigDict, *, may_choose: Collection[str], allow_gap: bool = False) -> ConfigDict:
    """Stops a run whose demonstrations a discriminator could tell from the agent by their looks alone.

    Returns `config`, with those of `LOOKS` that it `may_choose` set to theirs, and says what it assumes.
    """
    # A run reports a missing file itself, and needs none once it is complete.
    is_seen = get_method(config.method).takes_demos and config.observation == "pixels"
    if not is_seen or not os.path.exists(os.path.expanduser(config.demos)):
        return config
    demos = load_demos(config.demos)
    check_task(demos, short_name(config.task))
    if demos.qpos is not None or demos.frames is None:
        return config
    notes = []
    if not demos.task:
        notes.append(
            f"the demonstrations name no task; taking them as {short_name(config.task)}, "
            f"with an image every {demos.action_repeat} frames"
        )
    for name in ("shadows", "reflections"):
        if name in may_choose and not config[name]:
            config = make_config(config.to_dict(), {name: True})
            notes.append(f"{name} on, as in the demonstrations' frames")
    if (
        "renderer" in may_choose
        and demos.renderer in CHOICES["renderer"]
        and demos.renderer != config.renderer
    ):
        config = make_config(config.to_dict(), {"renderer": demos.renderer})
        notes.append(f"renderer {config.renderer}, which drew the demonstrations")
    if gap := _renderer_gap(demos, config):
        cause, cure = gap
        danger = f"{cause}, so the expert can be told from the agent by looks alone, and learning may fail"
        if not allow_gap:
            raise UserError(f"{config.demos}: {danger}; {cure}. To train anyway, add --allow-renderer-gap")
        notes.append(f"cail-jax: warning: {danger}")
    height, width = demos.frames.shape[2:4]
    if (side := min(height, width)) != config.image_size:
        notes.append(
            f"cail-jax: warning: the demonstrations' {width}x{height} frames are resized to "
            f"{config.image_size}x{config.image_size}, which makes their edges differ from the agent's; "
            f"frames of that size, or --config.image_size={side}, would not"
        )
    print(*(f"{note}\n" for note in notes), sep="", end="", file=sys.stderr)
    return config


def _renderer_gap(demos: Demos, config: ConfigDict) -> tuple[str, str] | None:
    """The cause and its cure."""
    if demos.renderer not in CHOICES["renderer"]:
        origin = "do not say what drew them"
        if demos.renderer != UNKNOWN_RENDERER:
            origin = f"are from {demos.renderer!r}, which the agent cannot see through"
        return (
            f"the frames {origin}",
            "if MuJoCo or dm_control drew them, store that with "
            "`cail-jax demos convert SRC DST.npz --renderer opengl`, or else use a file with states",
        )
    if demos.renderer != config.renderer:
        return (
            f"the frames are from {demos.renderer!r} but the agent sees through {config.renderer!r}",
            f"set --config.renderer={demos.renderer}, or use a file with states",
        )
    if Camera(0, config.supersample, config.shadows, config.reflections) != Camera(0):
        return (
            "frames are drawn at the default supersample, shadows and reflections, but the agent's are not",
            "set supersample to 2 and the other two to true, or use a file with states",
        )
    return None


def check_fit(demos: Demos, config: ConfigDict, world: AnyWorld) -> None:
    """Refuses demonstrations that the run cannot use. `match_renderer` judges their looks."""
    check_task(demos, short_name(config.task))
    if config.action_repeat % demos.action_repeat:
        can_match = world.episode_frames % demos.action_repeat == 0
        match = f"set --config.action_repeat={demos.action_repeat}, or " * can_match
        cure = f"record demonstrations with `cail-jax expert --config.action_repeat={config.action_repeat}`"
        if not demos.task:
            cure = (
                "if that is wrong, store theirs with `cail-jax demos convert SRC DST.npz --action-repeat N`"
            )
        raise UserError(
            f"action_repeat {config.action_repeat} is no multiple of the file's {demos.action_repeat}; "
            f"{match}{cure}"
        )
    _check_steps(demos, config, world)
    check_widths(demos, world)
    _check_room(demos, config.image_size)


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
    _check_action_width(demos, world)


def _check_action_width(demos: Demos, world: AnyWorld) -> None:
    if demos.action is not None and demos.action.shape[-1] != world.action_dim:
        raise UserError(
            f"'action' has {demos.action.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{world.action_dim} actuators; check the task"
        )


def check_widths(demos: Demos, world: AnyWorld) -> None:
    """Refuses states of another model, and its actions where no name vouches for them."""
    if demos.qpos is not None and world.studio and demos.qpos.shape[-1] != world.studio.model.nq:
        raise UserError(
            f"'qpos' has {demos.qpos.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{world.studio.model.nq}; check the task, and store MuJoCo's qpos, not the task's observation"
        )
    if not demos.task:
        _check_action_width(demos, world)


def _check_room(demos: Demos, size: int) -> None:
    if demos.is_real("frames" if demos.qpos is None else "qpos").size * size**2 * 3 > MAX_BYTES:
        raise UserError(
            f"at size {size} the frames would pass the limit of {MAX_BYTES >> 30} GiB; use a smaller size"
        )


def expert_images(demos: Demos, config: ConfigDict, world: AnyWorld) -> ExpertImages:
    """What the run's method sees of the demonstrations."""
    return arrange(drawn_rows(demos, config, world, slice(None)), demos, config)


def drawn_rows(demos: Demos, config: ConfigDict, world: AnyWorld, rows: slice | np.ndarray) -> np.ndarray:
    """Some of the stored moments, counted through all episodes, as the agent would see them."""
    if demos.qpos is None:
        assert demos.frames is not None
        stored = [demos.frames[episode, row] for episode, row in np.argwhere(demos.is_real("frames"))[rows]]
        frames = resized(stored, config.image_size, config.image_size)
        return to_grey(frames) if config.grey else frames
    assert world.viewer
    return world.viewer.draw_all(demos.rows("qpos")[rows])


def arrange(images: np.ndarray, demos: Demos, config: ConfigDict) -> ExpertImages:
    """An observation ending at every stored moment, its images as far apart as the agent's.

    Pairs and actions start from every moment that has a whole agent step after it. Early moments are
    repeated for `early_expert_share`.
    """
    rows, stride = demos.length + 1, config.action_repeat // demos.action_repeat
    episode_start = np.repeat(np.cumsum(rows) - rows, rows)
    lags = stride * np.arange(config.frame_stack)[::-1]
    stacks = np.maximum(np.arange(len(images))[:, None] - lags, episode_start[:, None]).astype(np.int32)
    sight = get_method(config.method).sight
    elapsed, length = np.arange(len(images)) - episode_start, np.repeat(demos.length, rows)
    starts = np.flatnonzero(elapsed + (0 if sight == "observations" else stride) <= length)
    starts = _favoured(starts, elapsed[starts] <= _EARLY * length[starts], config.early_expert_share)
    if sight == "observations":
        return ExpertImages(images, stacks[starts])
    if sight == "pairs":
        return ExpertImages(images, np.hstack([stacks[starts], stacks[starts + stride]]))
    # Each episode has one action fewer than it has images.
    first_action = starts - np.repeat(np.arange(len(rows)), rows)[starts]
    actions = demos.rows("action")[first_action[:, None] + np.arange(stride)]
    return ExpertImages(images, stacks[starts], actions.mean(axis=1, dtype=np.float32))


def _favoured(rows: np.ndarray, is_early: np.ndarray, share: float) -> np.ndarray:
    """`rows`, and then the early ones over again until they make up `share` of all."""
    wanted = round(share / (1 - share) * np.sum(~is_early))
    return np.hstack([rows, np.resize(rows[is_early], max(0, wanted - np.sum(is_early)))])


def with_frames(demos: Demos, world: AnyWorld) -> Demos:
    """The same demonstrations with their states drawn too. Padding is black."""
    assert demos.qpos is not None and world.studio and world.viewer
    check_widths(demos, world)
    _check_room(demos, world.viewer.camera.size)
    frames = np.zeros((*demos.qpos.shape[:2], *world.viewer.camera.shape), np.uint8)
    frames[demos.is_real("qpos")] = world.viewer.draw_all(demos.rows("qpos"))
    return dataclasses.replace(demos, frames=frames, renderer=world.studio.renderer)


def expert_return(demos: Demos | None, world: AnyWorld) -> dict[str, float]:
    """The mean over whole episodes, which alone compare with a policy's return."""
    if demos is None or (returns := demos.returns()) is None:
        return {}
    lacking = 1 - demos.length * demos.action_repeat / world.episode_frames
    whole = world.terminates | ((lacking >= 0) & (lacking.round(6) <= _FRAMES_A_RETURN_MAY_LACK))
    return {"expert_return": returns[whole].mean()} if whole.any() else {}
