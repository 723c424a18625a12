"""Trains one method on several seeds in turn, then tabulates the final returns and plots the curves.

    python experiments/seeds.py --out runs/seeds [--method cail] [--seeds 0 1 2] [flags of `cail-jax train`]

Finished runs are skipped.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from cail_jax.envs.catalog import short_name
from cail_jax.pictures.curves import plot_returns


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--method", default="cail")
    parser.add_argument("--task", default="cartpole_swingup")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args, train_flags = parser.parse_known_args(argv)

    task = short_name(args.task)
    name = f"{args.method}-{task}".replace(":", "-")
    table, curves = ["| seed | return | expert | minutes | frames/s |", "|--:|--:|--:|--:|--:|"], {}
    for seed in args.seeds:
        run = args.out / f"{name}-{seed}"
        if not (run / "summary.json").exists():
            flags = ["--method", args.method, "--task", args.task, "--seed", str(seed), "--out", str(run)]
            if status := subprocess.call([sys.executable, "-m", "cail_jax", "train", *flags, *train_flags]):
                sys.exit(status)
        summary = json.loads((run / "summary.json").read_text())
        expert = summary.get("expert_return")
        returns = f"{summary['eval_return']:.0f} | {'' if expert is None else round(expert)}"
        table.append(
            f"| {seed} | {returns} | {summary['wall_s'] / 60:.1f} | {summary['frames_per_s']:,.0f} |"
        )
        curves[f"seed {seed}"] = [json.loads(row) for row in (run / "metrics.jsonl").read_text().splitlines()]
    plot_returns(args.out / f"{name}.png", curves, f"{args.method} on {task}", expert)
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
