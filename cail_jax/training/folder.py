"""The run folder (docs/formats.md)."""

import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from tensorboardX import SummaryWriter

from cail_jax.configs.build import make_config
from cail_jax.types import UserError

VERSION = 1


class RunWriter:
    """Claims a new or empty folder and writes a run's records into it."""

    def __init__(self, folder: Path, config: ConfigDict) -> None:
        check_unused(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "config.json").open("x", encoding="utf-8") as file:
            print(json.dumps({"version": VERSION} | config.to_dict(), indent=2), file=file)
        self.folder = folder
        self.rows: list[dict[str, float]] = []
        self._board = SummaryWriter(str(folder.resolve() / "tensorboard"), flush_secs=10)

    def log(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        for name, value in row.items():
            if name != "env_frames" and value is not None:
                self._board.add_scalar(name, value, row["env_frames"])

    def close(self) -> None:
        self._board.close()

    def finish(self, summary: dict[str, Any]) -> None:
        """Marks the run as complete."""
        partial = self.folder / "summary.json.partial"
        partial.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        partial.replace(self.folder / "summary.json")


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} already exists and is not an empty folder; give another --out, or remove it"
        )


def read_config(folder: Path) -> ConfigDict:
    """Fields that a later release adds take their defaults."""
    path = folder / "config.json"
    if not path.is_file():
        raise UserError(
            f"{folder} is not a run folder: it has no config.json; give the --out of `cail-jax train`"
        )
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is not a JSON object ({error}); restore it from a copy") from None
    if "version" not in stored:
        raise UserError(f"{path} has no 'version', so it is not a run's; give the --out of `cail-jax train`")
    if (version := stored.pop("version")) != VERSION:
        raise UserError(
            f"{path} has format version {version}, but this release reads {VERSION}; upgrade cail-jax"
        )
    return make_config(stored)
