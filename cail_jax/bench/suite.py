"""Plans the benchmark's jobs, runs each in a process of its own, and writes a table and a plot of them."""

import argparse
import dataclasses
import importlib.metadata
import json
import logging
import math
import multiprocessing
import os
import platform
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import cpuinfo
import jax
from ml_collections import ConfigDict

from cail_jax.bench import parts
from cail_jax.bench.timing import Timing
from cail_jax.config.run import RunConfig
from cail_jax.envs.catalog import locate, short_name
from cail_jax.envs.tasks import GOAL_TASKS
from cail_jax.errors import UserError
from cail_jax.files import OwnFiles
from cail_jax.logs import messages_on_stderr
from cail_jax.machine import usable_cores
from cail_jax.methods.configs import check_read, run_config, shown_name
from cail_jax.methods.registry import get_method

_log = logging.getLogger(__name__)

_BUSY_SHARE = 0.3
Call = tuple[Any, ...]
"""A function that returns `parts.Rows`, and its arguments. The first of ours is the config."""
_COLUMNS = {
    "stage": "{stage}",
    "of": "{of}",
    "frames/s": "{frames_per_s:,.1f}",
    "ms a call (range, rounds)": "{ms:,.2f} ({ms_min:,.2f} to {ms_max:,.2f}, {rounds})",
    "times the baseline": "{ratio:.2f}",
    "GFLOP/s": "{gflop_per_s:,.0f}",
    "of matmul": "{matmul_share:.0%}",
    "cold compile, s": "{compile_s:.1f}",
    "peak MB": "{peak_memory_mb:,}",
}


class Job(NamedTuple):
    """A named measurement, and any baseline to compare it with."""

    name: str
    ours: Call
    baseline: Call | None = None


