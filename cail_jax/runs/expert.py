"""Trains an expert from states, and records its demonstrations."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cail_jax.config.fields import part
from cail_jax.config.run import RunConfig
from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import OWN_RENDERER, Demos, load_demos, save_demos
from cail_jax.envs.catalog import short_name
from cail_jax.envs.environment import Environment, VectorEnv
from cail_jax.errors import UserError
from cail_jax.learning.learner import Learner
from cail_jax.learning.memory import check_room
from cail_jax.runs import resume
from cail_jax.runs.assemble import check_rewarded, make_env, make_environment, make_learner, with_backend
from cail_jax.runs.checkpoint import Checkpoints
from cail_jax.runs.evaluate import Episodes
from cail_jax.runs.finish import summarise
from cail_jax.runs.folder import is_finished, with_stored_backend
from cail_jax.runs.loop import Between, Loop, Report
from cail_jax.runs.precision import check_precision
from cail_jax.runs.trust import remember_code
from cail_jax.runs.writer import RunWriter, check_usable
from cail_jax.types import PyTree

_log = logging.getLogger(__name__)

# The stream of start states that is recorded. Evaluations, which choose the policy, take stream 0.
_RECORDED = 1


def train_expert(config: ConfigDict, out: Path) -> Demos:
    """Trains an expert in the folder `out`, and returns the demonstrations that it stores there.

    They are of the best policy, from starts that played no part in choosing it. A folder that holds the same
    run is continued, or left alone if it is complete.
    """
    started = time.monotonic()
    check_usable(out, config)
    check_precision(config, out)
    remember_code(config)
    if is_finished(out):
        _log.info(f"{out} is already complete")
        return load_demos(str(out / "demos.npz"))
    environment = make_environment(config)
    check_rewarded(config, environment)
    if not environment.prepare_recording(config.image_size):
        raise UserError(
            f"{config.task} has no MuJoCo model, so it has no states to record; choose another task"
        )
    config = with_backend(with_stored_backend(config, out), environment)
    learner = make_learner(config, environment.with_hint())
    check_room(learner)
    with contextlib.closing(RunWriter(out, config, learner.spec)) as writer:
        loop = _ExpertLoop(learner, part(RunConfig, config), make_env(config, environment), started)
        writer.reopen(config, 0)
        _train(loop, learner, writer, config.save_every_s)
        (row,) = (
            row for row in writer.rows if "eval_return" in row and row["env_frames"] == loop.best_frames
        )
        policy = learner.agent.policy(loop.best_agent)
        played = loop.evaluate(policy, config.seed, _RECORDED, records_all=True)
        demos = _recorded(played, config, environment, out)
        save_demos(demos, out / "demos.npz")
        writer.finish(
            summarise(config, row, loop.best_compile_s) | _scores(demos, environment, loop, policy, config)
        )
        resume.discard(out)
    return demos


class _ExpertLoop(Loop):
    """A loop that evaluates in `judge`, which has no hint, and saves the best agent with its snapshots."""

    def __init__(self, learner: Learner, config: RunConfig, judge: VectorEnv, started: float) -> None:
        super().__init__(learner, config, None, started, eval_env=judge)
        self.best_agent, self.best_frames, self._best_return = self.agent_like(), 0, -np.inf
        self.best_compile_s = self.compile_s

    def reports(self, between: Between) -> Iterator[Report]:
        for report in super().reports(between):
            if report.episodes and (score := _merit(report.episodes)) > self._best_return:
                self.best_agent, self.best_frames = report.agent, report.row["env_frames"]
                self._best_return, self.best_compile_s = score, self.compile_s
            yield report

    def snapshots(self) -> list[dict[str, PyTree]]:
        best = {
            "best_agent": self.best_agent,
            "best": np.array([self.best_frames, self._best_return, self.best_compile_s]),
        }
        return [snapshot | best for snapshot in super().snapshots()]

    def restore(self, snapshots: list[dict[str, PyTree]]) -> None:
        super().restore(snapshots)
        frames, self._best_return, self.best_compile_s = snapshots[0]["best"].tolist()
        self.best_agent, self.best_frames = snapshots[0]["best_agent"], int(frames)


def _merit(episodes: Episodes) -> float:
    """Returns the mean return, but ranks an evaluation below all others in which fewer episodes diverged."""
    return -1e30 * episodes.diverged.sum() if episodes.diverged.any() else episodes.returns.mean()


def _train(loop: _ExpertLoop, learner: Learner, writer: RunWriter, save_every_s: float) -> None:
    """Logs every row, and keeps the best evaluation's checkpoint."""
    folder = writer.folder / "checkpoints"
    resume.set_damaged_aside([writer.folder])
    resume.restore([writer.folder], loop)
    writer.rewind(loop.env_frames)
    if folder.exists():
        shutil.rmtree(folder)  # It may be from after the save, which holds the best agent up to then.
    with (
        contextlib.closing(Checkpoints(folder)) as store,
        resume.saving([writer.folder], loop, save_every_s) as between,
    ):

        def keep_best() -> None:
            store.save(loop.best_frames, policy=learner.agent.policy(loop.best_agent), agent=loop.best_agent)

        if loop.best_frames:
            keep_best()
        for report in loop.reports(between):
            writer.log(report.row)
            if report.episodes and loop.best_frames == report.row["env_frames"]:
                keep_best()


def _recorded(played: Episodes, config: ConfigDict, environment: Environment, out: Path) -> Demos:
    states, action, reward, length, diverged, terminated, *_ = played
    if diverged.any():
        raise UserError(
            f"the physics diverged in {diverged.sum()} of the expert's episodes; shorten the model's "
            f"timestep or weaken its actuators. The policy is kept in {out}"
        )
    facts: dict[str, Any] = {"renderer": OWN_RENDERER} if "frames" in states else {}
    facts |= {"terminated": terminated} if environment.terminates else {}
    if environment.goal_size:
        facts["goal_size"] = environment.goal_size
    return Demos(
        short_name(config.task), config.action_repeat, length, action=action, reward=reward, **states, **facts
    )


def _scores(
    demos: Demos, environment: Environment, loop: Loop, policy: PyTree, config: ConfigDict
) -> dict[str, float | None]:
    """Returns the mean returns of the demonstrations and of random play, and warns if they are alike."""
    returns, at_random = demos.returns(), loop.evaluate(policy, config.seed, _RECORDED, at_random=True)
    assert returns is not None
    random = at_random.whole_returns
    if len(random) and not beats(returns[~at_random.diverged], random):
        _log.warning(
            f"the expert's episodes return {returns.mean():.1f}, no more than random play "
            f"({random.mean():.1f}) within their spread, so there is little in them to imitate; raise "
            "--config.total_frames, or give a sparse reward a hint (docs/tasks.md)"
        )
    return {**expert_return(demos, environment), "random_return": at_random.mean_and_deviation[0]}


def beats(returns: np.ndarray, others: np.ndarray) -> bool:
    """Returns whether `returns` exceed `others`, from the same starts, by more than two standard errors."""
    gains = returns - others
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(max(len(gains) - 1, 1)))
