"""`cail-jax list`."""

import argparse
from typing import Any

from cail_jax.arguments import OWN_FLAGS
from cail_jax.cli.flags import add_command
from cail_jax.config.fields import as_text
from cail_jax.config.presets import PRESETS
from cail_jax.demos.format import shipped_tasks
from cail_jax.envs.catalog import locate, short_name
from cail_jax.envs.tasks import ARM_TASKS, GOAL_TASKS, TASKS
from cail_jax.methods.configs import DEFAULTS, fields_of, run_config
from cail_jax.methods.registry import METHODS, get_method, method_name


def add_to(commands: Any) -> None:
    """Adds the command to argparse's subparsers."""
    command = add_command(commands, "list", _list, "show the methods, tasks, presets and config fields")
    command.add_argument("--method", default=DEFAULTS["method"], help="whose fields; default: %(default)s")
    command.add_argument("--task", help="on which task; default: the first that suits the method")


def _list(args: argparse.Namespace) -> None:
    task = locate(args.task or next(iter(GOAL_TASKS if get_method(args.method).needs.goals else TASKS)))
    configs = [run_config(args.method, task, preset) for preset in PRESETS]
    print("methods:", *(f"{name:20}{method.summary}" for name, method in METHODS.items()), sep="\n  ")
    shipped = shipped_tasks()
    print(
        "tasks:",
        *(f"{name:20}{'demonstrations shipped' if name in shipped else ''}" for name in TASKS | ARM_TASKS),
        sep="\n  ",
    )
    print("goal tasks:", *GOAL_TASKS, sep="\n  ")
    print(f"fields of {method_name(args.method)} on {short_name(task)} (--method and --task show others):")
    print(f"{'presets:':32}", *(f"{name:14}" for name in PRESETS))
    for name in fields_of(args.method, task):
        if name not in OWN_FLAGS:
            print(f"  {name:30}", *(f"{as_text(config[name]):14}" for config in configs))
