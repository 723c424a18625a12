"""Writes files so that nothing is lost."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cail_jax.errors import UserError


def local_path(name: str | os.PathLike[str]) -> Path:
    """Returns the path that a user means. A shell leaves the `~` of `--out=~/runs` to the program."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text := os.fspath(name)):
        raise UserError(f"{text} is a URL; give a local path, and mount the bucket there or copy the files")
    if (expanded := os.path.expanduser(text)).startswith("~") and not Path(Path(text).parts[0]).exists():
        raise UserError(f"{text} names no user's home; for a folder that starts with ~, write ./{text}")
    return Path(expanded)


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


def digest_files(paths: Iterable[Path]) -> str:
    """Returns one SHA-256 of the files' contents, in their order."""
    joined = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            joined.update(hashlib.file_digest(file, "sha256").digest())
    return joined.hexdigest()
