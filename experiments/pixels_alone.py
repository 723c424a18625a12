"""CAIL, from pixels alone, on the nine tasks at the quick preset."""

from cail_jax.envs.tasks import TASKS
from cail_jax.sweep.script import Arm, Experiment

EXPERIMENT = Experiment(__doc__, [Arm("cail")], list(TASKS), range(2), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
