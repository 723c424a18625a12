"""From what a user asks of `train` to the run's config."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.methods.configs import run_config
from cail_jax.runs.folder import edition_in
from cail_jax.runs.looks import LOOKS, chosen_before, fitting_edition, match_renderer, shown_observation


def configure(
    method: str, task: str, preset: str, settings: Mapping[str, Any], folders: Iterable[Path], allow_gap: bool
) -> ConfigDict:
    """What `settings` leave open follows the edition of runs in `folders`, and the demonstrations' looks."""
    held = list(folders) if hosts.is_leader() else []
    with hosts.together():
        edition = edition_in(held)
    edition = hosts.leaders_choice(edition)
    with hosts.together():
        config = run_config(method, task, preset, {"edition": edition}, settings)
        if fitting := fitting_edition(config, settings):
            edition = fitting
            config = run_config(method, task, preset, {"edition": edition}, settings)
        kept = chosen_before(config, held)
    kept = hosts.leaders_choice(kept)
    with hosts.together():
        if kept is not None:
            return run_config(method, task, preset, {"edition": edition} | kept, settings)
        if (
            config.demos
            and "observation" not in settings
            and (shown := shown_observation(config)) != config.observation
        ):
            print(f"observation {shown}, which is what the data has", file=sys.stderr)
            config = run_config(method, task, preset, {"edition": edition, "observation": shown}, settings)
        return match_renderer(config, may_choose=set(LOOKS) - set(settings), allow_gap=allow_gap)
