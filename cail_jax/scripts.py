"""Runs the Python files that users bring, and shows where they fail."""

import ast
import contextlib
import importlib
import importlib.util
import os
import pkgutil
import site
import sys
import traceback
import zlib
from collections.abc import Iterator
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    PathFinder,
    SourceFileLoader,
)
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from xml.etree import ElementTree

from cail_jax.errors import UserError, one_line
from cail_jax.files import digest_files

_LOADERS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module", "exec"}
"""The functions that run a module or a file which a string names."""
_helpers: dict[str, ModuleType] = {}
"""The modules that the last script imported from its own folder."""
_folders: list[str] = []
"""The scripts' folders that were added to `sys.path`, the latest first."""


class _SourceLoader(SourceFileLoader):
    """Ignores cached bytecode, which no digest covers and which misses an edit within the same second."""

    def get_code(self, fullname: str | None) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def is_script(name: str) -> bool:
    """Returns whether a task or a method is given as the path of a Python file."""
    return name.lower().endswith(".py")


def run_script(path: str) -> dict[str, Any]:
    """Imports the file at `path` afresh and returns its globals. A failure in it raises `UserError`."""
    loader = _SourceLoader(f"_cail_jax_script_{zlib.crc32(os.fsencode(path))}", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    sys.modules[loader.name] = module = importlib.util.module_from_spec(spec)
    try:
        with _importing_beside(Path(path)), blaming(path):
            loader.exec_module(module)
    except SystemExit as stop:
        raise UserError(f"{path} exits as it is loaded ({stop}); remove that") from None
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from None
    return vars(module)


@contextlib.contextmanager
def _importing_beside(path: Path) -> Iterator[None]:
    """Lets a script import the modules in its folder, even if others of the same names are loaded."""
    folder = path.parent
    for name, module in _helpers.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
    names = set()
    for file in find_sources(path, folder, follows_strings=True)[1:]:
        is_beside = file.suffix == ".py" and file.is_relative_to(folder)
        if is_beside and not _is_taken(name := file.relative_to(folder).parts[0].removesuffix(".py")):
            names.add(name)
            sys.path_importer_cache[str(file.parent)] = FileFinder(
                str(file.parent), (_SourceLoader, [".py"]), (ExtensionFileLoader, EXTENSION_SUFFIXES)
            )

    def loaded() -> dict[str, ModuleType]:
        return {name: module for name, module in sys.modules.items() if name.partition(".")[0] in names}

    # What the caller has imported from the same folder stays, since it may have set values there.
    hidden = {name: sys.modules.pop(name) for name, x in loaded().items() if not _is_beside(x, name, folder)}
    kept = loaded()
    # The folder stays at the end of the path, for imports inside the script's functions.
    if str(folder) in _folders or str(folder) not in sys.path:
        _folders[:] = dict.fromkeys([str(folder), *_folders])
        sys.path[:] = [*(each for each in sys.path if each not in _folders), *_folders]
    # While the script loads, the folder also comes first, unless it would hide an installed module.
    comes_first = names and not any(_is_taken(each.name) for each in pkgutil.iter_modules([str(folder)]))
    if comes_first:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        if comes_first and str(folder) in sys.path:
            sys.path.remove(str(folder))
        _helpers.clear()
        _helpers.update({name: module for name, module in loaded().items() if name not in kept})
        sys.modules.update(hidden)


def _libraries() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def _is_taken(name: str) -> bool:
    """Returns whether Python, this package or an installed one has a module of that name."""
    return name in (*sys.stdlib_module_names, __package__) or bool(PathFinder.find_spec(name, _libraries()))


def is_installed(file: Path) -> bool:
    """Returns whether the file is part of an installed package."""
    return any(map(file.is_relative_to, _libraries()))


def module_files(module: str) -> list[Path]:
    """Returns the files that importing `module` would run first, or none if it is missing. Nothing is run."""
    top, *parts = module.split(".")
    try:
        specs = [importlib.util.find_spec(top)]
    except (ImportError, ValueError):
        return []
    for part in parts:
        places = specs[-1] and specs[-1].submodule_search_locations
        specs.append(PathFinder.find_spec(part, list(places or ())))
    if not all(specs):
        return []
    return [Path(spec.origin) for spec in specs if spec and spec.origin and spec.has_location]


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
    return digest_files(find_sources(path, path.parent))


def find_sources(path: Path, root: Path, *, follows_strings: bool = False) -> list[Path]:
    """Returns a file, then the modules under `root` that it imports and the MJCF files that it names.

    Nothing is run. A file that cannot be parsed names nothing, and is refused when it is loaded. With
    `follows_strings`, a module or a Python file that a string names counts too, as `importlib` may load it.
    """
    found = [path]
    for file in found:
        with contextlib.suppress(SyntaxError, ValueError):
            named = _in_python(file, root, follows_strings) if is_script(file.name) else _in_mjcf(file, found)
            for other in map(Path, map(os.path.normpath, list(named))):
                if other not in found and os.path.isfile(other):
                    found.append(other)
    return found


def _in_mjcf(file: Path, earlier: list[Path]) -> Iterator[Path]:
    """MuJoCo looks for an included file beside the main model, and then beside the one that includes it."""
    folders = dict.fromkeys(each.parent for each in earlier if not is_script(each.name))
    for include in ElementTree.parse(file).iter("include"):
        yield from (folder / include.get("file", "") for folder in folders)


def _in_python(file: Path, root: Path, follows_strings: bool) -> Iterator[Path]:
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for name in (text for text in texts if text.lower().endswith(".xml")):
        yield file.with_suffix(name) if name.lower() == ".xml" else root / name
        yield from (file.parent / folder / name for folder in ("", *texts))
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            folder = file.parent.joinpath(*[".."] * (level - 1)) if level else root
            yield from _on_the_way(folder, f"{package}.{alias.name}")
    if follows_strings and _LOADERS & {getattr(x, "id", getattr(x, "attr", "")) for x in nodes}:
        for text in texts:
            yield from [file.parent / text] if is_script(text) else _on_the_way(root, text)


def _on_the_way(folder: Path, module: str) -> Iterator[Path]:
    """Yields each file under `folder` that importing the module could run."""
    for part in filter(None, module.split(".")):
        yield from (folder / f"{part}.py", (folder := folder / part) / "__init__.py")
