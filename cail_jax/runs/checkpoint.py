"""Writes and reads Orbax checkpoints. Their arrays have no device axis."""

import contextlib
import functools
import json
import logging
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore
from flax import traverse_util

from cail_jax import hosts
from cail_jax.errors import UserError
from cail_jax.logs import root_logger_kept
from cail_jax.runs.checksums import METADATA, find_damage, latest, write_checksums
from cail_jax.types import PyTree

with root_logger_kept():
    import orbax.checkpoint as ocp

VERSION = 1

# Orbax would otherwise wait for the other hosts.
_LEADER_ALONE = ocp.options.MultiprocessingOptions(active_processes={0}, barrier_sync_key_prefix="leader")
_CHUNK_BYTES = 2**23


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops Orbax's logs of errors that it also raises, and of files that it never wrote."""
    is_raised_too = record.levelno >= logging.ERROR and "orbax" in Path(record.pathname).parts
    return not is_raised_too and not re.search(
        "Skipping merge of OCDBT|Metadata file does not", str(record.msg)
    )


def _report_unraisable(event: Any, usual: Callable[[Any], Any]) -> None:
    """Hides the traceback that each of Orbax's pending reads and writes prints after a failure."""
    if str(event.exc_value) != "Event loop is closed":
        usual(event)


@functools.cache
def _quieten_orbax() -> None:
    """Installs both filters for good, since Orbax's threads outlive the call that failed."""
    logging.getLogger("absl").addFilter(_is_worth_logging)
    sys.unraisablehook = functools.partial(_report_unraisable, usual=sys.unraisablehook)


class Checkpoints:
    """Keeps the latest checkpoint in `folder`, named by `env_frames`. The leader writes in the background."""

    kept = 1

    def __init__(self, folder: Path) -> None:
        _quieten_orbax()
        self._folder = folder
        self._manager: ocp.CheckpointManager | None = None
        self._pool, self._pending = ThreadPoolExecutor(1), list[Future[None]]()
        if hosts.is_leader():
            folder.mkdir(parents=True, exist_ok=True)
            options = ocp.CheckpointManagerOptions(
                max_to_keep=self.kept,
                cleanup_tmp_directories=True,
                create=False,
                multiprocessing_options=_LEADER_ALONE,
            )
            self._manager = ocp.CheckpointManager(
                folder.resolve(), options=options, item_handlers=self._handlers()
            )

    def save(self, env_frames: int, **items: PyTree) -> None:
        """Starts to write the named trees. It replaces a checkpoint of that frame, and not a later one."""
        if not self._manager:
            return
        parts = {name: self._part(_as_dicts(tree)) for name, tree in items.items()}
        self.wait()
        with self._writing():
            if env_frames == self._manager.latest_step():
                self._manager.delete(env_frames)
            if self.kept > 1:  # Orbax would hold one more on the disk as it writes.
                for step in sorted(self._manager.all_steps())[: 1 - self.kept]:
                    self._manager.delete(step)
            if self._manager.save(
                env_frames, args=ocp.args.Composite(**parts), custom_metadata={"version": VERSION}
            ):
                self._pending.append(self._pool.submit(self._add_checksums, self._folder / str(env_frames)))

    def wait(self) -> None:
        """Returns once the last checkpoint and its checksums are written."""
        with self._writing():
            while self._pending:
                self._pending.pop().result()

    def close(self) -> None:
        """Waits for the last checkpoint, and releases the folder."""
        with self._pool:
            self.wait()
        if self._manager:
            with self._writing():
                self._manager.close()

    def _add_checksums(self, path: Path) -> None:
        assert self._manager
        self._manager.wait_until_finished()
        write_checksums(path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if _is_wrong_call(error):
                raise
            raise UserError(
                f"cannot write to {self._folder} ({_cause(error)}); make room, then run the same command. "
                "Any earlier checkpoint is intact"
            ) from None

    def _handlers(self) -> dict[str, Any] | None:
        return None

    def _part(self, tree: PyTree) -> ocp.args.CheckpointArgs:
        return ocp.args.StandardSave(tree)


class LargeCheckpoints(Checkpoints):
    """Keeps the last two saves of a run. It writes its one item, `state`, without copying the arrays."""

    kept = 2

    def _handlers(self) -> dict[str, Any]:
        arrays = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
        registry = ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, arrays), (jax.Array, ocp.type_handlers.ArrayHandler())
        )
        # OCDBT, Orbax's usual store, holds all that it writes in memory.
        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=False, type_handler_registry=registry, multiprocessing_options=_LEADER_ALONE
        )
        return {"state": handler}

    def _part(self, tree: PyTree) -> ocp.args.CheckpointArgs:
        pieces = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES), tree)
        return ocp.args.PyTreeSave(jax.tree.map(np.asarray, tree), save_args=pieces)


