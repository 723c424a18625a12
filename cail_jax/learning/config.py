"""The fields that pace the learner."""

import dataclasses

from cail_jax.config.fields import non_negative, positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    total_frames: int = positive(1_000_000, most=2_000_000_000)
    num_devices: int = non_negative(0)
    batch_size: int = positive(256)
    updates_per_agent_step: float = positive(0.5, most=1000)
    warmup_frames: int = non_negative(12_000)
    num_envs: int
    action_repeat: int
