"""Turns the fields that a user gives to a command into the run's config.

What is `asked` is a mapping of the fields that the user gave. It always has `method`. A new run takes the
other fields from its preset. A run that has started, or that a sweep has planned, takes them from its stored
config, so a later change of the preset does not reach it.

A new run refuses a field that it does not read. A stored run passes over one with a warning, so that the
command which began it continues it.
"""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.config.fields import as_text, changed
from cail_jax.config.presets import DEFAULT_PRESET, EXPERT_PRESET, PRESETS, SCHEDULES
from cail_jax.errors import UserError
from cail_jax.methods.configs import (
    DEFAULTS,
    check_read,
    checked_fields,
    differences,
    fields_of,
    run_config,
    stored_config,
    usual_values,
    why_unread,
)
from cail_jax.runs.folder import has_weights, is_started, plan_of, read_config, read_config_file
from cail_jax.runs.trust import check_stored_task

Asked = Mapping[str, Any]

_log = logging.getLogger(__name__)


def configure(asked: Asked, out: Path, allow_gap: bool = False) -> ConfigDict:
    """Returns the config of the run in the folder `out`, or of a new one there.

    It refuses an asked field that disagrees with a run that has started. `allow_gap` lets a run train on
    frames from another renderer than the agent's.
    """
    return _configs([(asked, out)], allow_gap)[0]


def configure_seeds(
    asked: Asked, folders: Mapping[int, Path], allow_gap: bool = False
) -> list[tuple[ConfigDict, dict[int, Path]]]:
    """Does `configure` for each seed's folder, and returns each distinct config with the seeds that have it.

    A new seed takes the config of the first that is stored, so that a report pools them.
    """
    configs = _configs([({**asked, "seed": seed}, out) for seed, out in folders.items()], allow_gap)
    groups: dict[str, tuple[ConfigDict, dict[int, Path]]] = {}
    for config, (seed, out) in zip(configs, folders.items(), strict=True):
        groups.setdefault(seedless(config), (config, {}))[1][seed] = out
    return list(groups.values())


def seedless(config: ConfigDict) -> str:
    """Returns a key that is equal for configs that differ in the seed alone."""
    return repr(sorted((config.to_dict() | {"seed": 0}).items()))


def new_config(asked: Asked) -> ConfigDict:
    """Returns the preset under the asked fields, and refuses any that the run does not read."""
    config = _preset_under(asked)
    check_read([config.method], [config.task], asked)
    return config


def stored_in(folder: Path, asked: Asked) -> ConfigDict | None:
    """Returns the config of the run that has started in `folder` or is planned for it, if there is one.

    A plan holds no work, so one that disagrees with what is asked is passed over and not refused.
    """
    if is_started(folder):
        return read_config(folder)
    if not plan_of(folder).is_file():
        return None
    planned = read_config_file(plan_of(folder))
    return None if differences(planned, overlaid(planned, asked)) else planned


def overlaid(stored: ConfigDict, asked: Asked) -> ConfigDict:
    """Returns a stored config under the asked fields. `check_usable` then names any that disagree.

    If the run grows, the schedules that were fitted to its stored length are fitted to the new one.
    """
    read = fields_of(asked["method"], asked.get("task", stored.task))
    fields = {name: x for name, x in checked_fields(asked["method"], asked).items() if name in read}
    if fields.get("backend") == "auto":
        del fields["backend"]
    if stored.preset == EXPERT_PRESET:
        fields.setdefault("preset", DEFAULT_PRESET)  # Only `cail-jax expert` continues an expert.
    if fields.get("total_frames", 0) > stored.total_frames and stored.preset in PRESETS:
        old, new = usual_values(stored), usual_values(changed(stored, total_frames=fields["total_frames"]))
        fitted = [name for name in SCHEDULES if name in stored and stored[name] == old[name]]
        fields = {name: new[name] for name in fitted} | fields
    return changed(stored, **fields)


def kept_settings(config: ConfigDict, asked: Asked) -> list[str]:
    """Returns `FIELD=VALUE` for each stored setting that a new run would not get from the same command."""
    usual = {"preset": DEFAULT_PRESET, "seed": DEFAULTS["seed"], "demos": DEFAULTS["demos"]}
    # The asked fields need not fit today's preset, and then there is no such new run to compare with.
    with contextlib.suppress(UserError):
        new = _preset_under({name: config[name] for name in ("task", *usual)} | dict(asked))
        return unasked_differences(config, changed(new, **usual), asked)
    return []


def unasked_differences(config: ConfigDict, new: ConfigDict, asked: Asked) -> list[str]:
    """Returns `FIELD=VALUE` for each field of `config` that was not asked for and differs from `new`."""
    names = (name for name in differences(config, new) if name in config and name not in asked)
    return [f"{name}={as_text(config[name])}" for name in names]


def tell_kept(folder: Path, settings: Sequence[str]) -> None:
    """Tells the user of any stored settings that the command alone would not give."""
    if settings:
        _log.info(f"{folder} keeps the stored settings {', '.join(settings)}")


def warn_of_unread(folder: Path, clauses: Sequence[str]) -> None:
    """Warns that a stored run passes over some flags, given the clauses that `why_unread` has for them."""
    for clause in clauses:
        _log.warning(f"{folder} continues without a flag: {clause}")


def _preset_under(asked: Asked) -> ConfigDict:
    return run_config(asked["method"], asked.get("task", ""), asked.get("preset", DEFAULT_PRESET), asked)


def _configs(runs: Sequence[tuple[Asked, Path]], allow_gap: bool) -> list[ConfigDict]:
    """Returns each run's config. Of several hosts, only the leader reads the folders.

    Every host then lays its own flags over what the leader has read.
    """
    found, have_begun = [], False
    with hosts.together():
        if hosts.is_leader():
            found = [(config := stored_in(out, asked)) and config.to_dict() for asked, out in runs]
            have_begun = all(has_weights(out) for _, out in runs)
    found, have_begun = hosts.leaders_choice([found, have_begun])
    with hosts.together():
        first = next(filter(None, found), None)
        shared = stored_config(first) if first else _fitted_to_demos(runs[0][0], allow_gap)
        configs = [
            overlaid(stored_config(own) if own else shared, asked)
            for own, (asked, _) in zip(found, runs, strict=True)
        ]
        from cail_jax.runs.render_options import match_renderer  # Slow to load, so a mistake is named first.
        from cail_jax.runs.writer import check_usable

        for config, (_, out) in zip(configs, runs, strict=True) if hosts.is_leader() else ():
            check_usable(out, config, may_grow=True)
        for config, (asked, out) in zip(configs, runs, strict=True):
            if "task" not in asked:
                check_stored_task(out, config.task)
        for config, (asked, out) in zip(configs, runs, strict=True) if first and hosts.is_leader() else ():
            tell_kept(out, kept_settings(config, asked))
            warn_of_unread(out, why_unread([config.method], [config.task], asked))
        if first and not have_begun:
            for config in {seedless(config): config for config in configs}.values():
                match_renderer(config, may_choose=(), allow_gap=allow_gap)
    return configs


def _fitted_to_demos(asked: Asked, allow_gap: bool) -> ConfigDict:
    """Returns a new run's config. What it sees follows the demonstrations, where the user left that open."""
    config = new_config(asked)
    from cail_jax.runs.render_options import RENDER_OPTIONS, match_renderer, with_shown_observation

    shown = with_shown_observation(config, asked)
    if shown.observation != config.observation:
        _log.info(f"observation {shown.observation}, which is what the data has")
    return match_renderer(shown, may_choose=set(RENDER_OPTIONS) - set(asked), allow_gap=allow_gap)
