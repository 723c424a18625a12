"""Draws a run's pictures: its learning curve, its videos, and the expert's images beside the agent's."""

import contextlib
import logging
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import Demos
from cail_jax.envs.catalog import short_name
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError, one_line
from cail_jax.methods.configs import shown_name
from cail_jax.pictures.sheet import write_comparison
from cail_jax.pictures.video import VideoWriter, write_images
from cail_jax.runs.evaluate import Episodes
from cail_jax.runs.folder import Row
from cail_jax.runs.imitation_score import Recordings

_log = logging.getLogger(__name__)

_CLIP_SECONDS, _COMPARED_EPISODES = 8, 3


def film(
    video_writer: VideoWriter,
    path: Path,
    played: Episodes,
    config: ConfigDict,
    demos: Demos | None,
    seconds: float = math.inf,
) -> None:
    """Writes a video of the first episode, beside its goal or else the first of any demonstrations."""
    goals = played.outcome and played.outcome.goal_qpos
    beside = demos if goals is None else goals[0]
    video_writer.write(path, played.first_qpos, config.action_repeat, beside, played.first_scenes, seconds)


class Illustrator:
    """Draws a run's pictures. It is made before training, so that a model that cannot be drawn fails early.

    A run from states needs no camera, and goes without videos instead. No picture that fails stops a run.
    """

    def __init__(self, config: ConfigDict, environment: Environment, demos: Demos | None) -> None:
        self._config, self._environment, self._missing = config, environment, set[str]()
        self._demos, self._video_writer = None if environment.has_goals else demos, None
        self._thread: ThreadPoolExecutor | None = None
        self._drawing: dict[int, Future[None]] = {}
        self.seen_demos: Recordings | None = None
        """The demonstrations as the networks see them, in a run that imitates."""
        try:
            self._video_writer = VideoWriter(environment.rig) if environment.rig else None
        except UserError as error:
            if environment.camera:
                raise
            self._say_missing("video", error)

    def comparison(self, folder: Path, played: Recordings) -> None:
        """Writes `comparison.png`, in a run that imitates images."""
        if not (self.seen_demos and self._environment.camera):
            return
        with self._optional("comparison of the images"):
            both = zip(
                _first_camera(self.seen_demos), _first_camera(played), range(_COMPARED_EPISODES), strict=False
            )
            write_comparison(folder / "comparison.png", [pair[:2] for pair in both])

    @contextlib.contextmanager
    def on_a_thread(self) -> Iterator[None]:
        """In the block, `evaluation` waits only for that seed's previous pictures. Its end waits for all."""
        with ThreadPoolExecutor(1) as self._thread:
            yield
        self._thread = None
        while self._drawing:
            self._drawing.popitem()[1].result()

    def evaluation(self, folder: Path, seed: int, rows: list[Row], played: Episodes) -> None:
        """Draws the curve of `rows`, and the comparison and a short video of their last evaluation."""
        if self._thread:
            if seed in self._drawing:
                self._drawing[seed].result()
            self._drawing[seed] = self._thread.submit(self._draw_evaluation, folder, seed, list(rows), played)
        else:
            self._draw_evaluation(folder, seed, rows, played)

    def _draw_evaluation(self, folder: Path, seed: int, rows: list[Row], played: Episodes) -> None:
        if not len(played.length):
            return
        config, seen = self._config, Recordings.of_play(played)
        self.comparison(folder, seen)
        with self._optional("learning curve"):
            from cail_jax.pictures.curves import plot_returns  # Matplotlib is slow to load.

            title = f"{short_name(config.task)}, {config.preset} preset, seed {seed}"
            expert = expert_return(self._demos, self._environment).get("expert_return")
            has_goals = self._environment.has_goals
            plot_returns(folder / "learning_curve.png", rows, shown_name(config), title, expert, has_goals)
        path = folder / "videos" / f"{rows[-1]['env_frames']}.mp4"
        with self._optional("video"):
            if self._video_writer or self._environment.camera:
                path.parent.mkdir(exist_ok=True)
            if self._video_writer:
                film(self._video_writer, path, played, config, self._demos, _CLIP_SECONDS)
            elif self._environment.camera:
                step_seconds = self._environment.frame_seconds * config.action_repeat
                write_images(path, _first_camera(seen)[0], step_seconds, _CLIP_SECONDS)

    def final_video(self, folder: Path, played: Episodes) -> None:
        """Writes `video.mp4`, if the task has a model to draw."""
        if self._video_writer:
            with self._optional("video"):
                film(self._video_writer, folder / "video.mp4", played, self._config, self._demos)

    @contextlib.contextmanager
    def _optional(self, picture: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say_missing(picture, error)

    def _say_missing(self, picture: str, error: Exception) -> None:
        if picture not in self._missing:
            _log.info(
                f"there will be no {picture}: {error if isinstance(error, UserError) else one_line(error)}"
            )
        self._missing.add(picture)


def _first_camera(episodes: Recordings) -> list[np.ndarray]:
    """Returns each episode's images."""
    return np.split(jax.tree.leaves(episodes.images)[0], np.cumsum(episodes.rows))[:-1]
