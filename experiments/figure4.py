"""Figure 4: CAIL and the three forms of PatchAIL against wall-clock time. Run all on one kind of device."""

from cail_jax.envs.tasks import TASKS
from cail_jax.sweep.script import Arm, Experiment

REGULARISED = [Arm("patchail", patch_regularizer=name) for name in ("weight", "bonus")]
EXPERIMENT = Experiment(__doc__, [Arm("cail"), Arm("patchail"), *REGULARISED], list(TASKS))

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
