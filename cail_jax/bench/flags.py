"""The benchmark's arguments."""

import argparse

from cail_jax.config.presets import PRESETS
from cail_jax.errors import UserError
from cail_jax.files import local_path
from cail_jax.methods.registry import METHODS, REFERENCE_METHOD

PARTS = ("environments", "losses", "convolutions", "updates", "loop")
DOMAINS = ("cartpole_swingup", "finger_spin", "cheetah_run", "hopper_hop", "walker_walk", "quadruped_run")


def add_bench_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `cail-jax bench` and `benchmarks/suite.py` share."""
    add, default = parser.add_argument, "default: %(default)s"
    add("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS))
    add("--out", type=local_path, metavar="DIR", help="for results.json, results.md and results.png")
    add("--preset", default="quick", help=f"{', '.join(PRESETS)}; {default}")
    add("--tasks", nargs="+", default=DOMAINS, metavar="T", help="default: a task of each domain")
    add(
        "--envs",
        nargs="*",
        type=int,
        default=[],
        metavar="N",
        help="more counts of environments, for the first task",
    )
    add(
        "--methods", nargs="+", default=list(METHODS), metavar="M", help="whose updates to time; default: all"
    )
    add(
        "--loop-method",
        default=REFERENCE_METHOD,
        metavar="M",
        help=f"for the loop and the environments; {default}",
    )
    add("--loop-tasks", nargs="+", metavar="T", help="default: --tasks")
    add("--seconds", type=float, default=1, help=f"the least time for each stage; {default}")
    add("--trace", action="store_true", help="write a profile of each loop to DIR/trace")


def check_parts(args: argparse.Namespace) -> None:
    """Refuses a flag that is read only by a part which `--only` leaves out."""
    for flag, part, is_given in [
        ("--envs", "environments", args.envs),
        ("--methods", "updates", args.methods != list(METHODS)),
        ("--loop-tasks", "loop", args.loop_tasks),
        ("--trace", "loop", args.trace),
    ]:
        if is_given and part not in args.only:
            raise UserError(f"{flag} is read only by the part {part}; add that to --only, or leave it out")
