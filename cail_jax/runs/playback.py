"""Plays a checkpoint of a run."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import changed
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError
from cail_jax.methods.configs import reads_own_state
from cail_jax.methods.registry import get_method
from cail_jax.pictures.video import VideoWriter, check_video_path
from cail_jax.runs.assemble import make_env, make_environment, make_spec, with_backend
from cail_jax.runs.dataset import shipped_demos
from cail_jax.runs.evaluate import Episodes, Evaluator
from cail_jax.runs.folder import read_config, read_spec
from cail_jax.runs.illustrate import film
from cail_jax.runs.imitation_score import Recordings
from cail_jax.runs.learned import LearnedReward
from cail_jax.runs.policy import load_agent, with_method, with_task
from cail_jax.runs.scoring import imitation_scores
from cail_jax.scripts import blaming

_log = logging.getLogger(__name__)


def play(run: Path) -> Episodes:
    """Plays the run's latest evaluation again, and returns its episodes."""
    config = with_task(run, with_method(run, read_config(run), None), None)
    return _played(run, config, make_environment(config))[0]


def evaluate(
    run: Path,
    changes: Mapping[str, Any],
    video: Path | None,
    method: str | None = None,
    task: str | None = None,
    *,
    best: bool = False,
) -> dict[str, Any]:
    """Returns what `cail-jax eval` prints, under the run's config with `changes`, and writes any `video`.

    `method` and `task` are what the user has named of the run's code.
    """
    stored = read_config(run)
    if not stored.task:
        raise UserError(
            f"{run} was trained without a task, so there is none to play; "
            "`cail-jax export` writes out its policy"
        )
    if video:
        check_video_path(video)
    config = changed(with_task(run, with_method(run, stored, method), task), **changes)
    environment = make_environment(config)
    config = with_backend(config, environment)
    if video and not environment.rig:
        raise UserError(f"{config.task} has no MuJoCo model to draw; leave out --video")
    video_writer = VideoWriter(environment.rig) if video and environment.rig else None
    played, env_frames, evaluator = _played(run, config, environment, best=best)
    imitation = {}
    if get_method(config.method).needs.demos:  # A method that stands in for a file's imitates nothing.
        try:
            learned = LearnedReward(run, method, task, best=best)
            each = imitation_scores(run, learned, environment, evaluator, Recordings.of_play(played))
        except UserError as error:
            _log.warning(f"there is no imitation score, since {error}")
            each = None
        imitation = {"imitation_score": None if each is None else float(each.mean())}
    if video and video_writer:
        film(video_writer, video, played, config, shipped_demos(config))
    mean, deviation = played.mean_and_deviation
    returns = [None if is_cut else x for x, is_cut in zip(played.returns, played.diverged, strict=True)]
    scores = {"return_mean": mean, "return_std": deviation, "returns": returns}
    return {
        "method": stored.method,
        **{name: config[name] for name in ("task", "backend", "renderer")},
        "reads_own_state": reads_own_state(stored),
        "env_frames": env_frames,
        "episodes": len(returns),
        "diverged": int(played.diverged.sum()),
        **(scores if environment.has_reward else dict.fromkeys(scores)),
        **played.goal_scores,
        **imitation,
    }


def _played(
    run: Path, config: ConfigDict, environment: Environment, *, best: bool = False
) -> tuple[Episodes, int, Evaluator]:
    env = make_env(config, environment)
    with blaming(config.method):
        spec = make_spec(config, environment, env)
        # What the policy ignores depends on the method that trained it, for which another may stand in.
        spec = dataclasses.replace(spec, unshown=(read_spec(run) or spec).unshown)
        agent, policy, env_frames = load_agent(run, config, spec, best=best)
        evaluator = Evaluator(env, agent.act, config.eval_episodes, policy)
        return evaluator(policy, config.seed), env_frames, evaluator
