"""TD InfoNCE, contrastive RL and goal-conditioned cloning, offline on OGBench's medium pointmaze."""

import argparse
import runpy
from pathlib import Path

from cail_jax.arguments import exit_status
from cail_jax.files import local_path
from cail_jax.sweep.script import Arm, Experiment

TASK = "gym:ogbench:pointmaze-medium-v0"
BASELINES = {
    "navigate": [
        Arm("contrastive_rl", unit_representations=True, temperature=0.1),
        Arm("gcbc", action_repeat=5, total_frames=180_000),
    ],
    "stitch": [Arm("contrastive_rl", discount=0.97), Arm("gcbc", discount=0.97)],
}
"""What the baselines did best with on each dataset, beside the preset."""


def run(kind, out, flags):
    dataset = runpy.run_path(str(Path(__file__).with_name("pointmaze_data.py")))["dataset"]
    flags = [f"--out={out / kind}", f"--demos={dataset('medium', kind, out).resolve()}", *flags]
    arms = [Arm("td_infonce"), *BASELINES[kind]]
    return Experiment(__doc__, arms, [TASK], range(3), "quick").main(flags)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are those of any experiment.", allow_abbrev=False
    )
    parser.add_argument("kind", choices=BASELINES)
    parser.add_argument("--out", required=True, type=local_path, metavar="DIR")
    args, flags = parser.parse_known_args(argv)
    return exit_status(parser.prog, lambda: run(args.kind, args.out, flags))


if __name__ == "__main__":
    raise SystemExit(main())
