"""Keeps a new run from an arithmetic that would only slow its device."""

from pathlib import Path

import jax
from ml_collections import ConfigDict

from cail_jax.errors import UserError
from cail_jax.runs.folder import is_started


def check_precision(config: ConfigDict, out: Path) -> None:
    """Refuses `bfloat16` on a CPU, unless the run in `out` has already started with it."""
    if config.compute_dtype == "bfloat16" and jax.default_backend() == "cpu" and not is_started(out):
        raise UserError(
            "compute_dtype=bfloat16 is for a GPU or a TPU: on a CPU XLA's updates are slower in it than in "
            "float32, even with bfloat16 instructions; set --config.compute_dtype=float32"
        )
