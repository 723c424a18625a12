"""Records what a run was made from beside its config: the user's files' contents, and its extensions."""

import contextlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from cail_jax.demos.format import digest_demos
from cail_jax.errors import UserError, one_line
from cail_jax.files import write_whole
from cail_jax.runs.folder import VERSION, has_weights, is_started, read_versioned
from cail_jax.runs.migrate import upgrade_provenance
from cail_jax.scripts import digest_script

_log = logging.getLogger(__name__)

INPUTS = {"demos": "demonstrations", "task": "task file", "method": "method file"}
"""The config fields that may name a file."""


class Provenance(NamedTuple):
    """The contents of a run's `provenance.json`."""

    inputs: dict[str, str]
    """A digest for each of `INPUTS` that names one."""
    extended_at: tuple[int, ...] = ()
    """The frames at which the run was made longer."""
    shipped_demos: str = "current"
    """It is `former` if the run took a shipped set that has since been replaced, and `both` if it then
    continued with the new one.
    """
    acts_like: str | None = None
    """For a method's file, a built-in method with the same policy, or "" if there is none."""
    demos_path: str = ""
    """The absolute path of any file or folder of demonstrations, which the config has as it was typed."""


def read_provenance(folder: Path) -> Provenance:
    """Returns the run's provenance. One that has no such file knows no digests."""
    path = folder / "provenance.json"
    stored = read_versioned(path) if path.exists() else {"inputs": {}, "extended_at": []}
    config = read_versioned(folder / "config.json") if is_started(folder) else {}
    try:
        stored = upgrade_provenance(stored, config)
        inputs = {name: str(x) for name, x in stored["inputs"].items()}
        extended_at, acts_like = tuple(map(int, stored["extended_at"])), stored.get("acts_like")
        shipped, demos_path = str(stored["shipped_demos"]), str(stored.get("demos_path", ""))
        return Provenance(inputs, extended_at, shipped, acts_like and str(acts_like), demos_path)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({one_line(error)}); restore it from a copy") from None


def write_provenance(folder: Path, provenance: Provenance) -> None:
    """Replaces the run's `provenance.json`."""
    write_whole(
        folder / "provenance.json", json.dumps({"version": VERSION} | provenance._asdict(), indent=2) + "\n"
    )


def input_digests(config: ConfigDict, names: Iterable[str] = INPUTS) -> dict[str, str]:
    """Returns a digest for each of the fields `names` that names a file which can be read."""
    digests = {}
    for name in names:
        with contextlib.suppress(OSError, UserError):
            if name == "demos" and config.demos:
                digests[name] = digest_demos(config.demos)
            elif config[name].lower().endswith((".py", ".xml")):
                digests[name] = digest_script(Path(config[name]))
    return digests


def same_inputs(folder: Path, stored: ConfigDict, wanted: ConfigDict) -> set[str]:
    """Returns the fields whose files have the contents that the run began with, and refuses changed ones."""
    known, now = read_provenance(folder).inputs, input_digests(wanted)
    # A run that has kept no weights yet may begin again with a file that has been mended.
    for name in known.keys() & now.keys():
        if known[name] != now[name] and has_weights(folder):
            raise UserError(
                f"{folder} already exists and began with other contents of its {INPUTS[name]} than "
                f"{wanted[name]} has now; give the original, or another --out"
            )
    known = input_digests(stored, now.keys() - known.keys()) | known
    return {name for name in now if known.get(name) == now[name]}


def changed_inputs(folder: Path, config: ConfigDict, names: Iterable[str]) -> list[str]:
    """Returns those of the fields whose files are no longer what the run was trained with."""
    known = read_provenance(folder).inputs
    return [
        name for name, digest in input_digests(config, names).items() if known.get(name, digest) != digest
    ]


def warn_of_changes(folder: Path, config: ConfigDict, *names: str) -> None:
    """Warns of each of the fields `names` whose file has changed since the run."""
    for name in changed_inputs(folder, config, names):
        _log.warning(f"the {INPUTS[name]} {config[name]} has changed since the run")
