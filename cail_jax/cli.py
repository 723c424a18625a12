"""The `cail-jax` command. Handlers import what is slow to load only once their arguments are checked."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cail_jax import hosts
from cail_jax.arguments import OWN_FLAGS, SETTINGS_HELP, exit_status, take_settings
from cail_jax.configs.build import CHOICES, checked_value, make_config
from cail_jax.configs.presets import DEFAULTS, EXPERT, GOAL_PRESETS, PRESETS, task_settings
from cail_jax.data.demos import Demos, load_demos, save_demos, shipped_tasks
from cail_jax.envs.catalog import locate
from cail_jax.envs.tasks import GOAL_TASKS, TASKS
from cail_jax.files import check_new
from cail_jax.methods import METHODS, run_config
from cail_jax.parallel import keep_compiled_programs
from cail_jax.types import UserError

__all__ = ["main"]

_SOURCE = (
    "a .npz file, ROT's .pkl, an MP4 or GIF; a folder with one of those, or of DrQ-v2 episodes, videos or "
    "PNG or JPEG frames; or a task's name for its shipped demonstrations"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status: 0, or 2 for a mistake in what it was given."""
    words = list(sys.argv[1:] if argv is None else argv)

    def work() -> None:
        settings, others = take_settings(words) if words[:1] in (["train"], ["expert"]) else ({}, words)
        args = _parser().parse_args(others, argparse.Namespace(settings=settings))
        keep_compiled_programs()
        args.handler(args)

    return exit_status("cail-jax", work)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cail-jax", description="Imitation learning from pixels in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        group: Any, name: str, handler: Any, summary: str, epilog: str | None = None
    ) -> argparse.ArgumentParser:
        command = group.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        command.set_defaults(handler=handler)
        return command

    train = add(commands, "train", _train, "train a policy", SETTINGS_HELP)
    train.add_argument("--method", required=True, help=", ".join(METHODS))
    train.add_argument("--preset", default="quick", help=f"{', '.join(PRESETS)} (default: quick)")
    train.add_argument(
        "--demos",
        default="",
        metavar="SRC",
        help=f"{_SOURCE} (default: the task's). On a goal task, transitions to learn from offline",
    )
    train.add_argument(
        "--allow-renderer-gap",
        action="store_true",
        help="train even if the demonstrations' frames are not from the agent's renderer",
    )
    many = train.add_argument_group("one run on several hosts")
    many.add_argument("--distributed", action="store_true", help="find the others through Slurm or a TPU pod")
    many.add_argument("--coordinator", metavar="HOST:PORT", help="or through a free port of host 0")
    many.add_argument("--hosts", type=int, metavar="N", help="how many processes there are")
    many.add_argument("--host-index", type=int, metavar="I", help="this one's number, from 0")
    expert = add(
        commands, "expert", _expert, "train an expert from states and record demonstrations", SETTINGS_HELP
    )
    for command in (train, expert):
        command.add_argument(
            "--task",
            required=True,
            help=f"{', '.join(TASKS | GOAL_TASKS)}; or MODEL.xml, TASK.py or brax:NAME",
        )
        seeds = command.add_mutually_exclusive_group()
        seeds.add_argument("--seed", default=DEFAULTS["seed"], metavar="N")
        if command is train:
            seeds.add_argument(
                "--seeds", nargs="+", metavar="N", help="at once on one device, into DIR/seed-N"
            )
        purpose = "continue or extend" if command is train else "continue"
        folder = f"a new or empty folder, or that of this run, to {purpose} it"
        command.add_argument("--out", required=True, type=Path, metavar="DIR", help=folder)

    evaluate = add(commands, "eval", _eval, "evaluate a run's latest checkpoint")
    evaluate.add_argument("run", type=Path, metavar="RUN")
    evaluate.add_argument("--backend", choices=CHOICES["backend"], help="default: the run's")
    evaluate.add_argument("--episodes", metavar="N", help="default: the run's eval_episodes")
    evaluate.add_argument(
        "--video", type=Path, metavar="FILE", help="a new .mp4 or .gif of the first episode"
    )

    demos = add(commands, "demos", None, "inspect or convert demonstrations").add_subparsers(required=True)
    info = add(demos, "info", _demos_info, "describe demonstrations")
    convert = add(demos, "convert", _demos_convert, "write demonstrations to a new file")
    for command in (info, convert):
        command.add_argument("source", metavar="SRC", help=_SOURCE)
        command.add_argument(
            "--task", help="the task to draw and to name, if not the one that the file names"
        )
    info.add_argument("--sheet", type=Path, metavar="FILE", help="draw a contact sheet to a new .png or .jpg")
    convert.add_argument("destination", type=Path, metavar="DST.npz")
    convert.add_argument("--action-repeat", metavar="N", help="frames between the source's rows, if misread")
    convert.add_argument("--pixels", action="store_true", help="draw the stored states into `frames`")
    convert.add_argument(
        "--size",
        metavar="N",
        help=f"side of the images (default: as stored, or {DEFAULTS['image_size']} if drawn)",
    )
    convert.add_argument(
        "--renderer", choices=CHOICES["renderer"], help="what draws the states, or what drew the frames"
    )
    for command in (evaluate, info):
        command.add_argument("--renderer", choices=CHOICES["renderer"])
        command.add_argument("--json", action="store_true", help="print one JSON object")

    report = add(commands, "report", _report, "tabulate and plot every run under a folder")
    report.add_argument("folder", type=Path, metavar="DIR")
    report.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: DIR/report)")

    export = add(commands, "export", _export, "write a run's latest policy as one file that needs JAX alone")
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("file", type=Path, metavar="FILE", help="a new file, such as policy.jax")

    add(commands, "list", _list, "show the methods, tasks, presets and config fields")
    return parser


