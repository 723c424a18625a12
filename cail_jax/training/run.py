"""Training runs, from start to finish."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict
from tqdm import tqdm

from cail_jax import hosts
from cail_jax.configs.build import make_config
from cail_jax.data.demos import Demos, load_demos
from cail_jax.envs.catalog import AnyWorld, short_name
from cail_jax.envs.world import World
from cail_jax.methods import get_method, shown_name
from cail_jax.pictures.video import Projector
from cail_jax.training import resume
from cail_jax.training.assemble import check_rewarded, make_learner, make_world
from cail_jax.training.checkpoint import Checkpoints
from cail_jax.training.demonstrations import check_fit, expert_images, expert_return
from cail_jax.training.folder import (
    RunWriter,
    check_usable,
    read_summary,
)
from cail_jax.training.learner import Given, Learner
from cail_jax.training.loop import Loop, Report
from cail_jax.training.playback import film, shipped_demos
from cail_jax.training.summary import summarise
from cail_jax.training.transitions import check_transitions, stored_replay
from cail_jax.training.watch import stalled
from cail_jax.types import UserError


def train(config: ConfigDict, out: Path) -> dict[str, Any] | None:
    """Trains, fills the run folder and returns its summary, which is of the final policy.

    A folder that holds the same run is continued, or left alone if it is complete; a shorter one is
    extended. Of several hosts, only the leader has a summary.
    """
    return _train_all(config, {config.seed: out}, one_device=False).get(config.seed)


def train_seeds(config: ConfigDict, folders: Mapping[int, Path]) -> dict[int, dict[str, Any]]:
    """`train` for each seed and its folder, in one program on one device."""
    if jax.process_count() > 1 or config.num_devices > 1:
        raise UserError("several seeds share one device; leave out --config.num_devices and the other hosts")
    return _train_all(config, folders, one_device=True)


def _train_all(
    config: ConfigDict, folders: Mapping[int, Path], *, one_device: bool
) -> dict[int, dict[str, Any]]:
    imitates, leads = get_method(config.method).imitates, hosts.is_leader()
    hosts.check_same(config.to_dict() | {"task": short_name(config.task), "demos": bool(config.demos)})
    with hosts.together():
        if imitates and config.observation != "pixels":
            raise UserError(f"{config.method} learns from pixels only; leave out --config.observation")
        if config.demos and not get_method(config.method).takes_demos:
            raise UserError(f"{config.method} uses no demonstrations; leave out --demos")
        for seed, out in folders.items() if leads else ():
            check_usable(out, _with_seed(config, seed), may_grow=True)
    waiting = dict(folders)
    while waiting:
        # Read afresh, since another process may have trained a folder meanwhile.
        at = {seed: resume.position(out) for seed, out in waiting.items()}
        for seed in [seed for seed in at if at[seed].finished >= config.total_frames]:
            print(f"{waiting.pop(seed)} is already complete", file=sys.stderr)
        if not waiting:
            break
        furthest = max(at[seed] for seed in waiting)
        group = {seed: out for seed, out in waiting.items() if at[seed] == furthest}
        _check_extension(config, furthest)
        if one_device:
            print("training seeds", *group, file=sys.stderr)
        if _train_in_step(config, group, furthest, one_device=one_device):
            waiting = {seed: out for seed, out in waiting.items() if seed not in group}
    return {seed: read_summary(out) for seed, out in folders.items() if leads}


def _check_extension(config: ConfigDict, at: resume.Position) -> None:
    least = at.finished + config.warmup_frames
    if at.finished and config.total_frames <= least and not get_method(config.method).is_offline(config):
        raise UserError(
            f"a complete run warms up again before it updates; to extend it, set total_frames above {least}"
        )


def _train_in_step(
    config: ConfigDict, folders: Mapping[int, Path], at: resume.Position, *, one_device: bool
) -> bool:
    """Does nothing and returns False if another process has moved a folder on before this one holds it."""
    started, runs = time.monotonic(), list(folders.values())
    with contextlib.ExitStack() as stack:
        with hosts.together():
            world = make_world(config)
            demos = _fitting_demos(config, world)
            learner = make_learner(config, world, list(folders) if one_device else ())
            projector = world.studio and Projector(world.studio)
            learner.check_room()
            writers = {
                seed: stack.enter_context(contextlib.closing(RunWriter(out, _with_seed(config, seed))))
                for seed, out in folders.items()
                if hosts.is_leader()
            }
        if any(resume.position(run) != at for run in runs):
            return False
        expert = _given(demos, config, world)
        if demos:
            hosts.check_same({"the demonstrations": demos.frames if demos.qpos is None else demos.qpos})
        loop = Loop(learner, expert, started, has_reward=world.has_reward)
        resume.restore(runs, loop)
        for writer in writers.values():
            writer.rewind(loop.env_frames)
        with resume.saving(runs, loop, config.save_every_s) as between:
            for writer in writers.values():
                writer.reopen(config.total_frames)
            reports = (report for report in loop.reports(between) if writers)
            finals = {report.seed: report for report in _evaluations(reports, learner, writers)}
        for seed, final in finals.items():
            assert final.episodes is not None
            writer, out = writers[seed], folders[seed]
            summary = summarise(learner, seed, final.row, loop.compile_s) | expert_return(demos, world)
            if world.has_reward:
                from cail_jax.pictures.curves import plot_returns  # Matplotlib is slow to load.

                title = f"{short_name(config.task)}, {config.preset} preset, seed {seed}"
                path, label = out / "learning_curve.png", shown_name(config)
                plot_returns(path, writer.rows, label, title, summary.get("expert_return"))
            if projector:
                film(projector, out / "video.mp4", final.episodes, config, demos)
            writer.finish(summary)
            resume.discard(out)
    return True


def _given(demos: Demos | None, config: ConfigDict, world: AnyWorld) -> Given:
    if demos and isinstance(world, World) and world.has_goals:
        return stored_replay(demos, config, world)
    return expert_images(demos, config, world) if demos and get_method(config.method).imitates else None


def _with_seed(config: ConfigDict, seed: int) -> ConfigDict:
    return make_config(config.to_dict(), {"seed": seed})


def _fitting_demos(config: ConfigDict, world: AnyWorld) -> Demos | None:
    demos = load_demos(config.demos, config.edition) if config.demos else shipped_demos(config)
    if isinstance(world, World) and world.has_goals:
        if demos:
            check_transitions(demos, config, world)
    elif not get_method(config.method).imitates:
        check_rewarded(config, world)
    elif demos is None:
        recorder = "`cail-jax expert` can record" + " once the task has a reward" * (not world.has_reward)
        raise UserError(
            f"{short_name(config.task)} comes with no demonstrations; give --demos a file of your own "
            f"(docs/formats.md), or one that {recorder}"
        )
    else:
        check_fit(demos, config, world)
    return demos


def _evaluations(
    reports: Iterable[Report], learner: Learner, writers: Mapping[int, RunWriter]
) -> Iterator[Report]:
    """Trains, logging every row and checkpointing at evaluations."""
    warned = set()
    with contextlib.ExitStack() as stack:
        stores = {
            seed: stack.enter_context(contextlib.closing(Checkpoints(writer.folder / "checkpoints")))
            for seed, writer in writers.items()
        }
        for report in reports:
            writer = writers[report.seed]
            writer.log(report.row)
            if report.seed not in warned and (warning := stalled(writer.rows)):
                warned.add(report.seed)
                tqdm.write(f"cail-jax: warning: {writer.folder}: {warning}", file=sys.stderr)
            if report.episodes is None:
                continue
            stores[report.seed].save(
                report.row["env_frames"], policy=learner.agent.policy(report.agent), agent=report.agent
            )
            yield report
