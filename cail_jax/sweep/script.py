"""The command line of an experiment."""

import argparse
import contextlib
import dataclasses
import logging
import math
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from cail_jax.arguments import SETTINGS_HELP, exit_status, take_settings
from cail_jax.config.presets import PRESETS
from cail_jax.demos.fit import check_task
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import locate, short_name
from cail_jax.errors import UserError, lookup
from cail_jax.files import local_path
from cail_jax.methods.configs import check_read
from cail_jax.methods.registry import get_method
from cail_jax.reports.formats import plural
from cail_jax.reports.report import open_report, write_report
from cail_jax.runs.configure import tell_kept
from cail_jax.runs.render_options import match_renderer, sample_demos
from cail_jax.sweep.cluster import RESOURCES, make_executor, read_parameters, run_as_array
from cail_jax.sweep.local import find_slots, last_line, run_locally
from cail_jax.sweep.plan import Arm, Job, plan, share_programs

__all__ = ["Arm", "Experiment"]

_log = logging.getLogger(__name__)

_FLAGS = {"method": "only", "task": "tasks", "seed": "seeds"}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Every arm on every task with every seed. All but the arms are defaults for the command line."""

    summary: str
    arms: Sequence[Arm]
    tasks: Sequence[str]
    seeds: Sequence[int] = range(5)
    preset: str = "paper"
    task_settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    """Config fields for the runs on a task, by its name. An arm's fields and the flags replace them."""

    def main(self, argv: Sequence[str] | None = None) -> int:
        """Returns the exit status: 0, 1 if a run failed, or 2 for a mistake in the arguments."""
        parser = self._parser()

        def work() -> int:
            settings, words = take_settings(list(sys.argv[1:] if argv is None else argv), _FLAGS)
            args = parser.parse_args(words)
            arms = {arm.name: arm for arm in self.arms}
            if len({(arm.name, arm.method) for arm in self.arms}) > len(arms):
                raise UserError(
                    "two of the methods have the same name, and so the same folder; rename one file"
                )
            if varied := sorted({name for arm in self.arms for name in arm.settings} & settings.keys()):
                raise UserError(
                    f"this experiment varies {', '.join(varied)}; choose among its arms with --only"
                )
            for task, fields in self.task_settings.items():
                check_read([arm.method for arm in self.arms], [locate(task)], fields)
            chosen = [lookup("arm", name, arms) for name in dict.fromkeys(args.only or arms)]
            jobs = plan(
                chosen,
                args.tasks,
                args.seeds,
                args.preset,
                settings,
                args.demos,
                args.out,
                args.allow_renderer_gap,
                self.task_settings,
            )
            return _sweep(jobs, args)

        return exit_status(parser.prog, work)

    def _parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=self.summary, epilog=SETTINGS_HELP, allow_abbrev=False)
        add, default = parser.add_argument, "default: %(default)s"
        add(
            "--out",
            required=True,
            type=local_path,
            metavar="DIR",
            help="experiments may share one, and their runs",
        )
        add("--tasks", nargs="+", default=list(self.tasks), metavar="TASK", help=default)
        add("--seeds", nargs="+", default=list(self.seeds), metavar="N", help=default)
        add("--preset", default=self.preset, help=f"{', '.join(PRESETS)}; {default}")
        add("--only", nargs="+", metavar="ARM", help=f"some of: {' '.join(arm.name for arm in self.arms)}")
        add("--demos", default="", metavar="SRC", help="{task} stands for its name; default: the task's own")
        add("--allow-renderer-gap", action="store_true", help="as for `cail-jax train`")
        add("--dry-run", action="store_true", help="list the runs and their states, and write nothing")
        add("--jobs", type=int, metavar="N", help="runs at a time here; default: one an accelerator, or one")
        add(
            "--seeds-at-once",
            type=int,
            metavar="N",
            help="in one program; default: what fits an accelerator here",
        )
        add("--submit", choices=["slurm", "local"], help="as an array through this executor of submitit")
        resources = " ".join(f"{key}={value}" for key, value in RESOURCES.items())
        add(
            "--slurm",
            nargs="+",
            default=[],
            metavar="KEY=VALUE",
            help=f"such as partition=P; over {resources}",
        )
        return parser


