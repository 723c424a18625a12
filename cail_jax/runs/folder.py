"""Reads a run's folder (docs/formats.md)."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import changed
from cail_jax.config.presets import PRESETS
from cail_jax.config.run import EDITION, TIMED_VIDEOS, TUNED, has_visible_state
from cail_jax.demos.format import is_replaced, source_format
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError, one_line
from cail_jax.methods.configs import differences, stored_config, usual_config

VERSION = 1
PLAN_SUFFIX = ".plan.json"
"""A sweep writes the config of each run that it intends beside the run's folder, under this ending."""

Row = dict[str, Any]


def config_text(config: ConfigDict) -> str:
    return json.dumps({"version": VERSION} | config.to_dict(), indent=2)


def read_spec(folder: Path) -> EnvSpec | None:
    """Returns None for a run from before these were saved."""
    if not (path := folder / "spec.json").exists():
        return None
    try:
        return EnvSpec.from_json(read_versioned(path))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is damaged ({one_line(error)}); remove it, and the task is asked instead"
        ) from None


def is_started(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / "config.json").stat().st_size > 0


def plan_of(folder: Path) -> Path:
    return folder.parent / (folder.name + PLAN_SUFFIX)


def folder_of(path: Path) -> Path:
    """Reverses `plan_of`, and leaves any other path as it is."""
    return path.parent / path.name.removesuffix(PLAN_SUFFIX)


def edition_in(folders: Iterable[Path]) -> int:
    """Returns the edition that any runs there began with or were planned in, which the same command keeps."""
    files = (folder / "config.json" if is_started(folder) else plan_of(folder) for folder in folders)
    return min((read_config_file(file).edition for file in files if file.is_file()), default=EDITION)


def with_stored_backend(config: ConfigDict, folder: Path) -> ConfigDict:
    """`auto` chooses once, so that a run goes on with the same physics on any machine."""
    return (
        changed(config, backend=read_config(folder).backend)
        if config.backend == "auto" and is_started(folder)
        else config
    )


def latest_alike(config: ConfigDict) -> int:
    """The latest edition in which this is still the same run."""
    if is_replaced(config.demos or config.task, config.edition):
        return config.edition
    is_untimed = config.edition < TIMED_VIDEOS and config.demos and source_format(config.demos) == "videos"
    if is_untimed:
        return TIMED_VIDEOS - 1
    later = range(max(TUNED, config.edition + 1), EDITION + 1)
    return next((edition - 1 for edition in later if _is_changed_by(edition, config)), EDITION)


def _is_changed_by(edition: int, config: ConfigDict) -> bool:
    """Whether the edition gave the run another preset, or its critics another state."""
    is_restated = has_visible_state(config.task, edition) != has_visible_state(config.task, edition - 1)
    if is_restated and config.critic_input == "state":
        return True
    if not config.task or config.preset not in PRESETS:
        return False
    return differences(usual_config(config, edition - 1), usual_config(config, edition)) != ["edition"]


def is_finished(folder: Path) -> bool:
    return (folder / "summary.json").is_file()


def read_config(folder: Path) -> ConfigDict:
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{folder} is not a run folder: it has no config.json; give the --out of `cail-jax train`"
        )
    return read_config_file(folder / "config.json")


def read_config_file(path: Path) -> ConfigDict:
    """Fields that a later release adds take their defaults. A file that names no edition is of the first."""
    return stored_config({"edition": 1} | read_versioned(path))


def read_versioned(path: Path) -> Row:
    stored = _object(path.read_bytes(), path)
    if "version" not in stored:
        raise UserError(f"{path} has no 'version', so it is not a run's; give the --out of `cail-jax train`")
    if (version := stored.pop("version")) != VERSION:
        raise UserError(
            f"{path} has format version {version}, but this release reads {VERSION}; upgrade cail-jax"
        )
    return stored


def read_summary(folder: Path) -> Row:
    return _record((folder / "summary.json").read_bytes(), folder / "summary.json")


def read_rows(folder: Path) -> list[Row]:
    """The rows of `metrics.jsonl`, less a last one that was cut short."""
    path, rows = folder / "metrics.jsonl", []
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True), 1):
        try:
            rows += [_record(line, f"line {number} of {path}")] if line.strip() else []
        except UserError:
            if line.endswith((b"\n", b"\r")):
                raise
    return rows


def _record(text: bytes, source: Path | str) -> Row:
    row = _object(text, source)
    for name in ("env_frames", "wall_s"):
        if not isinstance(row.get(name), int | float):
            raise UserError(f"{source} has no number for {name!r}; restore it from a copy")
    return row


def _object(text: bytes, source: Path | str) -> Row:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise UserError(f"{source} is not a JSON object ({error}); restore it from a copy") from None
