"""`cail-jax export`."""

import argparse
from typing import Any

from cail_jax.cli.flags import add_command, add_stored_run
from cail_jax.files import local_path


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
    export = add_command(
        commands, "export", _export, "write a run's latest policy as one file that needs JAX alone"
    )
    add_stored_run(export)
    export.add_argument("file", type=local_path, metavar="FILE", help="a new file, such as policy.jax")


def _export(args: argparse.Namespace) -> None:
    from cail_jax.runs.policy import described, export

    takes = described(export(args.run, args.file, args.method, args.task))
    print(f"wrote {args.file}, a policy that takes {takes}")
