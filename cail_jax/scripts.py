"""Runs the Python files that users bring, and shows where they fail."""

import ast
import contextlib
import importlib
import importlib.abc
import os
import runpy
import site
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

from cail_jax.errors import UserError, one_line
from cail_jax.files import digest_files

_imported: dict[str, ModuleType] = {}
"""The modules that the last script imported from beside itself."""


def is_script(name: str) -> bool:
    return name.lower().endswith(".py")


def run_script(path: str) -> dict[str, Any]:
    """Returns the file's globals."""
    try:
        with _own_helpers(Path(path)), blaming(path):
            return runpy.run_path(path)
    except SystemExit as stop:
        raise UserError(f"{path} exits as it is loaded ({stop}); remove that") from None
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None


class _Beside(importlib.abc.MetaPathFinder):
    """Finds the modules beside the last script, also for an import inside one of its functions."""

    def __init__(self, folder: Path, names: set[str]) -> None:
        self._folder, self._names = str(folder), names

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name in self._names else None


@contextlib.contextmanager
def _own_helpers(path: Path) -> Iterator[None]:
    """A script imports the modules beside it afresh, in place of any of that name that is not installed."""
    folder = path.parent
    for name, module in _imported.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
    beside = (
        file.relative_to(folder).parts[0]
        for file in _sources(path)[1:]
        if file.suffix == ".py" and file.is_relative_to(folder)
    )
    names = {name for file in beside if not _is_installed(name := file.removesuffix(".py"))}

    def loaded() -> dict[str, ModuleType]:
        return {name: module for name, module in sys.modules.items() if name.partition(".")[0] in names}

    # What the caller has imported from the same folder stays, since it may have set values there.
    foreign = {
        name: sys.modules.pop(name)
        for name, module in loaded().items()
        if not _is_beside(module, name, folder)
    }
    kept = loaded()
    sys.meta_path[:] = [
        _Beside(folder, names),
        *(each for each in sys.meta_path if not isinstance(each, _Beside)),
    ]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        _imported.clear()
        _imported.update({name: module for name, module in loaded().items() if name not in kept})
        sys.modules.update(foreign)


def _is_installed(name: str) -> bool:
    places = [*site.getsitepackages(), site.getusersitepackages()]
    return name in (*sys.stdlib_module_names, __package__) or PathFinder.find_spec(name, places) is not None


def _is_beside(module: ModuleType, name: str, folder: Path) -> bool:
    own, top = Path(getattr(module, "__file__", None) or "").resolve(), folder / name.partition(".")[0]
    return own == top.with_suffix(".py") or own.is_relative_to(top)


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
    """Nothing is run. A file that cannot be parsed names nothing, and is refused when it is loaded."""
    found = [path]
    for file in found:
        with contextlib.suppress(SyntaxError, ValueError):
            named = _in_python(file, path.parent) if is_script(file.name) else _in_mjcf(file, found)
            for other in map(Path, map(os.path.normpath, list(named))):
                if other not in found and os.path.isfile(other):
                    found.append(other)
    return found


def _in_mjcf(file: Path, earlier: list[Path]) -> Iterator[Path]:
    """MuJoCo looks for an included file beside the main model, and then beside the one that includes it."""
    folders = dict.fromkeys(each.parent for each in earlier if not is_script(each.name))
    for include in ElementTree.parse(file).iter("include"):
        yield from (folder / include.get("file", "") for folder in folders)


def _in_python(file: Path, root: Path) -> Iterator[Path]:
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for name in (text for text in texts if text.lower().endswith(".xml")):
        yield file.with_suffix(name) if name.lower() == ".xml" else root / name
        yield from (file.parent / folder / name for folder in ("", *texts))
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            folder = file.parent.joinpath(*[".."] * (level - 1)) if level else root
            for part in filter(None, f"{package}.{alias.name}".split(".")):
                yield from (folder / f"{part}.py", (folder := folder / part) / "__init__.py")
