"""Reads a run's folder (docs/formats.md)."""

import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import changed
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError, one_line
from cail_jax.methods.configs import stored_config
from cail_jax.runs.checksums import latest
from cail_jax.runs.migrate import upgrade_config, upgrade_row, upgrade_summary

VERSION = 1
PLAN_SUFFIX = ".plan.json"
"""A sweep writes the config of each run that it intends beside the run's folder, under this ending."""

Row = dict[str, Any]


def config_text(config: ConfigDict) -> str:
    """Returns the contents of a `config.json`."""
    return json.dumps({"version": VERSION} | config.to_dict(), indent=2)


def read_spec(folder: Path) -> EnvSpec | None:
    """Returns the shapes of the run's environment, or None if the folder has no `spec.json`."""
    if not (path := folder / "spec.json").exists():
        return None
    try:
        return EnvSpec.from_json(read_versioned(path))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is damaged ({one_line(error)}); remove it, and the task is asked instead"
        ) from None


def is_started(folder: Path) -> bool:
    """Returns whether a run has claimed the folder."""
    return (folder / "config.json").is_file() and (folder / "config.json").stat().st_size > 0


def plan_of(folder: Path) -> Path:
    """Returns the path of the plan that a sweep writes for a run's folder."""
    return folder.parent / (folder.name + PLAN_SUFFIX)


def folder_of(path: Path) -> Path:
    """Reverses `plan_of`, and leaves any other path as it is."""
    return path.parent / path.name.removesuffix(PLAN_SUFFIX)


def with_stored_backend(config: ConfigDict, folder: Path) -> ConfigDict:
    """Returns the config with the backend that `auto` chose when the run started, if it has."""
    return (
        changed(config, backend=read_config(folder).backend)
        if config.backend == "auto" and is_started(folder)
        else config
    )


def is_finished(folder: Path) -> bool:
    """Returns whether the run is complete."""
    return (folder / "summary.json").is_file()


def has_weights(folder: Path) -> bool:
    """Returns whether the run has kept anything that it learned, in a checkpoint, a save or a summary."""
    return is_finished(folder) or any(latest(folder / name) for name in ("checkpoints", "resume"))


def read_config(folder: Path) -> ConfigDict:
    """Returns the config of the run in the folder."""
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{folder} is not a run folder: it has no config.json; give the --out of `cail-jax train`"
        )
    return read_config_file(folder / "config.json")


def read_config_file(path: Path) -> ConfigDict:
    """Returns a run's config or a sweep's plan with today's fields, whichever release wrote it."""
    return stored_config(upgrade_config(read_versioned(path)))


def read_versioned(path: Path) -> Row:
    """Returns the JSON object in a file without its `version`, which must be this release's."""
    stored = _object(path.read_bytes(), path)
    if "version" not in stored:
        raise UserError(f"{path} has no 'version', so it is not a run's; give the --out of `cail-jax train`")
    if (version := stored.pop("version")) != VERSION:
        raise UserError(
            f"{path} has format version {version}, but this release reads {VERSION}; upgrade cail-jax"
        )
    return stored


def read_summary(folder: Path) -> Row:
    """Returns the values of the run's `summary.json`."""
    return upgrade_summary(_record((folder / "summary.json").read_bytes(), folder / "summary.json"))


def read_rows(folder: Path) -> list[Row]:
    """Returns the rows of `metrics.jsonl`, less a last one that was cut short."""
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
    return upgrade_row(row)


def _object(text: bytes, source: Path | str) -> Row:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise UserError(f"{source} is not a JSON object ({error}); restore it from a copy") from None
