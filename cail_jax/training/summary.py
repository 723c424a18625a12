"""What `summary.json` says of any run (docs/formats.md)."""

from typing import Any

import jax

from cail_jax.configs.build import reads_own_state
from cail_jax.parallel import peak_bytes
from cail_jax.training.folder import Row
from cail_jax.training.learner import Learner


def summarise(learner: Learner, seed: int, evaluation: Row, compile_s: float) -> dict[str, Any]:
    config = learner.config
    return {
        **{name: config[name] for name in ("method", "task", "preset", "backend", "renderer")},
        "seed": seed,
        "reads_own_state": reads_own_state(config),
        **evaluation,
        "compile_s": round(compile_s, 3),
        "frames_per_s": evaluation["env_frames"] / (evaluation["wall_s"] - compile_s),
        "seeds_at_once": len(learner.seeds),
        "device": jax.local_devices()[0].device_kind,
        "peak_memory_mb": round(peak_bytes() / 1e6),
    }
