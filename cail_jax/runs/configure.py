"""From what a user asks of `train` to the run's config."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.methods.configs import run_config
from cail_jax.runs.folder import edition_in
from cail_jax.runs.looks import LOOKS, match_renderer


def configure(
    method: str, task: str, preset: str, settings: Mapping[str, Any], folders: Iterable[Path], allow_gap: bool
) -> ConfigDict:
    """What `settings` leave open follows the edition of runs in `folders`, and the demonstrations' looks."""
    with hosts.together():
        edition = edition_in(folders if hosts.is_leader() else [])
    edition = hosts.from_leader(np.array(edition)).item()
    with hosts.together():
        config = run_config(method, task, preset, {"edition": edition}, settings)
        return match_renderer(config, may_choose=set(LOOKS) - set(settings), allow_gap=allow_gap)