def _train(args: argparse.Namespace) -> None:
    flags = {"seed": args.seed, "demos": args.demos}
    meeting = args.coordinator, args.hosts, args.host_index
    if args.distributed or any(part is not None for part in meeting):
        hosts.connect(*meeting)
    with hosts.together():
        asked = args.method, locate(args.task), args.preset, args.settings | flags
        run_config(*asked)  # Names a mistake before the slow imports.
    folders = _seed_folders(args.seeds, args.out) if args.seeds else None
    from cail_jax.training.configure import configure

    config = configure(*asked, folders.values() if folders else [args.out], args.allow_renderer_gap)
    from cail_jax.training.run import train, train_seeds

    if folders:
        for seed, summary in train_seeds(config, folders).items():
            print(f"seed {seed}:")
            _show_run(summary, folders[seed])
    elif only := train(config, args.out):
        _show_run(only, args.out)


def _seed_folders(words: list[str], out: Path) -> dict[int, Path]:
    seeds = [checked_value("seed", word, "--seeds") for word in words]
    if len(set(seeds)) < len(seeds):
        raise UserError(f"--seeds {' '.join(words)} repeats a seed; give each once")
    if out.is_file():
        raise UserError(f"{out} is a file; give --out a folder")
    if (out / "config.json").exists():
        raise UserError(f"{out} is one run's folder, but --seeds makes a folder for each; give another --out")
    return {seed: out / f"seed-{seed}" for seed in seeds}


def _show_run(summary: dict[str, Any], out: Path) -> None:
    if not summary["updates"]:
        print(
            "cail-jax: warning: the policy is untrained; total_frames must pass warmup_frames",
            file=sys.stderr,
        )
    print("{env_frames:,} frames in {wall_s:.0f} s, at {frames_per_s:,.0f} frames/s".format(**summary))
    for title, name in [("learning curve", "learning_curve.png"), ("video", "video.mp4")]:
        if (out / name).exists():
            print(f"{title}: {out / name}")
    if summary.get("reads_own_state"):
        print("trained on the agent's own state from the simulator")
    if "success_rate" in summary:
        print("success {success_rate:.0%}, final distance to the goal {goal_distance:.3f}".format(**summary))
    else:
        print(f"return {_text(summary['eval_return'])}, expert {_text(summary.get('expert_return'))}")


def _expert(args: argparse.Namespace) -> None:
    flags = {"method": "drqv2", "preset": "expert", "task": locate(args.task), "seed": args.seed}
    config = make_config(EXPERT, task_settings("expert", args.task), args.settings, flags)
    from cail_jax.training.expert import train_expert

    _show(_demos_facts(train_expert(config, args.out)), as_json=False)
    print(f"wrote {args.out / 'demos.npz'}")


