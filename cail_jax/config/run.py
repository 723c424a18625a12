"""The fields that say which run this is, and when it logs, evaluates and saves."""

import dataclasses

from cail_jax.config.fields import non_negative, only, positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The fields that name a run, choose its demonstrations and pace its records."""

    method: str = ""
    task: str = "cartpole_swingup"
    preset: str = "paper"
    seed: int = non_negative(0)
    demos: str = ""
    init: str = ""
    """The run whose weights this one starts from, or its folder `best`, as `--init` gives it."""
    num_demos: int = only(non_negative(0), needs="takes_demos")
    """The number of demonstrations to take, as `--num-demos` gives it; 0 is all."""
    demo_camera: str = only("", needs="takes_demos")
    """The camera to take from a dataset that has several, as `--camera` gives it."""
    video_repeat: int = only(non_negative(0), needs="takes_demos")
    """Above 0, every picture of a video is taken, as this many frames apart; 0 goes by their times."""
    eval_every_frames: int = positive(20_000)
    """The frames between evaluations, each of which also writes a checkpoint."""
    eval_episodes: int = positive(10, most=1000)
    """The episodes of an evaluation, at most 1,000."""
    log_every_frames: int = positive(4_000)
    """The frames between rows of `metrics.jsonl`."""
    save_every_s: float = positive(600.0)
    """The seconds between saves of the whole run, from which it can be continued."""
    wandb: str = ""
    """The Weights & Biases project to log to, as `--wandb` gives it."""
