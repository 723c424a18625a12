"""The `cail-jax` command, with the subcommands that only pass their arguments on.

Each one imports what is slow to load only once its arguments are checked.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from cail_jax.arguments import SETTINGS_HELP, exit_status, take_settings
from cail_jax.bench.flags import add_bench_flags, check_parts
from cail_jax.cli import demos, expert, listing, train
from cail_jax.cli.flags import SOURCE_HELP, add_command, add_renderer_and_json
from cail_jax.cli.printing import show, show_scores
from cail_jax.files import local_path
from cail_jax.methods.configs import SCHEMA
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
    for add in (
        train.add_to,
        expert.add_to,
        _add_eval,
        _add_score,
        demos.add_to,
        _add_bench,
        _add_report,
        _add_export,
    ):
        add(commands)
    listing.add_to(commands)
    return parser


def _add_eval(commands: Any) -> None:
    evaluate = add_command(commands, "eval", _eval, "evaluate a run's policy")
    _add_stored_run(evaluate)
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

    show(evaluate(args.run, changes, args.video, args.method, args.task, best=args.best), args.json)


def _add_score(commands: Any) -> None:
    score = add_command(commands, "score", _score, "give episodes a run's learned reward and imitation score")
    _add_stored_run(score)
    score.add_argument("source", metavar="SRC", help=SOURCE_HELP)
    score.add_argument("--camera", default="", metavar="NAME", help="of a dataset that has several")
    score.add_argument("--plot", type=local_path, metavar="FILE", help="a new .png (default: RUN/score.png)")
    score.add_argument("--json", action="store_true", help="print one JSON object")


def _score(args: argparse.Namespace) -> None:
    from cail_jax.runs.scoring import score

    facts = score(args.run, args.source, args.plot, args.camera, args.method, args.task, best=args.best)
    show_scores(facts, args.json)


def _add_export(commands: Any) -> None:
    export = add_command(commands, "export", _export, "write a run's policy as one file that needs JAX alone")
    _add_stored_run(export)
    export.add_argument("file", type=local_path, metavar="FILE", help="a new file, such as policy.jax")


def _export(args: argparse.Namespace) -> None:
    from cail_jax.runs.policy import described, export

    takes = described(export(args.run, args.file, args.method, args.task, best=args.best))
    print(f"wrote {args.file}, a policy that takes {takes}")


def _add_report(commands: Any) -> None:
    report = add_command(commands, "report", _report, "tabulate and plot every run under a folder")
    report.add_argument("folder", type=local_path, metavar="DIR")
    report.add_argument("--out", type=local_path, metavar="DIR", help="where to write (default: DIR/report)")


def _report(args: argparse.Namespace) -> None:
    from cail_jax.reports.report import write_report

    print(write_report(args.folder, args.out))


def _add_bench(commands: Any) -> None:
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


def _add_stored_run(command: argparse.ArgumentParser) -> None:
    """Adds the folder of a run to open, and the flags by which the user vouches for its code."""
    command.add_argument("run", type=local_path, metavar="RUN")
    command.add_argument(
        "--best",
        action="store_true",
        help="take the checkpoint with the best imitation score, not the latest",
    )
    when = "if it is needed and you have not trained with it"
    command.add_argument("--method", metavar="FILE.py", help=f"the run's method file, {when}")
    command.add_argument("--task", metavar="TASK", help=f"the run's task file or gym:MODULE:ID, {when}")
