"""CAIL and its rivals on cartpole_swingup at the quick preset: a comparison that two CPU cores can afford."""

from cail_jax.methods import GOAL_METHODS, METHODS
from cail_jax.sweep.script import Arm, Experiment

ARMS = [Arm(name) for name in METHODS if name not in (*GOAL_METHODS, "grounded")]
EXPERIMENT = Experiment(__doc__, ARMS, ["cartpole_swingup"], range(3), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
