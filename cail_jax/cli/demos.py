"""`cail-jax demos`."""

import argparse
import dataclasses
from typing import Any

from cail_jax.cli.flags import SOURCE_HELP, add_command, add_renderer_and_json
from cail_jax.cli.printing import demos_facts, show
from cail_jax.demos.format import load_demos, save_demos
from cail_jax.envs.catalog import locate
from cail_jax.errors import UserError
from cail_jax.files import check_new, local_path
from cail_jax.methods.configs import DEFAULTS, SCHEMA


def add_to(commands: Any) -> None:
    demos = add_command(commands, "demos", None, "inspect or convert demonstrations").add_subparsers(
        required=True
    )
    info = add_command(demos, "info", _demos_info, "describe demonstrations")
    convert = add_command(demos, "convert", _demos_convert, "write demonstrations to a new file")
    for command in (info, convert):
        command.add_argument("source", metavar="SRC", help=SOURCE_HELP)
        command.add_argument(
            "--task", help="the task to draw and to name, if not the one that the file names"
        )
    info.add_argument(
        "--sheet", type=local_path, metavar="FILE", help="draw a contact sheet to a new .png or .jpg"
    )
    convert.add_argument("destination", type=local_path, metavar="DST.npz")
    convert.add_argument("--action-repeat", metavar="N", help="frames between the source's rows, if misread")
    convert.add_argument("--pixels", action="store_true", help="draw the stored states into `frames`")
    convert.add_argument(
        "--size",
        metavar="N",
        help=f"side of the images (default: as stored, or {DEFAULTS['image_size']} if drawn)",
    )
    convert.add_argument(
        "--renderer",
        choices=SCHEMA.choices("renderer"),
        help="what draws the states, or what drew the frames",
    )
    add_renderer_and_json(info)


def _demos_info(args: argparse.Namespace) -> None:
    if not args.sheet:
        if args.task or args.renderer:
            raise UserError("--task and --renderer say how to draw a contact sheet; add --sheet FILE.png")
        show(demos_facts(load_demos(args.source)), args.json)
        return
    from cail_jax.pictures.sheet import check_sheet_path, write_sheet

    check_sheet_path(args.sheet)
    demos = load_demos(args.source)
    write_sheet(args.sheet, demos, args.task and locate(args.task), args.renderer)
    show(demos_facts(demos) | {"sheet": str(args.sheet)}, args.json)


def _demos_convert(args: argparse.Namespace) -> None:
    if args.destination.suffix.lower() != ".npz":
        raise UserError(f"{args.destination} must end in .npz")
    check_new(args.destination)
    size = args.size and SCHEMA.checked("image_size", args.size, "--size")
    repeat = args.action_repeat and SCHEMA.checked("action_repeat", args.action_repeat, "--action-repeat")
    task = args.task and locate(args.task)
    demos = load_demos(args.source)
    from cail_jax.demos import conversion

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
