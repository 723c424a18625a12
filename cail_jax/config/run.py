"""The fields that say which run this is, and when it logs, evaluates and saves."""

import dataclasses

from cail_jax.config.fields import non_negative, positive

EDITION = 6
"""The edition of the presets, the shipped demonstrations and the arithmetic. A run keeps its first."""
TIMED_VIDEOS = 3
"""The first edition to match a video's rate to the task's. Earlier ones take every frame."""
TUNED = 4
"""The first edition with the faster camera and networks, which round differently."""
GAITS = 5
"""The first edition in which `grounded`'s `quick` has settings for the four tasks with fast gaits."""
FINER = 6
"""The first edition with `quick` tuned on the finger, finer steps on the walkers, and longer fast gaits."""


def has_visible_state(task: str, edition: int) -> bool:
    """Whether the task keeps any `visible_state` that it defines."""
    return task != "quadruped_run" or edition >= GAITS


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    method: str = ""
    task: str = "cartpole_swingup"
    preset: str = "paper"
    seed: int = non_negative(0)
    demos: str = ""
    num_demos: int = non_negative(0)
    demo_camera: str = ""
    edition: int = positive(EDITION, most=EDITION)
    eval_every_frames: int = positive(20_000)
    eval_episodes: int = positive(10, most=1000)
    log_every_frames: int = positive(4_000)
    save_every_s: float = positive(600.0)
    wandb: str = ""
