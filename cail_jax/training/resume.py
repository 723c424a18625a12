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
import numpy as np

from cail_jax import hosts
from cail_jax.training.checkpoint import Checkpoints, latest, load
from cail_jax.training.loop import Loop
from cail_jax.types import PyTree, Stopped

_FOLDER = "resume"


def restore(run: Path, loop: Loop) -> None:
    """Moves `loop` to where the run was last saved, if it was."""
    path = latest(run / _FOLDER) if hosts.is_leader() else None
    if hosts.from_leader(path is not None):
        stored = _by_name(like := loop.snapshot())
        with hosts.together():
            if path:
                stored = load(path / "state", stored, f"remove {run / _FOLDER} to start the run again")
        stored = hosts.from_leader(stored)
        loop.restore(jax.tree.map_with_path(lambda keys, empty: stored.get(_name(keys), empty), like))
        print(f"continuing from frame {loop.env_frames:,}", file=sys.stderr)


@contextlib.contextmanager
def saving(run: Path, loop: Loop, every_s: float) -> Iterator[Callable[[], None]]:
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
            checkpoints.save(loop.env_frames, state=_by_name(loop.snapshot()))
            due = time.monotonic() + every_s
        if stop:
            raise Stopped(int(stop), f"stopped at frame {loop.env_frames:,}; the same command continues")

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
