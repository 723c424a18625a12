"""The run folder (docs/formats.md)."""

import contextlib
import fcntl
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from ml_collections import ConfigDict
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from cail_jax.config.fields import as_text
from cail_jax.config.run import EDITION
from cail_jax.demos.format import is_replaced
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError, one_line
from cail_jax.files import whole
from cail_jax.methods.configs import differences, stored_config

VERSION = 1
PLAN_SUFFIX = ".plan.json"
"""A sweep writes the config of each run that it intends beside the run's folder, under this ending."""

Row = dict[str, Any]


class RunWriter:
    """Holds a folder that is new, empty or an earlier attempt at the same run, and writes its records."""

    def __init__(self, folder: Path, config: ConfigDict, spec: EnvSpec | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._files = folder, contextlib.ExitStack()
        self.rows: list[Row] = []
        self._board: EventsWriter | None = None
        try:
            self._claim(config)
            if spec:
                _replace(folder / "spec.json", json.dumps({"version": VERSION} | spec.to_json()) + "\n")
        except BaseException:
            self.close()
            raise

    def rewind(self, env_frames: int) -> None:
        """Forgets what an earlier attempt logged after `env_frames`."""
        if (self.folder / "metrics.jsonl").exists():
            self.rows = [row for row in read_rows(self.folder) if row["env_frames"] <= env_frames]
            _replace(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in self.rows))

    def log(self, row: Row) -> None:
        self.rows.append(row)
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        now, frames = time.time(), row["env_frames"]
        if not self._board:
            # SummaryWriter would write from a thread, and hang once a full disk had ended that.
            (self.folder / "tensorboard").mkdir(exist_ok=True)
            self._board = EventsWriter(str(self.folder.resolve() / "tensorboard" / "events"))
            self._files.callback(self._board.close)
            forget_later_steps = SessionLog(status=SessionLog.START)
            self._board.write_event(Event(wall_time=now, step=frames, session_log=forget_later_steps))
        for name, value in row.items():
            if name != "env_frames" and value is not None:
                self._board.write_event(Event(wall_time=now, step=frames, summary=scalar(name, value)))
        self._board.flush()

    def close(self) -> None:
        self._files.close()

    def finish(self, summary: Row) -> None:
        """Marks the run as complete."""
        _replace(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")

    def reopen(self, total_frames: int) -> None:
        """Commits the folder to a longer run, if that is what it is. A complete one needs a save first."""
        if (stored := read_config(self.folder)).total_frames < total_frames:
            stored.total_frames = total_frames
            with whole(self.folder / "config.json") as partial:
                print(config_text(stored), file=self._locked(partial, "w"), flush=True)
        (self.folder / "summary.json").unlink(missing_ok=True)

    def _claim(self, config: ConfigDict) -> None:
        file = self._locked(self.folder / "config.json", "a")
        if is_started(self.folder):
            check_usable(self.folder, config, may_grow=True)
        else:
            print(config_text(config), file=file, flush=True)

    def _locked(self, path: Path, mode: str) -> IO[str]:
        file = self._files.enter_context(path.open(mode, encoding="utf-8"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another process is training in {self.folder}; wait for it, or stop it"
            ) from None
        return file


def _replace(path: Path, text: str) -> None:
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8")


def config_text(config: ConfigDict) -> str:
    return json.dumps({"version": VERSION} | config.to_dict(), indent=2)


def read_spec(folder: Path) -> EnvSpec | None:
    """Returns None for a run from before these were saved."""
    if not (path := folder / "spec.json").exists():
        return None
    try:
        return EnvSpec.from_json(_versioned(path))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is damaged ({one_line(error)}); remove it, and the task is asked instead"
        ) from None


def is_started(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / "config.json").stat().st_size > 0


def edition_in(folders: Iterable[Path]) -> int:
    """Of the shipped demonstrations that any runs there began with, which the same command keeps."""
    return min((read_config(folder).edition for folder in folders if is_started(folder)), default=EDITION)


def latest_alike(config: ConfigDict) -> int:
    """The latest edition in which this is still the same run."""
    return config.edition if is_replaced(config.demos or config.task, config.edition) else EDITION


def is_finished(folder: Path) -> bool:
    return (folder / "summary.json").is_file()


def check_unused(folder: Path) -> None:
    if any(folder.glob("seed-*/config.json")):
        raise UserError(f"{folder} holds a run for each of several seeds; give --out one of its folders")
    # A process that is killed as it claims a folder leaves an empty config.json.
    if folder.exists() and (
        not folder.is_dir()
        or is_started(folder)
        or {path.name for path in folder.iterdir()} - {"config.json"}
    ):
        raise UserError(
            f"{folder} already exists and is not an empty folder; give another --out, or remove it"
        )


def check_usable(folder: Path, config: ConfigDict, *, may_grow: bool = False) -> None:
    """Refuses a folder that holds anything but this run or, if it `may_grow`, a shorter one."""
    if not is_started(folder):
        return check_unused(folder)
    stored = read_config(folder)
    if latest_alike(stored) == latest_alike(config):
        stored.edition = config.edition
    if may_grow:
        stored.total_frames = max(stored.total_frames, config.total_frames)
    if names := differences(stored, config):
        fields = ", ".join(
            f"{name} {as_text(stored.get(name))!r}, not {as_text(config.get(name))!r}" for name in names
        )
        raise UserError(
            f"{folder} already exists and holds another run ({fields}); give another --out, or remove it"
        )


def read_config(folder: Path) -> ConfigDict:
    if not (folder / "config.json").is_file():
        raise UserError(
            f"{folder} is not a run folder: it has no config.json; give the --out of `cail-jax train`"
        )
    return read_config_file(folder / "config.json")


def read_config_file(path: Path) -> ConfigDict:
    """Fields that a later release adds take their defaults. A file that names no edition is of the first."""
    return stored_config({"edition": 1} | _versioned(path))


def _versioned(path: Path) -> Row:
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
