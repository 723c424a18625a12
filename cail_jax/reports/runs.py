"""Finds the runs under a folder, and tells how far each has come."""

import collections
import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from cail_jax.config.fields import changed
from cail_jax.errors import UserError
from cail_jax.methods.configs import DEFAULTS, differences
from cail_jax.runs.folder import (
    PLAN_SUFFIX,
    Row,
    folder_of,
    is_finished,
    is_started,
    read_config_file,
    read_rows,
    read_summary,
    read_versioned,
)
from cail_jax.runs.migrate import unread_additions
from cail_jax.runs.provenance import INPUTS, read_provenance
from cail_jax.scripts import is_script

_NUMBERS = (
    "eval_return",
    "eval_diverged",
    "expert_return",
    "random_return",
    "wall_s",
    "frames_per_s",
    "compile_s",
    "peak_memory_mb",
    "success_rate",
    "random_success_rate",
    "goal_distance",
    "imitation_score",
    "best_imitation_score",
)


@dataclasses.dataclass
class Run:
    """A run's folder, with what a report reads of it."""

    folder: Path
    state: str
    """It is `finished`, `unfinished`, `missing`, `damaged` or `duplicate`.

    Only the first counts in any figure.
    """
    config: ConfigDict
    """It is empty if it cannot be read."""
    reason: str = ""
    evaluations: list[Row] = dataclasses.field(default_factory=list)
    summary: Row = dataclasses.field(default_factory=dict)
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    """The digests of the files that it was made from."""


def find_runs(root: Path) -> list[Run]:
    """Returns the runs in the order of their paths.

    One is missing if a sweep planned it and it has not started.
    """
    if not root.is_dir():
        raise UserError(f"{root} is not a folder; give the --out of a run or of an experiment")
    runs = sorted((_read(folder, config) for folder, config in _walk(root)), key=lambda run: run.folder)
    if not runs:
        raise UserError(f"there is no run under {root}; give the --out of a run or of an experiment")
    _guess_backends([run.config for run in runs if run.config])
    for name in INPUTS:
        _name_by_contents([run for run in runs if run.config], name)
    _drop_unread_fields([run for run in runs if run.config and is_script(run.config.method)])
    _mark_duplicates(runs)
    return runs


def _walk(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each run's folder, and the file with its config. Links are followed, once."""
    visited = set()
    for place, folders, files in os.walk(root, followlinks=True):
        folder = Path(place)
        if folder.resolve() in visited:
            folders.clear()
            continue
        visited.add(folder.resolve())
        if _is_run(folder):
            yield folder, folder / "config.json"
        skipped = ("checkpoints", "best", "resume", "tensorboard", "wandb") if _is_run(folder) else ()
        folders[:] = sorted(name for name in folders if name not in skipped and not name.startswith("."))
        for name in files:
            planned = folder_of(folder / name)
            if name.endswith(PLAN_SUFFIX) and not name.startswith(".") and not _is_run(planned):
                yield planned, folder / name


def _is_run(folder: Path) -> bool:
    return is_started(folder) or (folder / "metrics.jsonl").is_file()


def _read(folder: Path, config_file: Path) -> Run:
    config = ConfigDict()
    try:
        config = read_config_file(config_file)
        if not is_started(folder):
            return Run(folder, "missing", config, "it has not started")
        inputs, extended_at, shipped_demos, *_ = read_provenance(folder)
        if extended_at:
            config = changed(config, extended_at=extended_at)
        if shipped_demos != "current":
            config = changed(config, shipped_demos=shipped_demos)
        rows = read_rows(folder) if is_finished(folder) or (folder / "metrics.jsonl").exists() else []
        config = _without(config, unread_additions(read_versioned(config_file), rows))
        if not is_finished(folder):
            reached = rows[-1]["env_frames"] if rows else 0
            return Run(
                folder,
                "unfinished",
                config,
                f"at {reached:,} of {config.total_frames:,} frames",
                inputs=inputs,
            )
        summary = read_summary(folder)
        evaluations = [row for row in rows if "eval_return" in row]
        _check(evaluations, summary)
    except (UserError, OSError) as error:
        return Run(folder, "damaged", config, str(error).replace(f"{folder}{os.sep}", ""))
    return Run(folder, "finished", config, "", evaluations, summary, inputs)


def _check(evaluations: list[Row], summary: Row) -> None:
    if summary["env_frames"] not in [row["env_frames"] for row in evaluations]:
        raise UserError("metrics.jsonl lacks the evaluation that summary.json gives")
    for row in (*evaluations, summary):
        for name in _NUMBERS:
            value = row.get(name)
            if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
                raise UserError(f"its {name} is {value!r}, which is not a finite number")


def _guess_backends(configs: list[ConfigDict]) -> None:
    """Gives each planned run, which has no backend yet, that of the started run that is most like it."""

    def cell(config: ConfigDict) -> str:
        return repr(sorted((config.to_dict() | {"seed": 0, "backend": ""}).items()))

    started = {cell(config): config for config in reversed(configs) if config.backend != "auto"}
    backends = {name: config.backend for name, config in started.items()}
    rivals = list(started.values())[-1 if len(set(backends.values())) == 1 else 0 :]
    for config in configs:
        if config.backend == "auto" and started:
            if (name := cell(config)) not in backends:
                backends[name] = min(reversed(rivals), key=lambda x: len(differences(x, config))).backend
            config.backend = backends[name]


def _name_by_contents(runs: list[Run], name: str) -> None:
    """Gives the same file one spelling, and tells different files of one spelling apart by a new field."""
    digests = collections.defaultdict(set)
    for run in (run for run in runs if name in run.inputs):
        digests[run.config[name]].add(run.inputs[name])
    spellings: dict[str, str] = {}
    for run in runs:
        # A run that kept no digest is taken to have had the one file that is known by its spelling.
        if len(known := {run.inputs[name]} if name in run.inputs else digests[run.config[name]]) == 1:
            (digest,) = known
            spelling = spellings.setdefault(digest, run.config[name])
            run.config = changed(run.config, **{name: spelling})
            if len(digests[spelling]) > 1:
                run.config = changed(run.config, **{f"{name}_contents": digest[:8]})


def _drop_unread_fields(runs: list[Run]) -> None:
    """Drops from each run of a method's file the built-in fields that another run of it on the task lacks.

    The file does not read those. A report cannot ask it, since it runs no code.
    """
    alike = collections.defaultdict(list)
    for run in runs:
        alike[run.config.method, run.config.get("method_contents"), run.config.task].append(run)
    for members in alike.values():
        unread = {name for name in DEFAULTS if any(name not in run.config for run in members)}
        for run in members:
            run.config = _without(run.config, unread)


def _without(config: ConfigDict, names: set[str]) -> ConfigDict:
    return ConfigDict({name: x for name, x in config.items() if name not in names}).lock()


def _mark_duplicates(runs: list[Run]) -> None:
    """Marks all but one of the runs that have the same config and seed. A finished one is kept."""
    counted: dict[str, Run] = {}
    for run in sorted((run for run in runs if run.config), key=lambda run: run.state != "finished"):
        if counted.setdefault(repr(sorted(run.config.to_dict().items())), run) is not run:
            run.state, run.reason = "duplicate", "another run has the same config and seed"