def _sweep(jobs: list[Job], args: argparse.Namespace) -> int:
    if args.slurm and not args.submit:
        raise UserError("--slurm sets an array's resources; add --submit slurm")
    if args.jobs is not None and (args.submit or args.jobs < 1):
        raise UserError("--jobs must be 1 or more, and is for this machine; on Slurm use array_parallelism=N")
    if args.seeds_at_once is not None and args.seeds_at_once < 1:
        raise UserError("--seeds-at-once must be 1 or more")
    parameters = read_parameters(args.slurm)
    states = {job.name: job.state() for job in jobs}
    due = [job for job in jobs if states[job.name] != "finished"]
    _check_demos(due, args.allow_renderer_gap)
    for cell, kept in dict.fromkeys((job.folder.parent, tuple(job.kept)) for job in jobs):
        tell_kept(cell, kept)
    if args.dry_run:
        print(*(f"{state:11}{name}" for name, state in states.items()), sep="\n")
    print(f"{plural(len(jobs), 'run')}: {len(jobs) - len(due)} finished, {len(due)} to do", flush=True)
    if args.dry_run:
        return 0
    open_report(args.out / "report")  # Refuses now what it would refuse after the runs.
    failures = _run(due, args, parameters) if due else []
    try:
        print(write_report(args.out), flush=True)
    finally:
        if failures:
            count = f"{len(failures)} of {plural(len(jobs), 'run')} failed:"
            _log.error("\n  ".join([count, *failures]))
    return 1 if failures else 0


def _check_demos(jobs: list[Job], allow_gap: bool) -> None:
    """Refuses now the demonstrations that `train` could not read. `plan` has matched a new run's renderer."""
    imitating = [job for job in jobs if job.config.demos or get_method(job.config.method).needs.demos]
    for job in {(job.config.demos, job.config.task): job for job in imitating}.values():
        task = short_name(job.config.task)
        check_task(sample_demos(job.config) if job.config.demos else load_demos(task), task)
    for job in {job.folder.parent: job for job in imitating if job.is_stored}.values():
        match_renderer(job.config, may_choose=(), allow_gap=allow_gap)


def _run(jobs: list[Job], args: argparse.Namespace, parameters: dict[str, Any]) -> list[str]:
    """Returns a line for each run that failed."""
    slots = [] if args.submit else find_slots(args.jobs)
    executor = args.submit and make_executor(args.submit, parameters, args.out / ".submitit")
    for job in jobs:
        job.announce()
    # While there are too few runs to fill every accelerator, each seed is better off with its own.
    memory = slots[0].memory if len({job.folder.parent for job in jobs}) >= len(slots) > 0 else 0
    jobs = share_programs(jobs, args.seeds_at_once, memory)
    endings = run_as_array(jobs, executor) if executor else run_locally(jobs, slots)
    failures, started = [], time.monotonic()
    with contextlib.closing(endings):
        for count, (job, status) in enumerate(endings, 1):
            left = time_left(time.monotonic() - started, count, len(jobs), len(slots))
            print(
                f"{'failed' if status else 'finished'} {job.name} ({count} of {len(jobs)}){left}", flush=True
            )
            if status:
                log = job.log.read_text(encoding="utf-8", errors="replace") if job.log.exists() else ""
                failures.append(f"{job.name} (status {status}): {last_line(log)}\n    log: {job.log}")
    return failures


def time_left(seconds: float, done: int, total: int, at_once: int) -> str:
    """Returns an estimate of the time left as a phrase, taking every run to last as long as those done.

    `at_once` is the number of runs at a time, or 0 on a cluster, where that is not known.
    """
    rounds = math.ceil(done / at_once) if at_once else done
    left = seconds / rounds * math.ceil((total - done) / (at_once or 1))
    return f", about {tqdm.format_interval(left)} left" if done < total else ""
