"""`cail-jax expert`."""

import argparse
from typing import Any

from cail_jax.arguments import SETTINGS_HELP
from cail_jax.cli.flags import add_command, add_run_flags
from cail_jax.cli.printing import demos_facts, show
from cail_jax.config.presets import EXPERT_PRESET
from cail_jax.envs.catalog import locate
from cail_jax.methods.configs import check_read, expert_config, why_unread
from cail_jax.methods.registry import EXPERT_METHOD
from cail_jax.runs.configure import overlaid, tell_kept, unasked_differences, warn_of_unread
from cail_jax.runs.folder import is_started, read_config


def add_to(commands: Any) -> None:
    """Adds the command to argparse's group of subcommands."""
    summary = "train an expert from states and record demonstrations"
    add_run_flags(add_command(commands, "expert", _expert, summary, SETTINGS_HELP), "continue")


def _expert(args: argparse.Namespace) -> None:
    named = {"method": EXPERT_METHOD, "preset": EXPERT_PRESET, "task": locate(args.task)}
    asked = args.settings | named | ({} if args.seed is None else {"seed": args.seed})
    if is_started(args.out):
        from cail_jax.runs.writer import check_usable

        config = overlaid(read_config(args.out), asked)
        check_usable(args.out, config)
        tell_kept(args.out, unasked_differences(config, expert_config(args.task, asked), asked))
        warn_of_unread(args.out, why_unread([config.method], [config.task], asked))
    else:
        config = expert_config(args.task, asked)
        check_read([config.method], [config.task], asked)
    from cail_jax.runs.expert import train_expert

    show(demos_facts(train_expert(config, args.out)), as_json=False)
    print(f"wrote {args.out / 'demos.npz'}")
