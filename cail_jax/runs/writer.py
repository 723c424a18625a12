"""Locks a run's folder while it trains, and refuses one that holds anything else."""

import contextlib
import fcntl
import json
import logging
import os
from pathlib import Path

from ml_collections import ConfigDict

from cail_jax.config.fields import as_text, changed
from cail_jax.config.presets import SCHEDULES
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.files import PARTIAL, whole, write_whole
from cail_jax.methods.configs import differences
from cail_jax.runs.folder import (
    VERSION,
    Row,
    config_text,
    has_weights,
    is_started,
    read_config,
    read_rows,
)
from cail_jax.runs.policy import find_stand_in
from cail_jax.runs.provenance import INPUTS, input_digests, read_provenance, same_inputs, write_provenance
from cail_jax.runs.tracking import Board, Tracker, library
from cail_jax.scripts import is_script

_log = logging.getLogger(__name__)


class RunWriter:
    """Locks a folder that is new, empty or an earlier attempt at the same run, and writes its records."""

    def __init__(self, folder: Path, config: ConfigDict, spec: EnvSpec | None = None) -> None:
        if config.wandb:
            library()
        acts_like = find_stand_in(config, spec) if spec and is_script(config.method) else None
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._files = folder, contextlib.ExitStack()
        self.rows: list[Row] = []
        self._board: Board | None = None
        self._tracker: Tracker | None = None
        try:
            self._claim(config, acts_like)
            if spec:
                write_whole(folder / "spec.json", json.dumps({"version": VERSION} | spec.to_json()) + "\n")
            if config.wandb:
                self._tracker = self._files.enter_context(contextlib.closing(Tracker(folder, config)))
        except BaseException:
            self.close()
            raise

    def rewind(self, env_frames: int) -> None:
        """Forgets what an earlier attempt logged after `env_frames`."""
        if (self.folder / "metrics.jsonl").exists():
            self.rows = [row for row in read_rows(self.folder) if row["env_frames"] <= env_frames]
            write_whole(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in self.rows))

    def log(self, row: Row) -> None:
        """Appends a row to `metrics.jsonl`, TensorBoard and any tracker."""
        self.rows.append(row)
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        if not self._board:
            self._board = self._files.enter_context(contextlib.closing(Board(self.folder, row["env_frames"])))
        self._board.log(row)
        if self._tracker:
            self._tracker.log(row)

    def close(self) -> None:
        """Closes the logs and unlocks the folder."""
        self._files.close()

    def finish(self, summary: Row) -> None:
        """Writes `summary.json`, which marks the run as complete."""
        write_whole(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
        if self._tracker:
            self._tracker.summarise(summary)

    def reopen(self, config: ConfigDict, env_frames: int) -> None:
        """Stores a new `total_frames` or new paths of inputs, and removes the summary.

        A complete run must be saved first, or a kill would leave nothing to continue from.
        """
        stored, provenance = read_config(self.folder), read_provenance(self.folder)
        if stored.total_frames < config.total_frames and env_frames:
            provenance = provenance._replace(extended_at=tuple(sorted({*provenance.extended_at, env_frames})))
            write_provenance(self.folder, provenance)
        wanted = changed(_grown(stored, config), **{name: config[name] for name in INPUTS})
        if wanted != stored:
            self._write_config(wanted)
        (self.folder / "summary.json").unlink(missing_ok=True)

    def _claim(self, config: ConfigDict, acts_like: str | None) -> None:
        self._locked(self.folder / "config.json")
        if is_started(self.folder):
            check_usable(self.folder, config, may_grow=True)
        else:
            self._write_config(config)
        provenance = read_provenance(self.folder)._replace(inputs=input_digests(config), acts_like=acts_like)
        if config.demos and os.path.exists(path := os.path.expanduser(config.demos)):
            provenance = provenance._replace(demos_path=os.path.abspath(path))
        if not has_weights(self.folder):
            provenance = provenance._replace(shipped_demos="current")
        elif provenance.shipped_demos == "former":
            provenance = provenance._replace(shipped_demos="both")
            _log.warning(
                f"the shipped demonstrations that {self.folder} began with have been "
                "replaced; it continues with the new ones, and a report keeps it apart"
            )
        write_provenance(self.folder, provenance)

    def _write_config(self, config: ConfigDict) -> None:
        """Replaces `config.json`, and locks the new file before it takes the place of the old."""
        with whole(self.folder / "config.json") as partial:
            partial.write_text(config_text(config) + "\n", encoding="utf-8")
            self._locked(partial)

    def _locked(self, path: Path) -> None:
        file = self._files.enter_context(path.open("ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another process is training in {self.folder}; wait for it, or stop it"
            ) from None


def check_unused(folder: Path) -> None:
    """Raises `UserError` unless the folder is new or empty."""
    if any(folder.glob("seed-*/config.json")):
        raise UserError(f"{folder} holds a run for each of several seeds; give --out one of its folders")
    # A process that is killed as it claims a folder leaves an empty config.json.
    if folder.exists() and (
        not folder.is_dir()
        or is_started(folder)
        or any(path.name != "config.json" and not path.match(f".*{PARTIAL}") for path in folder.iterdir())
    ):
        raise UserError(
            f"{folder} already exists and is not an empty folder; give another --out, or remove it"
        )


def _grown(stored: ConfigDict, config: ConfigDict) -> ConfigDict:
    """Returns `stored` with the length and the schedules of `config`, if that is the longer."""
    names = ("total_frames", *SCHEDULES) if config.total_frames > stored.total_frames else ()
    return changed(stored, **{name: config[name] for name in names if name in stored and name in config})


def check_usable(folder: Path, config: ConfigDict, *, may_grow: bool = False) -> None:
    """Refuses a folder that holds anything but this run or, if it `may_grow`, a shorter one."""
    if not is_started(folder):
        return check_unused(folder)
    stored = read_config(folder)
    stored = _grown(stored, config) if may_grow else stored
    same = same_inputs(folder, stored, config)
    if names := [name for name in differences(stored, config) if name not in same]:
        fields = ", ".join(
            f"{name} {as_text(stored.get(name))!r}, not {as_text(config.get(name))!r}" for name in names
        )
        raise UserError(
            f"{folder} already exists and holds another run ({fields}); give another --out, or remove it"
        )
