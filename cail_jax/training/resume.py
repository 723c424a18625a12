"""Saves a whole run as it trains, so that the same command continues it."""

import contextlib
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from cail_jax.training.checkpoint import Checkpoints, latest, load
from cail_jax.training.loop import Loop
from cail_jax.types import PyTree, Stopped

_FOLDER = "resume"


def restore(run: Path, loop: Loop) -> None:
    """Moves `loop` to where the run was last saved, if it was."""
    if path := latest(run / _FOLDER):
        like = loop.snapshot()
        stored = load(path / "state", _by_name(like), f"remove {run / _FOLDER} to start the run again")
        loop.restore(jax.tree.map_with_path(lambda keys, empty: stored.get(_name(keys), empty), like))
        print(f"continuing from frame {loop.env_frames:,}", file=sys.stderr)


@contextlib.contextmanager
def saving(run: Path, loop: Loop, every_s: float) -> Iterator[Callable[[], None]]:
    """Gives a function to call between iterations. It saves when that is due, or on a signal to stop."""
    due = time.monotonic() + every_s

    def between() -> None:
        nonlocal due
        stops = bool(caught)
        if stops or time.monotonic() >= due:
            checkpoints.save(loop.env_frames, state=_by_name(loop.snapshot()))
            due = time.monotonic() + every_s
        if stops:
            raise Stopped(caught[0], f"stopped at frame {loop.env_frames:,}; the same command continues")

    with _deferred_signals() as caught, contextlib.closing(Checkpoints(run / _FOLDER)) as checkpoints:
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
