"""TD InfoNCE, contrastive RL and goal-conditioned cloning, offline on OGBench's pointmazes."""

import argparse
import runpy
from pathlib import Path

from cail_jax.arguments import exit_status
from cail_jax.files import local_path
from cail_jax.sweep.script import Arm, Experiment

BASELINES = {
    "navigate": [
        Arm("contrastive_rl", unit_representations=True, temperature=0.1),
        Arm("gcbc", action_repeat=5, total_frames=180_000),
    ],
    "stitch": [Arm("contrastive_rl", discount=0.97), Arm("gcbc", discount=0.97)],
}
"""What the baselines did best with on each dataset, beside the preset."""
LARGE_BASELINES = [
    Arm("gcbc", discount=0.97),
    Arm("gcbc", discount=0.97, action_repeat=10, total_frames=360_000),
]
"""Cloning at the large maze's pace, and at the medium one's."""
_EVERY_STEP = {
    "action_repeat": 1,
    "total_frames": 36_000,
    "eval_every_frames": 36_000,
    "log_every_frames": 2_000,
}
PROTOCOL = [
    Arm("gcbc", **_EVERY_STEP, discount=0.99),
    Arm(str(Path(__file__).parent / "mazes/raw_gcbc.py"), **_EVERY_STEP, discount=0.9999),
]
"""Cloning that acts at every step, and then also with OGBench's nearly uniform goals and its raw states."""


def run(maze, kind, protocol, out, flags):
    dataset = runpy.run_path(str(Path(__file__).with_name("pointmaze_data.py")))["dataset"]
    flags = [f"--out={out / kind}", f"--demos={dataset(maze, kind, out).resolve()}", *flags]
    baselines = LARGE_BASELINES if maze == "large" else BASELINES[kind]
    arms = PROTOCOL if protocol else [Arm("td_infonce"), *baselines]
    return Experiment(__doc__, arms, [f"gym:ogbench:pointmaze-{maze}-v0"], range(3), "quick").main(flags)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are those of any experiment.", allow_abbrev=False
    )
    parser.add_argument("kind", choices=BASELINES)
    parser.add_argument("--maze", choices=["medium", "large"], default="medium")
    parser.add_argument("--protocol", action="store_true", help="run cloning as OGBench does instead")
    parser.add_argument("--out", required=True, type=local_path, metavar="DIR")
    args, flags = parser.parse_known_args(argv)
    return exit_status(parser.prog, lambda: run(args.maze, args.kind, args.protocol, args.out, flags))


if __name__ == "__main__":
    raise SystemExit(main())
