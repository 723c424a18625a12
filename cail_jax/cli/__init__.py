"""The `cail-jax` command. Each command imports what is slow to load only once its arguments are checked."""

import argparse
import sys
from collections.abc import Sequence

from cail_jax.arguments import exit_status, take_settings
from cail_jax.cli import bench, demos, evaluate, expert, export, listing, report, train
from cail_jax.parallel import keep_compiled_programs

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status: 0, or 2 for a mistake in what it was given."""
    words = list(sys.argv[1:] if argv is None else argv)

    def work() -> None:
        settings, others = (
            take_settings(words) if words[:1] in (["train"], ["expert"], ["bench"]) else ({}, words)
        )
        args = _parser().parse_args(others, argparse.Namespace(settings=settings))
        keep_compiled_programs()
        args.handler(args)

    return exit_status("cail-jax", work)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cail-jax", description="Imitation learning from pixels in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, expert, evaluate, demos, bench, report, export, listing):
        command.add_to(commands)
    return parser
