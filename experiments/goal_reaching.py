"""Every goal-conditioned method on the goal tasks, online and from states."""

from cail_jax.envs.tasks import GOAL_TASKS
from cail_jax.methods import GOAL_METHODS
from cail_jax.sweep.script import Arm, Experiment

EXPERIMENT = Experiment(__doc__, [Arm(name) for name in GOAL_METHODS], list(GOAL_TASKS), range(3), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
