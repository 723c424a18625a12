"""What `summary.json` says of any run (docs/formats.md)."""

from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax.methods.configs import reads_own_state
from cail_jax.parallel import peak_bytes
from cail_jax.runs.folder import Row


def summarise(
    config: ConfigDict, evaluation: Row, compile_s: float, seeds_at_once: int = 1
) -> dict[str, Any]:
    return {
        **{name: config[name] for name in ("method", "task", "preset", "backend", "renderer", "seed")},
        "reads_own_state": reads_own_state(config),
        **evaluation,
        "compile_s": round(compile_s, 3),
        "frames_per_s": evaluation["env_frames"] / (evaluation["wall_s"] - compile_s),
        "seeds_at_once": seeds_at_once,
        "device": jax.local_devices()[0].device_kind,
        "peak_memory_mb": round(peak_bytes() / 1e6),
    }