def in_subprocess(function: Callable[..., Any], *args: Any) -> Any:
    """Returns `function(*args)` from a process that has the device and the peak of memory to itself."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "cail_jax.envs.mjx"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call_without_cache, function, *args).result()


def _call_without_cache(function: Callable[..., Any], *args: Any) -> Any:
    jax.config.update("jax_enable_compilation_cache", False)
    with messages_on_stderr():
        return function(*args)


def plan(args: argparse.Namespace) -> list[Job]:
    """Returns the jobs that the flags ask for. Updates are timed on the first task, and the loop on each."""
    tasks, seconds, jobs = [locate(task) for task in args.tasks], args.seconds, []
    if args.trace and not args.out:
        raise UserError("--trace writes into --out; give it a folder")
    if not 0 < seconds < 3600:
        raise UserError(f"--seconds must be above 0 and below 3,600, not {seconds}")

    def config(method: str, task: str, **changes: Any) -> ConfigDict:
        return run_config(method, task, args.preset, args.settings, changes)

    first = config(args.loop_method, tasks[0])
    if "environments" in args.only:
        configs = [config(args.loop_method, task) for task in tasks]
        configs += [config(args.loop_method, tasks[0], num_envs=count) for count in args.envs]
        jobs += [
            Job(f"{short_name(each.task)} x {each.num_envs}", (parts.environments, each, seconds))
            for each in configs
        ]
    if "losses" in args.only:
        jobs.append(Job("value and gradient", (parts.loss_gradients, first, seconds)))
    if "convolutions" in args.only and (first.encoder, first.observation) == ("conv", "pixels"):
        jobs.append(Job("the encoder's gradient", (parts.convolutions, first, seconds)))
    if "updates" in args.only:
        jobs.append(Job(first.compute_dtype, (parts.matmul, first, seconds)))
        for method in args.methods:
            if get_method(method).needs.goals and not get_method(args.loop_method).needs.goals:
                each = config(method, next(iter(GOAL_TASKS)), backend="mjx")
            else:
                each = config(method, tasks[0])
            jobs.append(Job(shown_name(each), (parts.update, each, seconds)))
    if "loop" in args.only:
        for task in args.loop_tasks or tasks:
            each, name = config(args.loop_method, locate(task)), short_name(task)
            trace = args.out / "trace" / name if args.trace else None
            jobs.append(
                Job(f"{shown_name(each)} on {name} x {each.num_envs}", (parts.loop, each, seconds, trace))
            )
    if not jobs:
        raise UserError("these settings have no convolutions to time; choose another part")
    return jobs


def measure(jobs: Iterable[Job], run: Callable[..., parts.Rows]) -> Iterator[Timing]:
    """Yields rows as they are measured. A baseline is timed once, just before the first job it serves."""
    baselines: dict[Call | None, parts.Rows] = {None: {}}
    matmul_rate = math.nan
    for name, ours, theirs in jobs:
        if theirs and theirs not in baselines:
            baselines[theirs] = run(*theirs)
            for stage, row in baselines[theirs].items():
                yield {"stage": stage, "of": f"{name.partition(' x ')[0]}, baseline"} | row
        for stage, row in run(*ours).items():
            if stage == "matmul":
                matmul_rate = row["gflop_per_s"]
            elif "gflop_per_s" in row:
                row["matmul_share"] = row["gflop_per_s"] / matmul_rate
            if baseline := baselines[theirs].get(stage):
                row["ratio"] = row["frames_per_s"] / baseline["frames_per_s"]
            yield {"stage": stage, "of": name} | row


def run(jobs: Sequence[Job], args: argparse.Namespace, packages: Sequence[str] = ()) -> dict[str, Any]:
    """Prints each row as it comes, and keeps `args.out` up to date. Returns what results.json holds."""
    _check_settings(jobs, args.settings)
    own = args.out and OwnFiles(args.out, "bench", ["results.json", "results.md", "results.png"])
    facts, rows = _facts(args, packages), []
    lines = [*(f"- {name}: {text}" for name, text in facts.items()), "", *_header()]
    print(*lines, sep="\n", flush=True)
    for row in measure(jobs, in_subprocess):
        rows.append(row)
        lines.append(_line(row))
        print(lines[-1], flush=True)
        if own:
            text = json.dumps(facts | {"rows": rows}, indent=2)
            own.write({"results.json": text + "\n", "results.md": "\n".join(lines) + "\n"})
    if own:
        own.write(plot("\n".join(facts.values()), rows), outdated=["results.png"])
    return facts | {"rows": rows}


def _check_settings(jobs: Sequence[Job], names: Collection[str]) -> None:
    """Refuses config fields that no job reads, since the results would name them to no effect."""
    configs = [job.ours[1] for job in jobs]
    check_read([each.method for each in configs], {each.task for each in configs}, names)
    if idle := [field.name for field in dataclasses.fields(RunConfig) if field.name in names]:
        raise UserError(
            f"the benchmark reads no demonstrations, and never evaluates, logs or saves; leave out {idle[0]}"
        )


def _facts(args: argparse.Namespace, packages: Sequence[str]) -> dict[str, Any]:
    load, device = os.getloadavg()[0], in_subprocess(parts.platform)
    cpu = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    versions = (
        f"{name} {importlib.metadata.version(name)}" for name in ("jax", "mujoco", "dm_control", *packages)
    )
    facts = {
        "hardware": f"{device['count']} x {device['device']}; {usable_cores()} usable cores of {cpu}",
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
        "settings": " ".join([args.preset, *(f"{name}={value}" for name, value in args.settings.items())]),
    }
    if load > _BUSY_SHARE * (os.cpu_count() or 1):
        facts["warning"] = f"the machine was busy, with a load of {load:.1f}, so the times may be too long"
        _log.warning(facts["warning"])
    return facts


def _header() -> list[str]:
    """Returns the table's first two lines."""
    return [f"| {' | '.join(_COLUMNS)} |", "|---|---|" + "--:|" * (len(_COLUMNS) - 2)]


def _line(row: Timing) -> str:
    """Returns a row as a line of the table, with empty cells for what it lacks."""

    def cell(form: str) -> str:
        try:
            return form.format(**row).replace("|", r"\|")
        except KeyError:
            return ""

    return f"| {' | '.join(map(cell, _COLUMNS.values()))} |"


def plot(title: str, rows: list[Timing]) -> dict[str, bytes]:
    """Returns `results.png` by its name, or nothing if there is no rate to plot."""
    from matplotlib.figure import Figure  # Slow to load.

    from cail_jax.pictures.curves import as_png

    rows = [row for row in rows if row["stage"] in ("environment", "update", "loop")][::-1]
    if not rows:
        return {}
    figure = Figure(figsize=(9, 1.5 + len(rows) / 4), layout="constrained")
    axes, rates = figure.subplots(), [row["frames_per_s"] for row in rows]
    spread = [
        [abs(row["ms"] / row[end] - 1) * row["frames_per_s"] for row in rows] for end in ("ms_max", "ms_min")
    ]
    colours = ["0.6" if row["of"].endswith("baseline") else "C0" for row in rows]
    bars = axes.barh([f"{row['stage']}: {row['of']}" for row in rows], rates, xerr=spread, color=colours)
    axes.bar_label(bars, [f"{row['ratio']:.1f}x" if "ratio" in row else "" for row in rows], padding=3)
    axes.set(
        xscale="log", xmargin=0.1, xlabel="frames/s, with the range of rounds and the ratio to the baseline"
    )
    figure.suptitle(title, fontsize="small", parse_math=False)
    return {"results.png": as_png(figure)}
