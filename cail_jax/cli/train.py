"""`cail-jax train`."""

import argparse
import logging
import math
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.arguments import OWN_FLAGS, SETTINGS_HELP
from cail_jax.cli.flags import SOURCE_HELP, add_command, add_run_flags
from cail_jax.cli.printing import in_words
from cail_jax.config.presets import DEFAULT_PRESET, PRESETS
from cail_jax.envs.catalog import locate
from cail_jax.errors import UserError, lookup
from cail_jax.files import local_path
from cail_jax.methods.configs import SCHEMA
from cail_jax.methods.registry import METHODS, get_method
from cail_jax.runs.configure import configure, configure_seeds

_log = logging.getLogger(__name__)

_NOTABLE_GAIN = 0.05


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
    train = add_command(commands, "train", _train, "train a policy", SETTINGS_HELP)
    train.add_argument("--method", required=True, help=f"{', '.join(METHODS)}; or METHOD.py")
    add_run_flags(train, "continue or extend", needs_task=False).add_argument(
        "--seeds", nargs="+", metavar="N", help="at once on one device, into DIR/seed-N"
    )
    train.add_argument("--preset", help=f"{', '.join(PRESETS)} (default: {DEFAULT_PRESET})")
    train.add_argument(
        "--demos",
        metavar="SRC",
        help=f"{SOURCE_HELP} (default: the task's). On a goal task, transitions to learn from offline",
    )
    train.add_argument(
        "--init", type=local_path, metavar="RUN", help="start from the weights of another run, or of RUN/best"
    )
    train.add_argument("--num-demos", metavar="N", help="take only the first N episodes")
    train.add_argument("--camera", metavar="NAME", help="of a dataset that has several")
    train.add_argument("--wandb", metavar="PROJECT", help="also log to Weights & Biases")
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


def _train(args: argparse.Namespace) -> None:
    meeting = args.coordinator, args.hosts, args.host_index
    if args.distributed or any(part is not None for part in meeting):
        hosts.connect(*meeting)
    with hosts.together():
        asked = _asked(args)
    if args.seeds:
        groups = configure_seeds(asked, _seed_folders(args.seeds, args.out), args.allow_renderer_gap)
    else:
        groups = [(configure(asked, args.out, args.allow_renderer_gap), {})]
    if (args.num_demos or args.camera) and not (groups[0][0].demos or get_method(args.method).needs.demos):
        raise UserError("this run takes no demonstrations; leave out --num-demos and --camera")
    from cail_jax.runs.train import train, train_seeds  # Slow to load, so a mistake is named first.

    for config, folders in groups:
        if folders:
            for seed, summary in train_seeds(config, folders).items():
                print(f"seed {seed}:")
                _show_run(summary, config, folders[seed])
        elif only := train(config, args.out):
            _show_run(only, config, args.out)


def _asked(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the config fields that were typed, and none that the command only has a default for."""
    if args.preset is not None:
        lookup("preset", args.preset, PRESETS)
    flags = {name: getattr(args, name) for name in (*OWN_FLAGS, "num_demos", "wandb")}
    flags |= {"task": args.task and locate(args.task), "demo_camera": args.camera}
    flags["init"] = args.init and str(args.init.resolve())
    return args.settings | {name: value for name, value in flags.items() if value is not None}


def _seed_folders(words: list[str], out: Path) -> dict[int, Path]:
    seeds = [SCHEMA.checked("seed", word, "--seeds") for word in words]
    if len(set(seeds)) < len(seeds):
        raise UserError(f"--seeds {' '.join(words)} repeats a seed; give each once")
    if out.is_file():
        raise UserError(f"{out} is a file; give --out a folder")
    if (out / "config.json").exists():
        raise UserError(f"{out} is one run's folder, but --seeds makes a folder for each; give another --out")
    return {seed: out / f"seed-{seed}" for seed in seeds}


def _why_untrained(config: ConfigDict) -> str:
    warmup = 0 if get_method(config.method).is_offline(config) else config.warmup_frames
    if config.total_frames <= warmup + config.num_envs * config.action_repeat and warmup:
        return "total_frames must pass warmup_frames"
    return "it earned no update; raise updates_per_agent_step or total_frames"


def _show_run(summary: dict[str, Any], config: ConfigDict, out: Path) -> None:
    if not summary["updates"]:
        _log.warning(f"the policy is untrained; {_why_untrained(config)}")
    print("{env_frames:,} frames in {wall_s:.0f} s, at {frames_per_s:,.0f} frames/s".format(**summary))
    pictures = {
        "learning curve": "learning_curve.png",
        "expert and agent": "comparison.png",
        "video": "video.mp4",
    }
    for title, name in pictures.items():
        if (out / name).exists():
            print(f"{title}: {out / name}")
    if summary.get("best_imitation_score", -math.inf) > (summary.get("imitation_score") or 0) + _NOTABLE_GAIN:
        best = "best imitation score {best_imitation_score:.2f}, at frame {best_env_frames:,}".format(
            **summary
        )
        print(f"{best}; `eval` and `export` take that policy with --best")
    if summary.get("reads_own_state") and not get_method(config.method).needs.goals:
        print("trained on the agent's own state from the simulator")
    diverged = summary.get("eval_diverged")
    cut = f"; the physics diverged in {diverged} of {config.eval_episodes} episodes" if diverged else ""
    if not config.task:
        print("the policy was not evaluated, since no task was given; `cail-jax export` writes it out")
    elif summary.get("reaches_goals"):
        has_distance = summary.get("goal_distance") is not None
        distance = f", final distance to the goal {summary['goal_distance']:.3f}" if has_distance else ""
        print(_success(summary) + distance + (cut and f"{cut}, which fail"))
    else:
        own, expert = (in_words(summary.get(name)) for name in ("eval_return", "expert_return"))
        clauses = [f"return {own}, expert {expert}" + (cut and f"{cut}, which have no return")]
        clauses += [_success(summary)] if "success_rate" in summary else []
        if "imitation_score" in summary:
            is_known = summary["imitation_score"] is not None
            scale = (
                "random play 0, expert 1" if is_known else "random play looks like the expert's to this run"
            )
            clauses.append(f"imitation score {in_words(summary['imitation_score'], 2)} ({scale})")
        print("; ".join(clauses))


def _success(summary: dict[str, Any]) -> str:
    random = " ({random_success_rate:.0%} at random)" if "random_success_rate" in summary else ""
    return ("success {success_rate:.0%}" + random).format(**summary)
