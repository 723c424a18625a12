"""A video of a policy beside the expert or its goal."""

import math
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw

from cail_jax.demos.format import Demos
from cail_jax.envs.rig import CameraRig
from cail_jax.errors import UserError
from cail_jax.files import check_new, write_whole
from cail_jax.render.camera import Camera

_SIZE = 192
_FPS = 10
_MOST_SECONDS = 60
_OPTIONS: dict[str, dict[str, Any]] = {
    ".mp4": {"plugin": "pyav", "codec": "libx264", "fps": _FPS},
    ".gif": {"plugin": "pillow", "duration": 1000 / _FPS, "loop": 0},
}


def check_video_path(path: Path) -> None:
    """Raises `UserError` unless `path` is a new MP4 or GIF file."""
    if path.suffix.lower() not in _OPTIONS:
        raise UserError(f"cannot write a video to {path}; end its name in {' or '.join(_OPTIONS)}")
    check_new(path)


class VideoWriter:
    """Draws videos of one model. Making one raises `UserError` if the model cannot be drawn."""

    def __init__(self, rig: CameraRig) -> None:
        self._renderer, self._frame_seconds = rig.renderer(Camera(_SIZE)), rig.frame_seconds

    def write(
        self,
        path: Path,
        qpos: np.ndarray,
        action_repeat: int,
        beside: Demos | np.ndarray | None,
        scenes: np.ndarray | None = None,
        seconds: float = math.inf,
    ) -> None:
        """Writes up to a minute of an episode, in real time.

        Args:
            path: An MP4 or GIF file.
            qpos: The positions at each agent step, (T+1, nq).
            action_repeat: The frames in an agent step.
            beside: A goal's `qpos`, (nq,), or demonstrations, whose first plays and then holds its last
                image.
            scenes: The episode's scenes, (T+1, width), if the task has any.
            seconds: A shorter limit.
        """
        ticks = np.arange(0, (len(qpos) - 1) * action_repeat + 1, 1 / (_FPS * self._frame_seconds))
        frames = ticks[: int(min(seconds, _MOST_SECONDS) * _FPS) + 1].round().astype(int)
        rows = np.minimum(frames // action_repeat, len(qpos) - 1)
        clips = {"policy": self._renderer.draw_all(qpos[rows], None if scenes is None else scenes[rows])}
        if isinstance(beside, np.ndarray):
            goal = self._renderer.draw_all(beside[None], None if scenes is None else scenes[:1])
            # A dimmed copy shows only where the goal's pose is brighter than the scene.
            clips = {
                "policy": np.maximum(clips["policy"], goal // 2),
                "goal": goal.repeat(len(frames), axis=0),
            }
        elif demos := beside:
            rows = np.minimum(frames // demos.action_repeat, demos.length[0])
            if demos.qpos is not None:
                theirs = None if demos.scene is None else demos.scene[0, rows]
                clips["expert"] = self._renderer.draw_all(demos.qpos[0, rows], theirs)
            elif demos.frames is not None:
                clips["expert"] = demos.frames[0, rows]
        _write_clips(path, clips)


def write_images(path: Path, images: np.ndarray, step_seconds: float, seconds: float) -> None:
    """Writes an episode's images, (T, H, W, C), in real time, or one a picture if `step_seconds` is 0."""
    rows = np.arange(0, len(images), 1 / (_FPS * step_seconds) if step_seconds else 1).astype(int)
    _write_clips(path, {"policy": images[rows[: int(seconds * _FPS) + 1]]})


def _write_clips(path: Path, clips: dict[str, np.ndarray]) -> None:
    panels = [[_titled(image, title) for image in clip] for title, clip in clips.items()]
    suffix = path.suffix.lower()
    images = np.concatenate(panels, axis=2)
    write_whole(path, iio.imwrite("<bytes>", images, extension=suffix, **_OPTIONS[suffix]))


def _titled(pixels: np.ndarray, title: str) -> np.ndarray:
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))).resize((_SIZE, _SIZE))
    ImageDraw.Draw(image).text((6, 4), title, font_size=14)
    return np.asarray(image)
