"""Figure 6: CAIL with fixed alphas against its schedule, and the time and memory of each method."""

from cail_jax.sweep.script import Arm, Experiment

FIXED = [Arm("cail", alpha_start=alpha, alpha_end=alpha) for alpha in (0.1, 0.3, 0.5, 0.7, 0.9)]
OTHERS = [Arm(method) for method in ("gail", "gail_se", "pcil", "patchail")]
TASKS = ["hopper_stand", "walker_stand", "walker_walk", "quadruped_run"]
EXPERIMENT = Experiment(__doc__, [Arm("cail"), *FIXED, *OTHERS], TASKS)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
