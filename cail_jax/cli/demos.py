"""`cail-jax demos`."""

import argparse
import dataclasses
import logging
import math
from typing import Any

from cail_jax.cli.flags import SOURCE_HELP, add_command, add_renderer_and_json
from cail_jax.cli.printing import demos_facts, show
from cail_jax.config.presets import repeat_settings
from cail_jax.demos.drawing import environment_of, reframed, with_frames
from cail_jax.demos.fit import read_options_for, renamed
from cail_jax.demos.format import OWN_RENDERER, read_demos, save_demos, source_format
from cail_jax.demos.reading import ReadOptions
from cail_jax.demos.sources import DATASETS
from cail_jax.envs.catalog import locate, open_environment
from cail_jax.errors import UserError
from cail_jax.files import check_new, local_path
from cail_jax.methods.configs import DEFAULTS, SCHEMA

_log = logging.getLogger(__name__)

_MOST_VIDEO_BYTES = 2**29


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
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
        command.add_argument("--camera", default="", metavar="NAME", help="of a dataset that has several")
        command.add_argument("--num-demos", default="0", metavar="N", help="take only the first N episodes")
    convert.add_argument(
        "--fps",
        type=float,
        metavar="F",
        help="images to take from each second of a video (default: the task's steps)",
    )
    convert.add_argument(
        "--crop",
        type=int,
        nargs=4,
        metavar=("X", "Y", "W", "H"),
        help="the box to keep, in pixels from the top left",
    )
    info.add_argument(
        "--sheet", type=local_path, metavar="FILE", help="draw a contact sheet to a new .png or .jpg"
    )
    convert.add_argument("destination", type=local_path, metavar="DST.npz")
    convert.add_argument("--action-repeat", metavar="N", help="frames between the source's rows, if misread")
    convert.add_argument("--no-actions", action="store_true", help="leave out the source's actions")
    convert.add_argument("--pixels", action="store_true", help="draw the stored states into `frames`")
    convert.add_argument(
        "--size",
        metavar="N",
        help=f"side of the images (default: as stored, or {DEFAULTS['image_size']} if drawn)",
    )
    convert.add_argument(
        "--renderer",
        choices=(*SCHEMA.choices("renderer"), OWN_RENDERER),
        help="what draws the states, or what drew the frames: `own` is a gym: task itself",
    )
    add_renderer_and_json(info)


def _chosen(args: argparse.Namespace) -> dict[str, Any]:
    count = SCHEMA.checked("num_demos", args.num_demos, "--num-demos")
    return {"count": count, "camera": args.camera, "most_video_bytes": _MOST_VIDEO_BYTES}


def _demos_info(args: argparse.Namespace) -> None:
    if not args.sheet:
        if args.task or args.renderer:
            raise UserError("--task and --renderer say how to draw a contact sheet; add --sheet FILE.png")
        show(demos_facts(read_demos(args.source, ReadOptions(**_chosen(args)))), args.json)
        return
    from cail_jax.pictures.sheet import check_sheet_path, write_sheet

    check_sheet_path(args.sheet)
    task, wanted = args.task and locate(args.task), ReadOptions(**_chosen(args))
    if task and source_format(args.source) in DATASETS:
        environment = open_environment(task, None, DEFAULTS["renderer"])
        wanted = read_options_for(environment, needs_actions=False, **_chosen(args))
    demos = read_demos(args.source, wanted)
    write_sheet(args.sheet, demos, task, args.renderer)
    show(demos_facts(demos) | {"sheet": str(args.sheet)}, args.json)


def _demos_convert(args: argparse.Namespace) -> None:
    if args.destination.suffix.lower() != ".npz":
        raise UserError(f"{args.destination} must end in .npz")
    check_new(args.destination)
    size = args.size and SCHEMA.checked("image_size", args.size, "--size")
    repeat = args.action_repeat and SCHEMA.checked("action_repeat", args.action_repeat, "--action-repeat")
    task = args.task and locate(args.task)
    if args.fps is not None and not 0 < args.fps < math.inf:
        raise UserError(f"--fps must be a number above 0, not {args.fps}")
    if args.pixels and args.renderer == OWN_RENDERER:
        raise UserError("an environment cannot draw stored states; choose the renderer raycast or opengl")
    if args.crop and args.pixels:
        raise UserError("--crop cuts stored images, but --pixels draws new ones; leave out one of them")
    chosen: dict[str, Any] = _chosen(args) | {"size": size or 0, "crop": args.crop, "fps": args.fps or 0}
    chosen["needs_actions"] = not args.no_actions
    # A repeat that is given says how far apart the source's rows are, whatever their rate.
    chosen |= {"frame_seconds": 0} if repeat else {"evens_video": True}
    if task:
        environment = open_environment(task, None, DEFAULTS["renderer"])
        chosen["video_repeat"] = repeat_settings(task).get("action_repeat", ReadOptions.video_repeat)
    demos = read_demos(
        args.source, read_options_for(environment, **chosen) if task else ReadOptions(**chosen)
    )
    if args.crop and demos.frames is None:
        raise UserError("these demonstrations have no images; leave out --crop")
    if args.no_actions:
        demos = dataclasses.replace(demos, action=None, action_range=None)
    if repeat:
        demos = dataclasses.replace(demos, action_repeat=repeat, rate=None)
    if demos.rate is not None and demos.rate.any():
        _log.info("every row is kept whatever the source's rate, which is stored until a task matches it")
    if task:
        demos = renamed(demos, task, environment)
    if args.pixels:
        if demos.qpos is None:
            raise UserError(
                "these demonstrations have no states to draw, which takes MuJoCo's qpos; leave out --pixels"
            )
        demos = with_frames(
            demos, environment_of(demos, task, int(size or DEFAULTS["image_size"]), args.renderer)
        )
    elif size or args.renderer:
        demos = reframed(demos, size, args.renderer)
    save_demos(demos, args.destination)
    print(f"wrote {args.destination}")
