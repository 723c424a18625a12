"""The arguments that several commands share."""

import argparse
from typing import Any

from cail_jax.envs.catalog import TASK_FORMS
from cail_jax.envs.tasks import BUILT_IN_TASKS
from cail_jax.files import local_path
from cail_jax.methods.configs import DEFAULTS, SCHEMA

SOURCE_HELP = (
    "a .npz file of ours or OGBench's, ROT's .pkl, robomimic's .hdf5, an MP4, MOV or GIF; a folder with "
    "one of those, or of DrQ-v2 episodes, videos or PNG or JPEG frames; a Minari or LeRobot folder, or "
    "minari:ID; or a task's name for its shipped demonstrations"
)


def add_command(
    group: Any, name: str, handler: Any, summary: str, epilog: str | None = None
) -> argparse.ArgumentParser:
    """Adds a subcommand that calls `handler(args)`, and returns its parser."""
    command = group.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
    command.set_defaults(handler=handler)
    return command


def add_run_flags(command: argparse.ArgumentParser, purpose: str, *, needs_task: bool = True) -> Any:
    """Adds `--task`, `--out` and `--seed`. Returns the group of flags that exclude `--seed`."""
    tasks = f"{', '.join(BUILT_IN_TASKS)}; or {TASK_FORMS}"
    command.add_argument("--task", required=needs_task, help=tasks)
    folder = f"a new or empty folder, or that of this run, to {purpose} it"
    command.add_argument("--out", required=True, type=local_path, metavar="DIR", help=folder)
    seeds = command.add_mutually_exclusive_group()
    seeds.add_argument("--seed", metavar="N", help=f"default: {DEFAULTS['seed']}")
    return seeds


def add_renderer_and_json(command: argparse.ArgumentParser) -> None:
    """Adds `--renderer` and `--json`."""
    command.add_argument("--renderer", choices=SCHEMA.choices("renderer"))
    command.add_argument("--json", action="store_true", help="print one JSON object")
