"""Table 1: six methods on the nine tasks, at 500K and 1M frames."""

from cail_jax.envs.tasks import TASKS
from cail_jax.sweep.script import Arm, Experiment

METHODS = ["gail", "gail_se", "pcil", "cail_uncalibrated", "cail", "bc"]
EXPERIMENT = Experiment(__doc__, [Arm(method) for method in METHODS], list(TASKS))

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
