"""Runs the Python files that users bring, and shows where they fail."""

import ast
import contextlib
import importlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cail_jax.errors import UserError, one_line
from cail_jax.files import digest_files

_folders: list[str] = []
"""The entries of `sys.path` that earlier scripts were given."""
_helpers: set[str] = set()
"""The modules that they imported from there."""


def is_script(name: str) -> bool:
    return name.lower().endswith(".py")


def run_script(path: str) -> dict[str, Any]:
    """Returns the file's globals. It imports the modules beside itself, never those beside an earlier one."""
    folder = str(Path(path).parent)
    for name in [name for name in sys.modules if name.partition(".")[0] in _helpers]:
        del sys.modules[name]
    _helpers.clear()
    if folder in _folders or folder not in sys.path:
        others = [other for other in _folders if other != folder]
        sys.path[:] = [entry for entry in sys.path if entry not in _folders] + [folder, *others]
        _folders[:] = [folder, *others]
    importlib.invalidate_caches()
    beside = (file.relative_to(folder).parts[0] for file in _sources(Path(path)) if file.suffix == ".py")
    _helpers.update({name.removesuffix(".py") for name in beside} - sys.modules.keys())
    try:
        with blaming(path):
            return runpy.run_path(path)
    except SystemExit as stop:
        raise UserError(f"{path} exits as it is loaded ({stop}); remove that") from None
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turns an error that passed through the file at `path` into a `UserError` that gives its line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == path]
        if not lines:
            raise
        raise UserError(f"{path}, line {lines[-1]}: {one_line(error)}") from error


def digest_script(path: Path) -> str:
    """Returns the digest of a Python or MJCF file, with the modules and the MJCF files that it names."""
    return digest_files(_sources(path))


def _sources(path: Path) -> list[Path]:
    found = [path]
    for file in found:
        named = (path.parent / name for name in _named_in(file))
        found += [other for other in dict.fromkeys(named) if other not in found and os.path.isfile(other)]
    return found


def _named_in(file: Path) -> Iterator[str]:
    """Nothing is run. A file that cannot be parsed names nothing, and is refused when it is loaded."""
    with contextlib.suppress(SyntaxError, ValueError):
        if file.suffix.lower() != ".py":
            yield from (include.get("file", "") for include in ElementTree.parse(file).iter("include"))
            return
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and str(node.value).lower().endswith(".xml"):
                yield str(node.value)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                for name in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                    if stem := name.strip(".").replace(".", "/"):
                        yield from (f"{stem}.py", f"{stem}/__init__.py")
