"""The runs of an experiment: their configs, folders and commands."""

import collections
import dataclasses
import os
import sys
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import as_text
from cail_jax.envs.catalog import locate, short_name
from cail_jax.errors import UserError
from cail_jax.files import write_whole
from cail_jax.methods.configs import DEFAULTS, SCHEMA, run_config
from cail_jax.methods.registry import get_method, locate_method, method_name
from cail_jax.runs.folder import config_text, edition_in, folder_of, is_finished, is_started, plan_of
from cail_jax.runs.looks import fitting_edition
from cail_jax.runs.writer import check_usable

_REPLAY_SHARE = 0.5
_CHOSEN = "edition", "shadows", "reflections"


class Arm:
    """A method or its file, and the config fields that an experiment sets for it."""

    def __init__(self, method: str | os.PathLike[str], **settings: Any) -> None:
        self.method, self.settings = locate_method(os.fspath(method)), settings
        self.name = "+".join(
            [
                method_name(self.method).removesuffix(".py"),
                *(f"{name}={as_text(value)}" for name, value in settings.items()),
            ]
        )


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    folder: Path
    config: ConfigDict
    command: list[str]

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def state(self) -> str:
        """Returns `new`, `unfinished` or `finished`. A folder that holds anything else is an error."""
        check_usable(self.folder, self.config)
        return "finished" if is_finished(self.folder) else "unfinished" if is_started(self.folder) else "new"

    def announce(self) -> None:
        """Tells reports that the run is expected."""
        write_whole(plan_of(self.folder), config_text(self.config) + "\n")


Endings = Generator[tuple[Job, int | str], None, None]
"""Jobs as they end, each with its exit status or a word on what became of it."""


def plan(
    arms: Sequence[Arm],
    tasks: Sequence[str],
    seeds: Sequence[str],
    preset: str,
    settings: Mapping[str, str],
    demos: str,
    out: Path,
) -> list[Job]:
    """Orders the jobs seed by seed, so that a sweep that is cut short covers every cell.

    A folder is named by task, arm and seed alone, so experiments with one `out` share their common runs.
    """
    located = list(dict.fromkeys(map(locate, tasks)))
    if len(set(map(short_name, located))) < len(located):
        raise UserError("two of the tasks have the same name, and so the same folder; rename one")

    def flags_of(arm: Arm, task: str, seed: int) -> dict[str, Any]:
        source = demos.replace("{task}", short_name(task)) if get_method(arm.method).needs.takes_demos else ""
        return {"method": arm.method, "task": task, "preset": preset, "seed": seed, "demos": source}

    def configured(arm: Arm, task: str, seed: int, edition: int) -> ConfigDict:
        return run_config(
            arm.method, task, preset, {"edition": edition}, arm.settings, settings, flags_of(arm, task, seed)
        )

    def shared_edition(task: str) -> int:
        """A new run joins the edition of its task's others, to be pooled with them."""
        edition = edition_in(_folders(out / short_name(task)))
        fitting = (
            fitting_edition(configured(arm, task, 0, edition), {*arm.settings, *settings}) for arm in arms
        )
        return min(filter(None, fitting), default=edition)

    jobs, editions = [], {task: shared_edition(task) for task in located}
    for seed in dict.fromkeys(SCHEMA.checked("seed", seed, "--seeds") for seed in seeds):
        for task in located:
            for arm in arms:
                flags, fields = flags_of(arm, task, seed), arm.settings | dict(settings)
                name = f"{short_name(task)}/{arm.name}/seed-{seed}"
                edition = edition_in([out / name]) if is_started(out / name) else editions[task]
                config = configured(arm, task, seed, edition)
                # Left open, `train` might choose these otherwise than planned.
                fields |= {field: config[field] for field in _CHOSEN if config[field] != DEFAULTS[field]}
                command = [
                    *(sys.executable, "-m", "cail_jax", "train", f"--out={out.resolve() / name}"),
                    *(f"--{flag}={value}" for flag, value in flags.items()),
                    *(f"--config.{field}={as_text(value)}" for field, value in fields.items()),
                ]
                jobs.append(Job(name, out / name, config, command))
    return jobs


def _folders(task: Path) -> set[Path]:
    """Returns the folders of a task's runs, with those that are only planned."""
    return set(map(folder_of, task.glob("*/seed-*")))


def share_programs(jobs: Sequence[Job], seeds_at_once: int | None, memory: int) -> list[Job]:
    """Joins the seeds of each task and arm into jobs of `--seeds`, by default as many as fit `memory`."""
    alike: dict[tuple[Any, ...], list[Job]] = collections.defaultdict(list)
    for job in jobs:
        alike[
            job.folder.parent, *(word for word in job.command if not word.startswith(("--seed=", "--out=")))
        ].append(job)
    joined = []
    for (folder, *words), members in alike.items():
        config = members[0].config
        replay = config.replay_agent_steps * config.image_size**2 * (1 if config.grey else 3)
        size = seeds_at_once or (
            max(1, int(_REPLAY_SHARE * memory / replay)) if config.num_devices < 2 else 1
        )
        for first, *others in (members[at : at + size] for at in range(0, len(members), size)):
            seeds = [str(job.config.seed) for job in (first, *others)]
            command = [*words, f"--out={folder.resolve()}", "--seeds", *seeds]
            shared = dataclasses.replace(first, name=",".join([first.name, *seeds[1:]]), command=command)
            joined.append((jobs.index(first), shared if others else first))
    return [job for _, job in sorted(joined, key=lambda pair: pair[0])]
