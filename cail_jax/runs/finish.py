"""Completes a trained run with its learning curve, its video and `summary.json` (docs/formats.md)."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax.agents.agent import Agent
from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import Demos
from cail_jax.envs.catalog import short_name
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError, one_line
from cail_jax.methods.configs import reads_own_state, shown_name
from cail_jax.parallel import peak_bytes
from cail_jax.pictures.video import VideoWriter
from cail_jax.runs import resume
from cail_jax.runs.folder import Row
from cail_jax.runs.loop import Loop, Report
from cail_jax.runs.playback import film
from cail_jax.runs.provenance import read_provenance
from cail_jax.runs.writer import RunWriter

_log = logging.getLogger(__name__)


class Finisher:
    """Completes trained runs. It is made before training, so that a model that cannot be drawn fails early.

    A run from states needs no camera, and goes without a video instead.
    """

    def __init__(self, environment: Environment, demos: Demos | None, agent: Agent, seeds: int) -> None:
        self._environment, self._demos, self._agent, self._seeds = environment, demos, agent, seeds
        self._video_writer = None
        try:
            self._video_writer = VideoWriter(environment.rig) if environment.rig else None
        except UserError as error:
            if environment.camera:
                raise
            _say_missing("video", error)

    def finish(self, config: ConfigDict, writer: RunWriter, loop: Loop, final: Report) -> None:
        """Writes one seed's pictures and summary, given its last evaluation, and removes its saves."""
        assert final.episodes is not None
        out, summary = writer.folder, summarise(config, final.row, loop.compile_s, self._seeds)
        summary |= expert_return(self._demos, self._environment)
        if final.episodes.outcome:
            at_random = loop.evaluate(self._agent.policy(final.agent), config.seed, at_random=True)
            summary["random_success_rate"] = at_random.goal_scores["success_rate"]
        elif summary.get("expert_return", 1) <= 0:
            # Zero is no floor for such returns, so a report measures the share of the expert's from here.
            at_random = loop.evaluate(self._agent.policy(final.agent), config.seed, at_random=True)
            summary["random_return"] = at_random.mean_and_deviation[0]
        if extended_at := read_provenance(out).extended_at:
            summary["extended_at"] = list(extended_at)
        if self._environment.has_reward:
            with _optional("learning curve"):
                from cail_jax.pictures.curves import plot_returns  # Matplotlib is slow to load.

                title = f"{short_name(config.task)}, {config.preset} preset, seed {config.seed}"
                path, label = out / "learning_curve.png", shown_name(config)
                plot_returns(path, writer.rows, label, title, summary.get("expert_return"))
        if self._video_writer:
            with _optional("video"):
                film(self._video_writer, out / "video.mp4", final.episodes, config, self._demos)
        writer.finish(summary)
        resume.discard(out)


def summarise(
    config: ConfigDict, evaluation: Row, compile_s: float, seeds_at_once: int = 1
) -> dict[str, Any]:
    """Returns what `summary.json` says of any run, given the row of the evaluation that stands for it."""
    return {
        **{name: config[name] for name in ("method", "task", "preset", "backend", "renderer", "seed")},
        "reads_own_state": reads_own_state(config),
        **evaluation,
        "compile_s": round(compile_s, 3),
        "frames_per_s": evaluation["env_frames"] / (evaluation["wall_s"] - compile_s),
        "seeds_at_once": seeds_at_once,
        "device": jax.local_devices()[0].device_kind,
        "peak_memory_mb": round(peak_bytes() / 1e6),
    }


@contextlib.contextmanager
def _optional(picture: str) -> Iterator[None]:
    """Lets a trained run be completed, whatever keeps one of its pictures from being drawn."""
    try:
        yield
    except Exception as error:
        _say_missing(picture, error)


def _say_missing(picture: str, error: Exception) -> None:
    cause = error if isinstance(error, UserError) else one_line(error)
    _log.info(f"there will be no {picture}: {cause}")
