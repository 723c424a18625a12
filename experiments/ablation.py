"""What CAIL's contrastive losses and its calibration add to a discriminator with the same augmentation."""

from cail_jax.sweep.script import Arm, Experiment

ARMS = [Arm("cail"), Arm("cail_uncalibrated"), Arm("gail_se", disc_augmentation="shift")]
# Each task gets 48,000 agent steps at its own action repeat, and is evaluated halfway and at the end.
FRAMES = {"cartpole_swingup": 384_000, "walker_stand": 96_000, "cheetah_run": 192_000}
LENGTHS = {task: {"total_frames": n, "eval_every_frames": n // 2} for task, n in FRAMES.items()}
EXPERIMENT = Experiment(__doc__, ARMS, list(FRAMES), range(5), "quick", task_settings=LENGTHS)

if __name__ == "__main__":
    raise SystemExit(EXPERIMENT.main())
