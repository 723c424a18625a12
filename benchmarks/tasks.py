"""Trains every task of dm_control's suite, and Gymnasium's MuJoCo v5 tasks, at toy size.

    python benchmarks/tasks.py [TASK ...]

Each is tried from pixels and, if that is refused, from states. That shows it to run, not to be learned.
"""

import argparse
import contextlib
import io
import tempfile
from unittest import mock

import gymnasium

import cail_jax
from cail_jax.envs.foreign.instances import suite_tasks

TOY = {"total_frames": 128, "warmup_frames": 32, "num_envs": 2, "num_devices": 1, "eval_episodes": 1}
TOY |= {"action_repeat": 8, "batch_size": 4, "hidden_dim": 4, "trunk_dim": 4, "image_size": 12}
TOY |= {"encoder_channels": 2, "encoder_kernels": 4, "encoder_strides": 2}
_NO_VIDEO = mock.patch("cail_jax.runs.illustrate.film")  # It would take most of the time.


def every_task():
    mujoco = [name for name, spec in gymnasium.registry.items() if "envs.mujoco" in str(spec.entry_point)]
    return [*(f"dmc:{name}" for name in suite_tasks()), *(f"gym:{x}" for x in mujoco if x.endswith("-v5"))]


def outcome(task, observation):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()), _NO_VIDEO:
        try:
            summary = cail_jax.train(
                TOY | {"method": "drqv2", "task": task, "out": folder, "observation": observation}
            )
        except cail_jax.UserError as error:
            return f"refused: {error}"
    return "trains" if summary["updates"] else "made no update"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK")
    tasks = parser.parse_args(argv).tasks or every_task()
    print("| task | from pixels | if not, from states |\n|---|---|---|")
    for task in tasks:
        pixels = outcome(task, "pixels")
        print(f"| `{task}` | {pixels} | {'' if pixels == 'trains' else outcome(task, 'state')} |", flush=True)


if __name__ == "__main__":
    main()
