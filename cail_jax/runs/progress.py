"""Records a run while it trains: its rows of metrics, its checkpoints, its pictures and any alarm."""

import contextlib
import logging
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from cail_jax.agents.agent import Agent
from cail_jax.runs.alarms import LooksAlarm, stalled, unmoved
from cail_jax.runs.checkpoint import Checkpoints, best_so_far
from cail_jax.runs.checksums import list_checkpoints
from cail_jax.runs.illustrate import Illustrator
from cail_jax.runs.imitation_score import Recordings
from cail_jax.runs.loop import Report
from cail_jax.runs.writer import RunWriter
from cail_jax.types import PyTree

_log = logging.getLogger(__name__)


def record_progress(
    reports: Iterable[Report],
    agent: Agent,
    config: ConfigDict,
    writers: Mapping[int, RunWriter],
    illustrator: Illustrator,
    looks_alarm: LooksAlarm | None,
) -> dict[int, Report]:
    """Logs each report to its seed's writer, and checkpoints each evaluation. Returns each seed's last one.

    A host without `writers` only consumes the reports, which is what drives its training.
    """
    warned, evaluations = set(), {}
    with contextlib.ExitStack() as stack:
        stores = {
            seed: stack.enter_context(contextlib.closing(Checkpoints(writer.folder / "checkpoints")))
            for seed, writer in writers.items()
        }
        best = {
            seed: best_so_far(writer.folder).get("best_imitation_score", -np.inf)
            for seed, writer in writers.items()
        }
        for report in (report for report in reports if writers):
            seed, row, state, episodes = report
            writers[seed].log(row)
            folder, rows = writers[seed].folder, writers[seed].rows
            alarms = {"stalled": stalled(rows), "unmoved": unmoved(rows, config.total_frames)}
            if episodes is not None:
                evaluations[seed], weights = report, {"policy": agent.policy(state), "agent": state}
                stores[seed].save(row["env_frames"], **weights)
                score = row.get("imitation_score")
                if score is not None and score >= best[seed]:
                    _replace_best(folder / "best", row["env_frames"], score, weights)
                    best[seed] = score
                illustrator.evaluation(folder, seed, rows, episodes)
                if looks_alarm and row["updates"]:
                    alarms["looks"] = looks_alarm(state, Recordings.of_play(episodes))
            for name, warning in alarms.items():
                if warning and (seed, name) not in warned:
                    warned.add((seed, name))
                    _log.warning(f"{folder}: {warning}")
    return evaluations


def _replace_best(folder: Path, env_frames: int, score: float, weights: Mapping[str, PyTree]) -> None:
    for path in list_checkpoints(folder):
        if int(path.name) > env_frames:  # It is from after the save that the run continues from.
            shutil.rmtree(path)
    with contextlib.closing(Checkpoints(folder)) as store:
        store.save(env_frames, **weights, score={"imitation_score": np.array(score, float)})
