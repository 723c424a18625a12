"""`cail-jax expert`."""

import argparse
from typing import Any

from cail_jax.arguments import SETTINGS_HELP
from cail_jax.cli.flags import add_command, add_run_flags
from cail_jax.cli.printing import demos_facts, show
from cail_jax.config.experts import expert_settings
from cail_jax.envs.catalog import locate
from cail_jax.methods.configs import make_config
from cail_jax.methods.registry import EXPERT_METHOD


def add_to(commands: Any) -> None:
    summary = "train an expert from states and record demonstrations"
    add_run_flags(add_command(commands, "expert", _expert, summary, SETTINGS_HELP), "continue")


def _expert(args: argparse.Namespace) -> None:
    flags = {"method": EXPERT_METHOD, "preset": "expert", "task": locate(args.task), "seed": args.seed}
    config = make_config(expert_settings(args.task), args.settings, flags)
    from cail_jax.runs.expert import train_expert

    show(demos_facts(train_expert(config, args.out)), as_json=False)
    print(f"wrote {args.out / 'demos.npz'}")