def _eval(args: argparse.Namespace) -> None:
    changes = {name: value for name in ("backend", "renderer") if (value := getattr(args, name))}
    if args.episodes is not None:
        changes["eval_episodes"] = checked_value("eval_episodes", args.episodes, "--episodes")
    from cail_jax.training.playback import evaluate

    _show(evaluate(args.run, changes, args.video), args.json)


def _demos_info(args: argparse.Namespace) -> None:
    if not args.sheet:
        if args.task or args.renderer:
            raise UserError("--task and --renderer say how to draw a contact sheet; add --sheet FILE.png")
        _show(_demos_facts(load_demos(args.source)), args.json)
        return
    from cail_jax.pictures.sheet import check_sheet_path
    from cail_jax.training.conversion import draw_sheet

    check_sheet_path(args.sheet)
    demos = load_demos(args.source)
    draw_sheet(args.sheet, demos, args.task and locate(args.task), args.renderer)
    _show(_demos_facts(demos) | {"sheet": str(args.sheet)}, args.json)


def _demos_facts(demos: Demos) -> dict[str, Any]:
    facts = {
        "task": demos.task or None,
        "episodes": len(demos.length),
        "agent_steps": int(demos.length.sum()),
        "action_repeat": demos.action_repeat,
        "arrays": {
            name: list(value.shape) for name, value in demos.stored().items() if getattr(value, "ndim", 0) > 1
        },
    }
    if demos.renderer is not None:
        facts["renderer"] = demos.renderer
    if (returns := demos.returns()) is not None:
        facts |= {"return_mean": returns.mean(), "return_std": returns.std(), "returns": returns.tolist()}
    return facts


def _demos_convert(args: argparse.Namespace) -> None:
    if args.destination.suffix.lower() != ".npz":
        raise UserError(f"{args.destination} must end in .npz")
    check_new(args.destination)
    size = args.size and checked_value("image_size", args.size, "--size")
    repeat = args.action_repeat and checked_value("action_repeat", args.action_repeat, "--action-repeat")
    task = args.task and locate(args.task)
    demos = load_demos(args.source)
    from cail_jax.training import conversion

    if repeat:
        demos = dataclasses.replace(demos, action_repeat=repeat)
    if task:
        demos = conversion.renamed(demos, task)
    if args.pixels:
        demos = conversion.drawn(demos, task, size, args.renderer)
    elif size or args.renderer:
        demos = conversion.reframed(demos, size, args.renderer)
    save_demos(demos, args.destination)
    print(f"wrote {args.destination}")


def _report(args: argparse.Namespace) -> None:
    from cail_jax.reports.report import write_report

    print(write_report(args.folder, args.out))


def _export(args: argparse.Namespace) -> None:
    from cail_jax.training.export import export

    takes = " and ".join(f"{spec.dtype}{list(spec.shape)}" for spec in export(args.run, args.file))
    print(f"wrote {args.file}, a policy that takes {takes}")


def _list(args: argparse.Namespace) -> None:
    print("methods:", *(f"{name:20}{method.summary}" for name, method in METHODS.items()), sep="\n  ")
    shipped = shipped_tasks()
    print(
        "tasks:", *(f"{name:20}{'demonstrations shipped' * (name in shipped)}" for name in TASKS), sep="\n  "
    )
    print("goal tasks:", *GOAL_TASKS, sep="\n  ")
    presets = PRESETS | {f"goals: {name}": preset for name, preset in GOAL_PRESETS.items()}
    print(f"{'presets:':30}", *(f"{name:14}" for name in presets))
    for name in (name for name in DEFAULTS if name not in OWN_FLAGS):
        values = (str((DEFAULTS | preset)[name]).replace(" ", "").strip("()") for preset in presets.values())
        print(f"  {name:28}", *(f"{value:14}" for value in values))


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if name != "returns":
            print(f"{name}: {_text(value, 3 if name in ('success_rate', 'goal_distance') else 1)}")


def _text(value: Any, digits: int = 1) -> str:
    if value is None:
        return "unknown"
    return (
        f"{value:.{digits}f}"
        if isinstance(value, float)
        else json.dumps(value, ensure_ascii=False).strip('"')
    )
