"""CAIL, from pixels alone, on the finger and two walkers at the quick preset."""

from cail_jax.sweep.script import Arm, Experiment

TASKS = ["finger_spin", "walker_stand", "walker_walk"]
EXPERIMENT = Experiment(__doc__, [Arm("cail")], TASKS, range(2), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
