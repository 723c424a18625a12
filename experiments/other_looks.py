"""`grounded` from MP4s that MuJoCo's OpenGL renderer has drawn in another look, one for each seed."""

import argparse
import subprocess
import sys
from pathlib import Path

from cail_jax.files import local_path
from cail_jax.sweep.script import Arm, Experiment

LOOKS = ("meadow", "hall")
"""The sets of seeds 0 and 1. The settings were chosen on the other sets of `filming.py`."""
ARMS = {
    "walker_walk": Arm("grounded"),
    "cheetah_run": Arm("grounded", total_frames=480_000),
    "cartpole_swingup": Arm("grounded"),
    "arm_push": Arm("grounded", eval_every_frames=120_000, eval_episodes=100),
}


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are those of any experiment.", allow_abbrev=False
    )
    parser.add_argument("--out", required=True, type=local_path, metavar="DIR")
    parser.add_argument("--tasks", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, choices=range(len(LOOKS)), default=range(len(LOOKS)))
    args, flags = parser.parse_known_args(argv)
    filming, status = Path(__file__).with_name("filming.py"), 0
    for task in args.tasks:
        for seed in args.seeds:
            videos = args.out.resolve() / "videos" / f"{task}-{LOOKS[seed]}"
            if not videos.exists():
                subprocess.run([sys.executable, filming, task, LOOKS[seed], videos], check=True)
            experiment = Experiment(__doc__, [ARMS[task]], [task], [seed], "quick")
            status |= experiment.main([f"--out={args.out}", f"--demos={videos}", *flags])
    return status


if __name__ == "__main__":
    raise SystemExit(main())
