"""CAIL, CAIL without calibration and the plain discriminator, on walker_stand at the quick preset."""

from cail_jax.sweep.script import Arm, Experiment

ARMS = [Arm("cail"), Arm("cail_uncalibrated"), Arm("gail_se")]
EXPERIMENT = Experiment(__doc__, ARMS, ["walker_stand"], range(3), "quick")

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
