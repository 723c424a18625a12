"""Figure 5: Grad-CAM of the learned reward, CAIL beside PCIL."""

from cail_jax.envs.tasks import TASKS
from cail_jax.sweep.script import Arm, Experiment

EXPERIMENT = Experiment(__doc__, [Arm("cail"), Arm("pcil")], list(TASKS), seeds=[0])

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
