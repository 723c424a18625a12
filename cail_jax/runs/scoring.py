"""Scores episodes by what a stored run has learned, for `cail-jax score` and `cail-jax eval`."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cail_jax.config.fields import changed
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.expert import Expert
from cail_jax.demos.fit import read_options_for
from cail_jax.demos.format import digest_demos, read_demos, source_format
from cail_jax.demos.sources import DATASETS
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError
from cail_jax.files import check_new
from cail_jax.runs.assemble import chosen_demos, make_env, make_environment, with_backend
from cail_jax.runs.dataset import as_expert, check_seen, run_demos
from cail_jax.runs.evaluate import Evaluator
from cail_jax.runs.imitation_score import KEPT_EPISODES, NO_SCORE, Recordings, Scorer
from cail_jax.runs.learned import LearnedReward
from cail_jax.runs.policy import with_task
from cail_jax.runs.provenance import changed_inputs, read_provenance

_log = logging.getLogger(__name__)


def own_demonstrations(
    run: Path, config: ConfigDict, environment: Environment | None = None
) -> tuple[Expert, Recordings]:
    """Reads the demonstrations that a run imitated, and refuses ones that have moved or changed."""
    environment = environment or make_environment(config)
    if source_format(config.demos) is None or changed_inputs(run, config, ["demos"]):
        config = changed(config, demos=read_provenance(run).demos_path or config.demos)
    try:
        demos = run_demos(config, environment)
    except UserError:
        raise UserError(
            f"the demonstrations of {run} cannot be read from {config.demos}; put them back, "
            "or correct `demos` in its config.json"
        ) from None
    if changed_inputs(run, config, ["demos"]):
        raise UserError(f"the demonstrations of {run}, {config.demos}, have changed since the run")
    images = drawn_rows(demos, environment)
    return as_expert(images, demos, config), Recordings.of_demos(images, demos, config.action_repeat)


def imitation_scores(
    run: Path, learned: LearnedReward, environment: Environment, evaluator: Evaluator, episodes: Recordings
) -> np.ndarray | None:
    """Returns each episode's imitation score, or says why there is none and returns None."""
    agent, config = learned.agent, learned.config
    try:
        _, demos = own_demonstrations(run, config, environment)
    except UserError as error:
        _log.warning(f"there is no imitation score, since {error}")
        return None
    random = Recordings.of_play(evaluator(agent.policy(learned.state), 0, at_random=True))
    scores = Scorer(agent.imitation_features, config.frame_stack, demos, random)(learned.state, episodes)
    if scores is None:
        _log.warning(f"there is no imitation score, since {NO_SCORE}")
    return scores


def score(
    run: Path,
    source: str,
    plot: Path | None,
    camera: str,
    method: str | None,
    task: str | None,
    *,
    best: bool,
) -> dict[str, Any]:
    """Returns what `cail-jax score` prints, and draws it to the new file `plot` or the run's `score.png`."""
    if plot and plot.suffix.lower() != ".png":
        raise UserError(f"cannot write a plot to {plot}; end its name in .png")
    if plot:
        check_new(plot)
    digest_demos(source)  # So that a source which is not there is named before anything slow.
    learned = LearnedReward(run, method, task, best=best)
    if not learned.config.task:
        raise UserError(f"{run} was trained without a task, so there is no random play to score against")
    config = with_task(run, learned.config, task)
    camera = camera or (config.demo_camera if source_format(source) in DATASETS[1:] else "")
    environment, reading = (
        make_environment(config),
        changed(config, demos=source, num_demos=0, demo_camera=camera),
    )
    demos = read_demos(source, read_options_for(environment, needs_actions=False, **chosen_demos(reading)))
    check_seen(demos, config, environment)
    if environment.camera and demos.qpos is None and not (config.demos or environment.looks):
        _log.warning(
            f"{run} has seen only its own camera's images; frames that look otherwise may mislead it"
        )
    episodes = Recordings.of_demos(drawn_rows(demos, environment), demos, config.action_repeat)
    actions = [None] * len(demos.length) if demos.action is None else demos.action
    rewards = [learned.of_episode(episodes, number, action) for number, action in enumerate(actions)]
    env, count = (
        make_env(with_backend(config, environment), environment),
        min(config.eval_episodes, KEPT_EPISODES),
    )
    evaluator = Evaluator(env, learned.agent.act, count, learned.agent.policy(learned.state))
    scores = imitation_scores(run, learned, environment, evaluator, episodes)
    each = [
        {"reward_mean": _mean(reward), "imitation_score": None if scores is None else float(scores[number])}
        for number, reward in enumerate(rewards)
    ]
    facts = {"reward_mean": None if rewards[0] is None else _mean([row["reward_mean"] for row in each])}
    drawn = _plotted(
        plot or run / "score.png", rewards, scores, environment.frame_seconds * config.action_repeat
    )
    return facts | {"imitation_score": _mean(scores), "episodes": each, "plot": drawn}


def _mean(values: Any) -> float | None:
    return None if values is None else float(np.mean(values, dtype=float))


def _plotted(path: Path, rewards: list[Any], scores: np.ndarray | None, step_seconds: float) -> str | None:
    from cail_jax.pictures.curves import plot_scores  # Matplotlib is slow to load.

    try:
        plot_scores(path, rewards, scores, step_seconds)
    except OSError as error:
        _log.warning(f"there is no plot ({error}); give --plot a file that can be written")
        return None
    return str(path)
