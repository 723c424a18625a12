"""Trains runs: groups the seeds that can share a program, and takes each group from its start to its end."""

import contextlib
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.config.fields import changed, part
from cail_jax.config.run import RunConfig
from cail_jax.demos.expert import Expert
from cail_jax.demos.format import Demos
from cail_jax.envs.catalog import short_name
from cail_jax.errors import UserError
from cail_jax.learning.learner import Learner
from cail_jax.learning.memory import check_room
from cail_jax.methods.registry import get_method, method_name
from cail_jax.runs import resume
from cail_jax.runs.alarms import LooksAlarm
from cail_jax.runs.assemble import make_environment, make_learner, with_backend
from cail_jax.runs.dataset import find_demos, make_dataset
from cail_jax.runs.finish import finish
from cail_jax.runs.folder import read_summary, with_stored_backend
from cail_jax.runs.illustrate import Illustrator
from cail_jax.runs.imitation_score import Recordings
from cail_jax.runs.loop import Loop, gc_deferred
from cail_jax.runs.precision import check_precision
from cail_jax.runs.progress import record_progress
from cail_jax.runs.trust import remember_code
from cail_jax.runs.warm_start import warm_start
from cail_jax.runs.writer import RunWriter, check_usable
from cail_jax.scripts import blaming, is_script

_log = logging.getLogger(__name__)


def train(config: ConfigDict, out: Path) -> dict[str, Any] | None:
    """Trains, fills the run folder and returns its summary, which is of the final policy.

    A folder that holds the same run is continued, or left alone if it is complete; a shorter one is
    extended. Of several hosts, only the leader has a summary.
    """
    return _train_all(config, {config.seed: out}, one_device=False).get(config.seed)


def train_seeds(config: ConfigDict, folders: Mapping[int, Path]) -> dict[int, dict[str, Any]]:
    """Does `train` for each seed and its folder, in one program on one device."""
    if jax.process_count() > 1 or config.num_devices > 1:
        raise UserError("several seeds share one device; leave out --config.num_devices and the other hosts")
    return _train_all(config, folders, one_device=True)


def _train_all(
    config: ConfigDict, folders: Mapping[int, Path], *, one_device: bool
) -> dict[int, dict[str, Any]]:
    leads, names = hosts.is_leader(), {"task": short_name(config.task), "method": method_name(config.method)}
    hosts.check_same(names)  # First, since the method and the task decide which fields a config has.
    hosts.check_same(config.to_dict() | names | {"demos": bool(config.demos)})
    with hosts.together():
        if config.demos and not get_method(config.method).needs.takes_demos:
            raise UserError(f"{names['method']} uses no demonstrations; leave out --demos")
        for seed, out in folders.items() if leads else ():
            check_usable(out, changed(config, seed=seed), may_grow=True)
            check_precision(config, out)
    remember_code(config)
    waiting = dict(folders)
    while waiting:
        # Read afresh, since another process may have trained a folder meanwhile.
        at = {seed: resume.position(out) for seed, out in waiting.items()}
        for seed in [seed for seed in at if at[seed].finished >= config.total_frames]:
            _log.info(f"{waiting.pop(seed)} is already complete")
        if not waiting:
            break
        furthest = max(at[seed] for seed in waiting)
        group = {seed: out for seed, out in waiting.items() if at[seed] == furthest}
        _check_extension(config, furthest)
        if one_device:
            _log.info(f"training seeds {' '.join(map(str, group))}")
        with blaming(config.method):
            has_trained = _train_group(config, group, furthest, one_device=one_device)
        if has_trained:
            waiting = {seed: out for seed, out in waiting.items() if seed not in group}
    return {seed: read_summary(out) for seed, out in folders.items() if leads}


def _check_extension(config: ConfigDict, at: resume.Position) -> None:
    least = at.finished + config.get("warmup_frames", 0)
    if at.finished and config.total_frames <= least and not get_method(config.method).is_offline(config):
        raise UserError(
            f"a complete run warms up again before it updates; to extend it, set total_frames above {least}"
        )


def _train_group(
    config: ConfigDict, folders: Mapping[int, Path], at: resume.Position, *, one_device: bool
) -> bool:
    """Trains seeds that are all `at` one position, and returns True.

    It returns False without training if another process has moved a folder on before it could be locked.
    """
    started, runs = time.monotonic(), list(folders.values())
    with contextlib.ExitStack() as stack:
        with hosts.together():
            environment = make_environment(config)
            demos = find_demos(config, environment)
            config = with_backend(
                with_stored_backend(config, runs[0]) if hosts.is_leader() else config, environment
            )
        config = changed(config, backend=hosts.leaders_choice(config.backend))
        with hosts.together(), gc_deferred():
            learner = make_learner(config, environment, list(folders) if one_device else ())
            illustrator = Illustrator(config, environment, demos)
            check_room(learner, config.eval_episodes)
            dataset = make_dataset(demos, config, environment)
            if demos and config.task and isinstance(dataset, Expert):
                illustrator.seen_demos = Recordings.of_demos(dataset.images, demos, config.action_repeat)
            is_new = config.init and not (at.saved or at.finished)
            with_weights = warm_start(Path(config.init), learner) if is_new else None
            if is_script(config.method):
                learner.trace_agent(dataset)
            configs = {seed: changed(config, seed=seed) for seed in folders}
            writers = {
                seed: stack.enter_context(contextlib.closing(RunWriter(out, configs[seed], learner.spec)))
                for seed, out in folders.items()
                if hosts.is_leader()
            }
        resume.set_damaged_aside(runs)
        if any(resume.position(run) != at for run in runs):
            return False
        if demos:
            rows = next(x for x in (demos.qpos, demos.frames, demos.state) if x is not None)
            hosts.check_same({"the demonstrations": rows})
        loop = Loop(
            learner,
            part(RunConfig, config),
            dataset,
            started,
            has_reward=environment.has_reward,
            demos=illustrator.seen_demos,
        )
        if with_weights:
            loop.start_from(with_weights)
        resume.restore(runs, loop)
        for writer in writers.values():
            writer.rewind(loop.env_frames)
            if loop.scorer and not loop.env_frames:
                illustrator.comparison(writer.folder, loop.scorer.random)
        loop.pretrain()
        with resume.saving(runs, loop, config.save_every_s) as between:
            for writer in writers.values():
                writer.reopen(config, loop.env_frames)
            alarm = _looks_alarm(config, demos, learner, loop)
            overlaps = loop.overlaps and config.renderer == "raycast"  # OpenGL stays on this thread.
            with illustrator.on_a_thread() if overlaps else contextlib.nullcontext():
                finals = record_progress(
                    loop.reports(between), learner.agent, config, writers, illustrator, alarm
                )
        for seed, final in finals.items():
            assert final.episodes is not None
            illustrator.final_video(folders[seed], final.episodes)
            finish(configs[seed], environment, demos, writers[seed], loop, final)
    return True


def _looks_alarm(config: ConfigDict, demos: Demos | None, learner: Learner, loop: Loop) -> LooksAlarm | None:
    """Returns the alarm for a run whose reward reads frames that the agent's own camera did not draw."""
    has_frames = demos and demos.qpos is None and config.observation == "pixels"
    if not (has_frames and loop.scorer) or config.get("random_looks") or learner.agent.scores_episodes:
        return None
    return LooksAlarm(learner.agent, config.frame_stack, learner.spec.action_dim, loop.scorer.demos)
