"""`cail-jax eval`."""

import argparse
from typing import Any

from cail_jax.cli.flags import add_command, add_renderer_and_json, add_stored_run
from cail_jax.cli.printing import show
from cail_jax.files import local_path
from cail_jax.methods.configs import SCHEMA


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
    evaluate = add_command(commands, "eval", _eval, "evaluate a run's latest checkpoint")
    add_stored_run(evaluate)
    evaluate.add_argument("--backend", choices=SCHEMA.choices("backend"), help="default: the run's")
    evaluate.add_argument("--episodes", metavar="N", help="default: the run's eval_episodes")
    evaluate.add_argument(
        "--video", type=local_path, metavar="FILE", help="a new .mp4 or .gif of the first episode"
    )
    add_renderer_and_json(evaluate)


def _eval(args: argparse.Namespace) -> None:
    changes = {name: value for name in ("backend", "renderer") if (value := getattr(args, name))}
    if args.episodes is not None:
        changes["eval_episodes"] = SCHEMA.checked("eval_episodes", args.episodes, "--episodes")
    from cail_jax.runs.playback import evaluate

    show(evaluate(args.run, changes, args.video, args.method, args.task), args.json)
