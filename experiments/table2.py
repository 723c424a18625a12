"""Table 2: GAIL-SE without and with augmentation, and CAIL, at 500K frames of the same runs as Table 1's."""

from cail_jax.sweep.script import Arm, Experiment

ARMS = [Arm("gail_se"), Arm("gail_se", disc_augmentation="shift"), Arm("cail")]
TASKS = ["cartpole_swingup", "cheetah_run", "hopper_stand", "walker_stand", "walker_walk", "quadruped_run"]
EXPERIMENT = Experiment(__doc__, ARMS, TASKS)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
