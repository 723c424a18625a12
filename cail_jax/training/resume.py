"""Saves a whole run as it trains, so that the same command continues it."""

import contextlib
import dataclasses
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cail_jax import hosts
from cail_jax.training.checkpoint import LargeCheckpoints, latest, load_part
from cail_jax.training.loop import Loop
from cail_jax.types import PyTree, Stopped

_FOLDER = "resume"


def saved_at(run: Path) -> int:
    """The frame of the last save, or 0."""
    path = latest(run / _FOLDER)
    return int(path.name) if path else 0


def restore(runs: Sequence[Path], loop: Loop) -> None:
    """Moves `loop` to where its seeds' runs were last saved, if they were. That is one frame for all."""
    if hosts.from_leader(hosts.is_leader() and saved_at(runs[0]) > 0):
        like = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), loop.snapshots()[0])
        loop.restore([_read(run, like) for run in runs])
        print(f"continuing from frame {loop.env_frames:,}", file=sys.stderr)


@dataclasses.dataclass(frozen=True)
class _Saved:
    """An array of a run's last save. The leader reads it for all hosts, as it is indexed."""

    run: Path
    name: str
    like: np.ndarray

    def __getitem__(self, index: Any) -> np.ndarray:
        part, cure = self.like[index], f"remove {self.run / _FOLDER} to start the run again"
        with hosts.together():
            if hosts.is_leader() and part.size:
                path = self.run.resolve() / _FOLDER / str(saved_at(self.run)) / "state"
                part = load_part(path, self.name, self.like, index, cure)
        return hosts.from_leader(part) if part.size else part


def _read(run: Path, like: PyTree) -> PyTree:
    """Replay's images are left on disk, for the learner to take a few at a time."""

    def read(keys: Any, empty: np.ndarray) -> Any:
        saved = _Saved(run, _name(keys), empty)
        return saved if saved.name.endswith("replay.images") else saved[...]

    return jax.tree.map_with_path(read, like)


@contextlib.contextmanager
def saving(runs: Sequence[Path], loop: Loop, every_s: float) -> Iterator[Callable[[], None]]:
    """Gives a function to call between iterations. It saves when that is due, or on a signal to stop."""
    due = time.monotonic() + every_s

    def between() -> None:
        nonlocal due
        # Hosts must agree, and asking them waits for the devices.
        if jax.process_count() > 1 and not loop.is_idle:
            return
        stop, is_due = hosts.gather(np.array([[caught[0] if caught else 0, time.monotonic() >= due]])).max(
            axis=0
        )
        if stop or is_due:
            for store, snapshot in zip(stores, loop.snapshots(), strict=True):
                store.save(loop.env_frames, state=_by_name(snapshot))
                # A CPU's snapshot is a view, which would make the next iteration copy replay.
                if jax.default_backend() == "cpu":
                    store.wait()
            due = time.monotonic() + every_s
        if stop:
            raise Stopped(int(stop), f"stopped at frame {loop.env_frames:,}; the same command continues")

    with _deferred_signals() as caught, contextlib.ExitStack() as stack:
        stores = [stack.enter_context(contextlib.closing(LargeCheckpoints(run / _FOLDER))) for run in runs]
        yield between


def discard(run: Path) -> None:
    shutil.rmtree(run / _FOLDER)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C. A second Ctrl-C interrupts as usual."""
    caught: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield caught


def _by_name(tree: PyTree) -> dict[str, Any]:
    """Orbax stores no empty array, and not every simulator's own kind of tree."""
    return {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
