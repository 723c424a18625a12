"""A run's policy as a file (docs/python.md)."""

from pathlib import Path
from typing import Any

import jax

from cail_jax.files import check_new, whole
from cail_jax.runs.policy import policy_of
from cail_jax.types import PyTree

_PLATFORMS = ("cpu", "cuda", "tpu")


def export(run: Path, path: Path) -> list[PyTree]:
    """Writes a new file, whole or not at all. Returns the shapes of the policy's arguments."""
    check_new(path)
    policy: Any
    policy, specs = policy_of(run)
    # Or the file would hold the paths of this machine's source files.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        program = jax.export.export(policy, platforms=_PLATFORMS)(*specs).serialize()
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)
    with whole(path) as partial:
        partial.write_bytes(program)
    return specs
