"""Decides whether code that a stored run names may run (docs/commands.md).

A run's folder may be anyone's, so nothing in it is evidence. Training notes the code that the user gave it in
a folder of the user's own, by its place and its contents. A copy elsewhere does not count, since what lies
beside a file can change what it does.
"""

import hashlib
import logging
import os
import sys
from pathlib import Path

from ml_collections import ConfigDict

from cail_jax.config.presets import GYM
from cail_jax.errors import UserError
from cail_jax.files import digest_files
from cail_jax.scripts import find_sources, is_installed, is_script, module_files

_log = logging.getLogger(__name__)

_SUPPORTED_SUITES = ("gymnasium_robotics", "ogbench")
"""Any run may import these packages of environments, if they are installed."""


def remember_code(config: ConfigDict) -> None:
    """Notes that this user trains with the config's task and method, as they are now."""
    for name in (config.method, config.task):
        try:
            if note := _note_of(name):
                note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                note.write_bytes(os.fsencode(name))
        except OSError as error:
            _log.warning(
                f"cannot note that {name} is yours ({error}), so later commands will ask you to name it; "
                "set XDG_STATE_HOME to a folder that you can write"
            )


def is_trusted(name: str) -> bool:
    """Returns whether a stored task or method runs no code, or only code that this user has trained with."""
    module = _module_of(name)
    if is_script(name):
        if not os.path.isabs(name):  # Training stores no such name, which could also pass for a module's.
            return False
    elif not module or module in sys.modules or (module in _SUPPORTED_SUITES and _is_library(module)):
        return True
    try:
        return bool((note := _note_of(name)) and note.is_file())
    except OSError:
        return False


def check_stored_task(run: Path, task: str) -> None:
    """Refuses the task that a run has stored, unless it `is_trusted`."""
    if not is_trusted(task):
        raise refusal(run, "task", task)


def refusal(run: Path, field: str, name: str) -> UserError:
    """Returns the error for a run whose `task` or `method`, which is `name`, may not run."""
    if module := _module_of(name):
        cause = f"imports the module {module!r}, which you have not trained with as it is now"
    elif os.path.isfile(name):
        cause = f"is the code in {name!r}, which you have not trained with as it is now"
    else:
        cause, name = f"was the file {name!r}, which is not there", "FILE.py"
    return UserError(
        f"the {field} of {run} {cause}. A run's folder cannot vouch for code; if you trust it, name it with "
        f"--{field} {name!r}, or in Python with {field}={name!r}"
    )


def _module_of(task: str) -> str:
    """Returns the module that Gymnasium imports for `gym:MODULE:ID`, or "" for any other name."""
    return task.removeprefix(GYM).rpartition(":")[0] if task.startswith(GYM) else ""


def _is_library(module: str) -> bool:
    files = module_files(module)
    return bool(files) and all(map(is_installed, files))


def _note_of(name: str) -> Path | None:
    """Returns where the note of a task's or a method's code belongs, or None if there is no such code.

    An installed module counts by its place alone, so that it can be upgraded. A model is not code.
    """
    module = _module_of(name)
    files = module_files(module) if module else [Path(name)] * (is_script(name) and os.path.isfile(name))
    if not files:
        return None
    own = [
        source
        for file in files
        if not (module and is_installed(file))
        for source in find_sources(file, _root_of(file, module), follows_strings=True)
        if is_script(source.name) or source == file
    ]
    identity = repr([[str(file.resolve()) for file in files], digest_files(own)])
    state = os.environ.get("XDG_STATE_HOME", "")
    folder = Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"))
    if not folder.is_absolute():
        raise OSError("there is no home folder")
    return folder / "cail_jax" / "trusted" / hashlib.sha256(identity.encode()).hexdigest()


def _root_of(file: Path, module: str) -> Path:
    """Returns the folder in which a script, or a file of the module, finds what it imports."""
    top = module.partition(".")[0]
    return next((folder.parent for folder in file.parents if top and folder.name == top), file.parent)
