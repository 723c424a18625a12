"""Table 3: GAIL-SE and CAIL under each augmentation of the discriminator's input, at 1M frames."""

from cail_jax.sweep.script import Arm, Experiment

ARMS = [
    Arm("gail_se"),
    *(Arm("gail_se", disc_augmentation=name) for name in ("shift", "crop", "cutout", "random")),
    Arm("cail"),
    *(Arm("cail", disc_augmentation=name) for name in ("crop", "cutout", "random")),
]
EXPERIMENT = Experiment(__doc__, ARMS, ["hopper_stand"])

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
