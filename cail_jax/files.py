"""Writes files so that nothing is lost."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from cail_jax.types import UserError


def check_new(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} already exists; choose another name, or remove it")


@contextlib.contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    yield partial
    partial.replace(path)
