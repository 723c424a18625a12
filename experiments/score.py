"""How well the imitation score ranks policies, by its rank correlation with their true returns.

`evaluations` ranks the evaluations of one short run of `grounded` on each task. `policies` adds short runs of
several methods on the cartpole, and ranks the final policies of all the cartpole's runs under `--out`.
"""

import argparse
import statistics

from scipy.stats import spearmanr

from cail_jax.envs.tasks import TASKS
from cail_jax.files import local_path
from cail_jax.reports.runs import find_runs
from cail_jax.sweep.script import Arm, Experiment

STUDIES = {
    "evaluations": ([Arm("grounded", total_frames=320_000, eval_every_frames=40_000)], list(TASKS)),
    "policies": (
        [
            Arm("cail", total_frames=192_000),
            *(Arm(method, total_frames=96_000) for method in ("pcil", "bc")),
            *(Arm("grounded", total_frames=frames) for frames in (48_000, 160_000, 480_000)),
        ],
        ["cartpole_swingup"],
    ),
}


def correlation(rows):
    rows = [row for row in rows if row["imitation_score"] is not None]
    return spearmanr(*([row[name] for row in rows] for name in ("imitation_score", "eval_return"))).statistic


def correlations(study, out):
    """Returns the study's rank correlations, by the names of their rows."""
    runs = [run for run in find_runs(out if study == "policies" else out / study) if run.state == "finished"]
    if study == "policies":
        return {
            "final policies": correlation(
                [run.summary for run in runs if run.config.task == "cartpole_swingup"]
            )
        }
    each = {run.config.task: correlation(run.evaluations) for run in runs}
    return each | {"median": statistics.median(each.values())}


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are those of any experiment.", allow_abbrev=False
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--out", required=True, type=local_path, metavar="DIR")
    args, flags = parser.parse_known_args(argv)
    folder = args.out / args.study
    status = Experiment(__doc__, *STUDIES[args.study], [0], "quick").main([f"--out={folder}", *flags])
    if not status and "--dry-run" not in flags:
        for name, value in correlations(args.study, args.out).items():
            print(f"{name}: {value:.2f}")
    return status


if __name__ == "__main__":
    raise SystemExit(main())
