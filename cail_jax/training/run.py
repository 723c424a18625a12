"""Runs from start to finish: imitation, experts, and the evaluation of a finished run."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cail_jax.data.demos import Demos, load_demos, save_demos
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.envs.tasks import get_task
from cail_jax.envs.vector import VectorEnv
from cail_jax.methods import get_method
from cail_jax.parallel import Devices
from cail_jax.render.raycast import Camera
from cail_jax.reports.curves import plot_returns
from cail_jax.reports.video import check_video_path, write_video
from cail_jax.training.checkpoint import Checkpoints, load_policy
from cail_jax.training.demonstrations import check_fit, expert_images
from cail_jax.training.evaluate import Evaluator
from cail_jax.training.folder import RunWriter, check_unused, read_config
from cail_jax.training.learner import Learner
from cail_jax.training.loop import Loop, Report
from cail_jax.types import UserError


def make_simulator(config: ConfigDict) -> MjxSimulator:
    camera = Camera(config.image_size, config.supersample, config.shadows, config.grey)
    return MjxSimulator(get_task(config.task), camera if config.observation == "pixels" else None)


def train(config: ConfigDict, out: Path) -> dict[str, Any]:
    """Trains, fills the run folder and returns its summary, which is of the final policy."""
    started, imitates = time.monotonic(), get_method(config.method).imitates
    if imitates and config.observation != "pixels":
        raise UserError(f"{config.method} learns from pixels only; leave out --config.observation")
    if config.demos and not imitates:
        raise UserError(f"{config.method} uses no demonstrations; leave out --demos")
    check_unused(out)
    simulator = make_simulator(config)
    learner = Learner(config, simulator)
    demos = load_demos(config.demos or config.task)
    if imitates:
        check_fit(demos, config, simulator)
    with contextlib.closing(RunWriter(out, config)) as writer:
        loop = Loop(learner, expert_images(demos, config, simulator) if imitates else None, started)
        for report in _evaluations(loop, learner, writer):
            final = report
        assert final.episodes is not None
        summary = _summary(config, final, loop) | _expert_return(demos)
        title = f"{config.task}, {config.preset} preset, seed {config.seed}"
        plot_returns(
            out / "learning_curve.png", {config.method: writer.rows}, title, summary.get("expert_return")
        )
        write_video(out / "video.mp4", simulator, final.episodes.physics.qpos[0], config.action_repeat, demos)
        writer.finish(summary)
    return summary


def train_expert(config: ConfigDict, out: Path) -> Demos:
    """Trains from states, then records the best policy from starts that played no part in choosing it."""
    started = time.monotonic()
    check_unused(out)
    learner = Learner(config, make_simulator(config))
    with contextlib.closing(RunWriter(out, config)) as writer:
        loop = Loop(learner, None, started)
        best = max(
            _evaluations(loop, learner, writer, best_only=True), key=lambda report: report.row["eval_return"]
        )
        physics, action, reward = loop.evaluate(learner.agent.policy(best.agent), config.seed, stream=1)
        states = {name: value for name in ("qpos", "qvel", "act") if (value := getattr(physics, name)).size}
        length = np.full(len(reward), reward.shape[1])
        demos = Demos(config.task, config.action_repeat, length, action=action, reward=reward, **states)
        save_demos(demos, out / "demos.npz")
        writer.finish(_summary(config, best, loop) | _expert_return(demos))
    return demos


def evaluate(run: Path, episodes: int | None, video: Path | None) -> dict[str, Any]:
    """Runs the latest checkpoint from the start states that the run itself evaluated on."""
    config = read_config(run)
    if video:
        check_video_path(video)
    simulator = make_simulator(config)
    env = VectorEnv(simulator, config.action_repeat, config.frame_stack)
    agent = get_method(config.method).agent(config, simulator.action_dim, Devices())
    like = jax.eval_shape(
        lambda key: agent.policy(agent.init(key, env.reset(key, 1).observation)), jax.random.key(0)
    )
    policy, env_frames = load_policy(run, like)
    played = Evaluator(env, agent, episodes or config.eval_episodes, policy)(policy, config.seed)
    if video:
        demos = load_demos(config.task)
        write_video(video, simulator, played.physics.qpos[0], config.action_repeat, demos)
    returns = played.returns
    return {name: config[name] for name in ("method", "task", "backend", "renderer")} | {
        "env_frames": env_frames,
        "episodes": len(returns),
        "return_mean": returns.mean(),
        "return_std": returns.std(),
        "returns": returns.tolist(),
    }


def _evaluations(
    loop: Loop, learner: Learner, writer: RunWriter, *, best_only: bool = False
) -> Iterator[Report]:
    """Trains, logging every row and checkpointing at evaluations."""
    best = -np.inf
    with contextlib.closing(Checkpoints(writer.folder)) as checkpoints:
        for report in loop:
            writer.log(report.row)
            if report.episodes is None or (best_only and report.row["eval_return"] <= best):
                continue
            best = report.row["eval_return"]
            checkpoints.save(int(report.row["env_frames"]), learner.agent.policy(report.agent), report.agent)
            yield report


def _summary(config: ConfigDict, report: Report, loop: Loop) -> dict[str, Any]:
    return {
        **{name: config[name] for name in ("method", "task", "preset", "seed")},
        **report.row,
        "compile_s": round(loop.compile_s, 3),
        "frames_per_s": report.row["env_frames"] / (report.row["wall_s"] - loop.compile_s),
    }


def _expert_return(demos: Demos) -> dict[str, float]:
    """The mean over whole episodes, which alone compare with a policy's return."""
    returns, whole = (
        demos.returns(),
        demos.length * demos.action_repeat == get_task(demos.task).episode_frames,
    )
    return {"expert_return": returns[whole].mean()} if returns is not None and whole.any() else {}
