"""`cail-jax bench` at the `paper` preset, beside an eager PyTorch baseline.

    python benchmarks/suite.py [FIELD=VALUE ...] [--out DIR] [--only PART ...] [--trace]

The fields change cail_jax alone, never the baseline. Run it on an otherwise idle machine.
"""

import argparse
import importlib
import importlib.util
import os
from pathlib import Path

from cail_jax.arguments import OWN_FLAGS, exit_status
from cail_jax.bench import parts
from cail_jax.bench import suite as bench
from cail_jax.bench.flags import DOMAINS, add_bench_flags
from cail_jax.envs.renderers import default_platform
from cail_jax.envs.tasks import TASKS
from cail_jax.errors import UserError


def baseline(function, *args):
    """Only the baseline's own processes load PyTorch and dm_control."""
    return getattr(importlib.import_module("baseline"), function)(*args)


def with_baseline(job):
    function, config, seconds, *_ = job.ours
    theirs = None
    if config.task in TASKS and function is parts.environments:
        theirs = baseline, "environment", config.task, seconds
    elif config.task in TASKS and function is parts.update and config.method in ("cail", "drqv2"):
        theirs = baseline, "update", config.method, config.task, seconds
    elif config.task in TASKS and function is parts.loop and config.method == "cail":
        theirs = baseline, "loop", config.task, seconds
    return job._replace(baseline=theirs)


def check_baseline(args):
    if args.preset != "paper":
        raise UserError("the baseline has the paper's sizes; leave out --preset, or add --no-baseline")
    if not importlib.util.find_spec("torch"):
        raise UserError('the baseline needs PyTorch; pip install ".[bench]", or add --no-baseline')
    ours, theirs = bench.in_subprocess(parts.platform)["backend"], bench.in_subprocess(baseline, "platform")
    if ours != theirs:
        raise UserError(
            f"JAX runs on the {ours} but PyTorch on the {theirs}; install both for one version of CUDA, as "
            'pip install ".[bench,cuda13]" does, or add --no-baseline'
        )


def run(args):
    args.settings = dict(setting.partition("=")[::2] for setting in args.settings)
    if fixed := sorted({*args.settings} & {*OWN_FLAGS}):
        raise UserError(f"{fixed[0]} cannot be set here; see --help")
    jobs = bench.plan(args)
    if args.baseline:
        # The first job starts the server that all are forked from, with the environment as it is then.
        os.environ.setdefault("MUJOCO_GL", default_platform())
        check_baseline(args)
        bench.run(list(map(with_baseline, jobs)), args, ["torch"])
    else:
        bench.run(jobs, args)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_bench_flags(parser)
    parser.set_defaults(out=Path("runs/bench"), preset="paper", envs=[128], loop_tasks=DOMAINS[:1])
    parser.add_argument("--baseline", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "settings", nargs="*", metavar="FIELD=VALUE", help="config fields; give them before any flag"
    )
    return exit_status("suite.py", lambda: run(parser.parse_args(argv)))


if __name__ == "__main__":
    raise SystemExit(main())
