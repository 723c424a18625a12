"""`cail-jax bench`."""

import argparse
import json
from typing import Any

from cail_jax.arguments import SETTINGS_HELP
from cail_jax.bench.flags import add_bench_flags, check_parts
from cail_jax.cli.flags import add_command


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
    bench = add_command(
        commands, "bench", _bench, "time the parts and the whole loop on this machine", SETTINGS_HELP
    )
    add_bench_flags(bench)
    bench.add_argument("--json", action="store_true", help="print one JSON object last")


def _bench(args: argparse.Namespace) -> None:
    from cail_jax.bench import suite

    check_parts(args)
    results = suite.run(suite.plan(args), args)
    if args.json:
        print(json.dumps(results))
