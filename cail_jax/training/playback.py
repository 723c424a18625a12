"""Plays the latest checkpoint of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax.configs.build import reads_own_state
from cail_jax.data.demos import Demos, load_demos, shipped_tasks
from cail_jax.envs.catalog import AnyWorld
from cail_jax.pictures.video import Projector, check_video_path
from cail_jax.training.assemble import make_learner, make_world
from cail_jax.training.checkpoint import load_weights
from cail_jax.training.evaluate import Episodes
from cail_jax.training.folder import read_config
from cail_jax.training.learner import Learner
from cail_jax.types import PyTree, UserError


def play(run: Path) -> Episodes:
    """The episodes of the run's latest evaluation."""
    config = read_config(run)
    return _played(run, config, make_world(config))[0]


def evaluate(run: Path, changes: Mapping[str, Any], video: Path | None) -> dict[str, Any]:
    """Scores the policy under the run's config with `changes`."""
    config = read_config(run)
    config.update(changes)
    if video:
        check_video_path(video)
    world = make_world(config)
    if video and not world.studio:
        raise UserError(f"{config.task} has no MuJoCo model to draw; leave out --video")
    projector = Projector(world.studio) if video and world.studio else None
    played, env_frames = _played(run, config, world)
    if video and projector:
        film(projector, video, played, config, shipped_demos(config))
    returns = played.returns
    scores = {"return_mean": returns.mean(), "return_std": returns.std(), "returns": returns.tolist()}
    return {
        **{name: config[name] for name in ("method", "task", "backend", "renderer")},
        "reads_own_state": reads_own_state(config),
        "env_frames": env_frames,
        "episodes": len(returns),
        "diverged": int(played.diverged.sum()),
        **(scores if world.has_reward else dict.fromkeys(scores)),
        **played.goal_scores,
    }


def film(projector: Projector, path: Path, played: Episodes, config: ConfigDict, demos: Demos | None) -> None:
    beside = played.outcome.goal_qpos[0] if played.outcome else demos
    projector.write(path, played.first_qpos, config.action_repeat, beside)


def shipped_demos(config: ConfigDict) -> Demos | None:
    return load_demos(config.task, config.edition) if config.task in shipped_tasks() else None


def restored(run: Path, config: ConfigDict, world: AnyWorld) -> tuple[Learner, PyTree, int]:
    """A learner for one device, the policy's weights and their `env_frames`."""
    config.num_devices = 1
    learner = make_learner(config, world)
    state = jax.eval_shape(learner.agent.init, jax.random.key(0), learner.seen_spec())
    return learner, *load_weights(run, "policy", learner.agent.policy(state))


def _played(run: Path, config: ConfigDict, world: AnyWorld) -> tuple[Episodes, int]:
    learner, policy, env_frames = restored(run, config, world)
    return learner.evaluator(config.eval_episodes, policy)(policy, config.seed), env_frames
