"""Grounded imitation on the nine tasks at the quick preset. It reads the agent's own state to train."""

from cail_jax.envs.tasks import TASKS
from cail_jax.sweep.script import Arm, Experiment

EXPERIMENT = Experiment(__doc__, [Arm("grounded")], list(TASKS), range(3), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
