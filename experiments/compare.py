"""Every method on cartpole_swingup at the quick preset: a comparison that two CPU cores can afford."""

from cail_jax.methods import METHODS
from cail_jax.sweep.script import Arm, Experiment

EXPERIMENT = Experiment(__doc__, [Arm(name) for name in METHODS], ["cartpole_swingup"], range(3), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