def load(path: Path, like: PyTree) -> PyTree:
    """Loads one item of a checkpoint, which must be shaped `like` the given tree."""
    target = _as_dicts(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like))
    with (
        _reading(path, "restore it from a copy"),
        ocp.StandardCheckpointer(multiprocessing_options=_LEADER_ALONE) as reader,
    ):
        found = reader.restore(path, target)
        if jax.tree.map(np.shape, found) != jax.tree.map(np.shape, target):
            raise ValueError("its arrays have other shapes")
    return jax.tree.map_with_path(
        lambda keys, _: functools.reduce(operator.getitem, names_of(keys), found), like
    )


def _as_dicts(tree: PyTree) -> dict[str, Any]:
    """Returns nested dicts of arrays. A field that is None is left out, so a new one changes no format."""
    return traverse_util.unflatten_dict(
        {names_of(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}
    )


def names_of(keys: Any) -> tuple[str, ...]:
    """Returns the names under which a checkpoint stores the array at that path of a pytree."""
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in keys)


def load_part(path: Path, name: str, like: np.ndarray, rows: slice | None, cure: str) -> np.ndarray:
    """Loads the array `name`, shaped `like` the given one, from a `LargeCheckpoints` item at `path`.

    Given `rows`, it loads only those of the second axis, with zeros past the stored end. `cure` ends any
    error's message.
    """
    files = {"driver": "file", "path": str(path / name)}
    with _reading(path, cure):
        # Orbax writes every chunk, so one that is missing was lost.
        spec = {"driver": "zarr", "kvstore": files, "fill_missing_data_reads": False}
        stored = tensorstore.open(spec, read=True).result()
        held = like if rows is None else like[:, : stored.shape[1]]
        if stored.shape != held.shape:
            raise ValueError("its arrays have other shapes")
        if rows is None:
            return np.asarray(stored.read().result(), like.dtype)
        part, (first, last, _) = np.zeros_like(like[:, rows]), rows.indices(stored.shape[1])
        part[:, : last - first] = stored[:, first:last].read().result()
        return part


@contextlib.contextmanager
def _reading(path: Path, cure: str) -> Iterator[None]:
    """Checks the version of the item at `path`, and turns a failure to read it into a `UserError`."""
    _quieten_orbax()
    try:
        file = path.parent / METADATA
        match json.loads(file.read_bytes()) if file.exists() else {}:
            case {"custom_metadata": {"version": version}}:
                pass
            case dict(metadata) if not metadata.get("custom_metadata"):
                version = 1
            case _:
                raise ValueError(f"{METADATA} has no version")
        if version == VERSION:
            yield
            return
    except Exception as error:  # Orbax and TensorStore raise many types, bare Exception among them.
        if _is_wrong_call(error):
            raise
        raise UserError(
            f"{path} is damaged or does not match config.json ({_cause(error)}); {cure}"
        ) from None
    raise UserError(
        f"{path} has format version {version}, but this release reads {VERSION}; upgrade cail-jax"
    )


def _is_wrong_call(error: Exception) -> bool:
    """Returns whether this module's own code misused a library, which says nothing about the files."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, AttributeError | NameError | TypeError) and frame.f_globals is globals()


def _cause(error: Exception) -> str:
    text = str(error)
    return "No space left on device" if "No space left" in text else text.partition("\n")[0][:200]


def load_weights(run: Path, item: str, like: PyTree, *, best: bool = False) -> tuple[PyTree, int]:
    """Returns the `item`, `policy` or `agent`, of a run's latest or `best` checkpoint, and its frame."""
    path = _sound_checkpoint(run, item, best=best)
    return load(path / item, like), int(path.name)


def load_as_stored(run: Path, item: str, *, best: bool = False) -> dict[tuple[str, ...], np.ndarray]:
    """Returns the arrays of an item of a run's latest or `best` checkpoint, by their paths of names."""
    path = _sound_checkpoint(run, item, best=best) / item
    with (
        _reading(path, "restore it from a copy"),
        ocp.StandardCheckpointer(multiprocessing_options=_LEADER_ALONE) as reader,
    ):
        like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), reader.metadata(path).item_metadata.tree)
        return traverse_util.flatten_dict(reader.restore(path, like))


def best_so_far(run: Path) -> dict[str, float]:
    """Returns the `best_imitation_score` and the `best_env_frames` of a run's best checkpoint, if any."""
    if not (path := latest(run / "best")) or find_damage(path):
        return {}
    stored = load(path / "score", {"imitation_score": np.zeros(())})
    return {"best_imitation_score": float(stored["imitation_score"]), "best_env_frames": int(path.name)}


def _sound_checkpoint(run: Path, item: str, *, best: bool) -> Path:
    path = latest(run / ("best" if best else "checkpoints"))
    if not path and best:
        raise UserError(f"{run} has no best checkpoint, which takes an imitation score; use its latest")
    if not path:
        raise UserError(f"{run} has no checkpoint; one is written at each evaluation of a run")
    if fault := find_damage(path, item):
        raise UserError(f"{path} is damaged ({fault}); restore it from a copy")
    return path
