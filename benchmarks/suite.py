"""Times every part at the `paper` preset, beside an eager PyTorch baseline.

    python benchmarks/suite.py [--out DIR] [--only GROUP ...] [--trace] [FIELD=VALUE ...]

Writes results.json, results.md and results.png. The fields change cail_jax alone, never the baseline. Run
it on an otherwise idle machine.
"""

import argparse
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cpuinfo

from cail_jax.arguments import OWN_FLAGS, exit_status
from cail_jax.errors import UserError
from cail_jax.files import OwnFiles, local_path
from cail_jax.methods import GOAL_METHODS, METHODS
from cail_jax.methods.configs import run_config

GROUPS = ("environments", "losses", "updates", "loop")
DOMAINS = ("cartpole_swingup", "finger_spin", "cheetah_run", "hopper_hop", "walker_walk", "quadruped_run")
TASK, GOAL_TASK = DOMAINS[0], "point_maze"
COLUMNS = {
    "stage": "{stage}",
    "of": "{of}",
    "frames/s": "{frames_per_s:,.1f}",
    "ms a call (range, rounds)": "{ms:,.2f} ({ms_min:,.2f} to {ms_max:,.2f}, {rounds})",
    "times the baseline": "{ratio:.2f}",
    "GFLOP/s": "{gflop_per_s:,.0f}",
    "of matmul": "{matmul_share:.0%}",
    "compile, s": "{compile_s:.1f}",
    "peak MB": "{peak_memory_mb:,}",
}


def here(name, *args):
    module, function = name.split(".")
    return getattr(importlib.import_module(module), function)(*args)


def alone(name, *args):
    """In a process of its own, which has the device, the threads and the peak of memory to itself."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cail_jax.runs.assemble", "cail_jax.envs.mjx"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(here, name, *args).result()


def jobs(args, settings):
    """What is timed, with the call that times cail_jax and the one that times the baseline, if any."""
    seconds, usual = args.seconds, run_config("cail", TASK, "paper", settings).num_envs
    if "environments" in args.only:
        for task, count in [(task, usual) for task in args.tasks] + [
            (args.tasks[0], count) for count in args.envs
        ]:
            ours = "parts.environment", task, settings | {"num_envs": count}, seconds, task == args.tasks[0]
            yield f"{task} x {count}", ours, ("baseline.environment", task, seconds)
    if "losses" in args.only:
        yield "value and gradient", ("parts.loss_gradients", settings, seconds), None
    if "updates" in args.only:
        yield settings["compute_dtype"], ("parts.matmul", settings, seconds), None
        for method in args.methods:
            theirs = ("baseline.update", method, TASK, seconds) if method in ("cail", "drqv2") else None
            task, own = (GOAL_TASK, {"backend": "mjx"}) if method in GOAL_METHODS else (TASK, {})
            yield method, ("parts.update", method, task, settings | own, seconds), theirs
    if "loop" in args.only:
        trace = args.out / "trace" if args.trace else None
        yield (
            f"cail x {usual}",
            ("parts.loop", TASK, settings, seconds, trace),
            ("baseline.loop", TASK, seconds),
        )


def measure(planned, run):
    """Rows as they are measured. A baseline is timed once, just before the first job that it serves."""
    baselines, matmul_rate = {}, None
    for name, ours, theirs in planned:
        if theirs and theirs not in baselines:
            baselines[theirs] = run(*theirs)
            for stage, row in baselines[theirs].items():
                yield {"stage": stage, "of": f"{name.partition(' x ')[0]}, baseline"} | row
        for stage, row in run(*ours).items():
            if stage == "matmul":
                matmul_rate = row["gflop_per_s"]
            elif "gflop_per_s" in row:
                row["matmul_share"] = row["gflop_per_s"] / matmul_rate
            if baseline := baselines.get(theirs, {}).get(stage):
                row["ratio"] = row["frames_per_s"] / baseline["frames_per_s"]
            yield {"stage": stage, "of": name} | row


def line(row):
    def cell(form):
        try:
            return form.format(**row)
        except KeyError:
            return ""

    return f"| {' | '.join(map(cell, COLUMNS.values()))} |"


def plot(title, rows):
    from matplotlib.figure import Figure  # Every process of a job imports this file.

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


def run(args):
    settings = dict(setting.partition("=")[::2] for setting in args.settings)
    if fixed := sorted({*settings} & {*OWN_FLAGS}):
        raise UserError(f"{fixed[0]} cannot be set here; see --help, or throughput.py for a preset")
    config, device = run_config("cail", TASK, "paper", settings), alone("parts.platform")
    backend = config.backend.replace("auto", "dm_control" if device["backend"] == "cpu" else "mjx")
    settings |= {"backend": backend, "compute_dtype": config.compute_dtype}
    packages = "jax", "mujoco", "dm_control", *["torch"] * args.baseline
    try:
        versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
    except importlib.metadata.PackageNotFoundError:
        raise UserError('the baseline needs PyTorch; pip install ".[bench]", or add --no-baseline') from None
    cpu = "{brand_raw} (family {family}, model {model})".format_map(
        {"family": "?", "model": "?"} | cpuinfo.get_cpu_info()
    )
    report = {
        "hardware": f"{device['count']} x {device['device']}; {os.cpu_count()} cores of {cpu}",
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
        "settings": " ".join(["paper", *(f"{name}={value}" for name, value in settings.items())]),
    }
    lines = [*(f"- {name}: {text}" for name, text in report.items()), ""]
    lines += [f"| {' | '.join(COLUMNS)} |", "|---|---|" + "--:|" * (len(COLUMNS) - 2)]
    print(*lines, sep="\n")
    own = OwnFiles(args.out, "bench", ["results.json", "results.md", "results.png"])
    planned = [(name, ours, theirs if args.baseline else None) for name, ours, theirs in jobs(args, settings)]
    rows = []
    for row in measure(planned, alone):
        rows.append(row)
        lines.append(line(row))
        print(lines[-1], flush=True)
        text = json.dumps(report | {"rows": rows}, indent=2)
        own.write({"results.json": text + "\n", "results.md": "\n".join(lines) + "\n"})
    own.write(plot("\n".join(report.values()), rows), outdated=["results.png"])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--out", type=local_path, default=Path("runs/bench"), metavar="DIR", help="default: runs/bench"
    )
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument(
        "--tasks", nargs="+", choices=DOMAINS, default=DOMAINS, metavar="T", help="environments"
    )
    parser.add_argument(
        "--envs", nargs="*", type=int, default=[128], metavar="N", help="more counts, for the first task"
    )
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="M", help="updates"
    )
    parser.add_argument("--seconds", type=float, default=1, help="least time for each stage")
    parser.add_argument("--baseline", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--trace", action="store_true", help="write a profile of the loop to DIR/trace")
    parser.add_argument(
        "settings", nargs="*", metavar="FIELD=VALUE", help="config fields; give them before any flag"
    )
    args = parser.parse_args(argv)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    return exit_status("suite.py", lambda: run(args))


if __name__ == "__main__":
    raise SystemExit(main())
