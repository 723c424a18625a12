"""The runs of an experiment: their configs, folders and commands."""

import collections
import dataclasses
import os
import sys
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import as_text, part
from cail_jax.config.presets import PRESETS
from cail_jax.envs.catalog import locate, short_name
from cail_jax.errors import UserError, lookup
from cail_jax.files import write_whole
from cail_jax.methods.configs import SCHEMA, check_read, fields_of, why_unread
from cail_jax.methods.registry import get_method, locate_method, method_name
from cail_jax.replay import ReplayConfig
from cail_jax.runs.configure import kept_settings, new_config, overlaid, seedless, stored_in, warn_of_unread
from cail_jax.runs.folder import config_text, is_finished, is_started, plan_of
from cail_jax.runs.render_options import RENDER_OPTIONS, match_renderer, with_shown_observation
from cail_jax.runs.writer import check_usable

_REPLAY_SHARE = 0.5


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
    """One run of an experiment, or several seeds in one program, and the command that trains it."""

    name: str
    folder: Path
    config: ConfigDict
    command: list[str]
    kept: Sequence[str] = ()
    """The stored settings that it keeps, as `FIELD=VALUE`, where a new run would have others."""
    is_stored: bool = False
    """Whether it has started or been planned before."""

    @property
    def log(self) -> Path:
        """The file that takes the command's output."""
        return self.folder.with_name(f"{self.folder.name}.log")

    def state(self) -> str:
        """Returns `new`, `unfinished` or `finished`. A folder that holds anything else is an error."""
        check_usable(self.folder, self.config)
        return "finished" if is_finished(self.folder) else "unfinished" if is_started(self.folder) else "new"

    def announce(self) -> None:
        """Stores the plan, from which `train` takes its config and reports know that the run is expected."""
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
    allow_gap: bool = False,
    task_settings: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Job]:
    """Returns a job for each arm, task and seed, seed by seed, so that a sweep cut short covers every cell.

    A folder is named by task, arm and seed alone, so experiments with one `out` share their common runs.
    A run that is stored there keeps its config, which the arm's new seeds take too.

    Each of `settings` goes to the runs that read it. One that none reads is refused, unless a run is stored.
    `task_settings` gives a task's runs the fields that they read and neither `settings` nor their arm gives.
    `allow_gap` lets runs train on frames from another renderer than the agent's.
    """
    located = list(dict.fromkeys(map(locate, tasks)))
    if len(set(map(short_name, located))) < len(located):
        raise UserError("two of the tasks have the same name, and so the same folder; rename one")
    lookup("preset", preset, PRESETS)
    numbers = list(dict.fromkeys(SCHEMA.checked("seed", seed, "--seeds") for seed in seeds))
    methods = [arm.method for arm in arms]
    unread = why_unread(methods, located, settings)
    own = {locate(task): fields for task, fields in (task_settings or {}).items()}
    cells = [
        _jobs(arm, task, numbers, preset, {**own.get(task, {}), **settings}, demos, out, allow_gap)
        for task in located
        for arm in arms
    ]
    if not any(job.is_stored for cell in cells for job in cell):
        check_read(methods, located, settings)
    warn_of_unread(out, unread)
    return [job for of_a_seed in zip(*cells, strict=True) for job in of_a_seed]


def _jobs(
    arm: Arm,
    task: str,
    seeds: Sequence[int],
    preset: str,
    settings: Mapping[str, Any],
    demos: str,
    out: Path,
    allow_gap: bool,
) -> list[Job]:
    """Returns a job for each seed of one arm on one task."""
    flags, read = {"method": arm.method, "task": task, "preset": preset}, fields_of(arm.method, task)
    fields = {name: value for name, value in settings.items() if name in read} | arm.settings
    if demos and get_method(arm.method).needs.takes_demos:
        flags["demos"] = demos.replace("{task}", short_name(task))
    asked = fields | flags
    names = {seed: f"{short_name(task)}/{arm.name}/seed-{seed}" for seed in seeds}
    stored = {seed: stored_in(out / name, asked | {"seed": seed}) for seed, name in names.items()}
    first = next(filter(None, stored.values()), None)
    shared = first or match_renderer(
        with_shown_observation(new_config(asked), asked),
        may_choose=set(RENDER_OPTIONS) - set(asked),
        allow_gap=allow_gap,
    )
    jobs = []
    for seed, name in names.items():
        config = overlaid(stored[seed] or shared, asked | {"seed": seed})
        command = [
            *(sys.executable, "-m", "cail_jax", "train", f"--out={out.resolve() / name}"),
            *(f"--{flag}={value}" for flag, value in (flags | {"seed": seed}).items()),
            *(f"--config.{field}={as_text(value)}" for field, value in fields.items()),
            *(["--allow-renderer-gap"] if allow_gap else []),
        ]
        kept = kept_settings(config, asked | {"seed": seed}) if first else ()
        jobs.append(Job(name, out / name, config, command, kept, bool(stored[seed])))
    return jobs


def share_programs(jobs: Sequence[Job], seeds_at_once: int | None, memory: int) -> list[Job]:
    """Joins the seeds of each task and arm into jobs of `--seeds`, by default as many as fit `memory`."""
    alike: dict[tuple[Any, ...], list[Job]] = collections.defaultdict(list)
    for job in jobs:
        words = [word for word in job.command if not word.startswith(("--seed=", "--out="))]
        alike[job.folder.parent, seedless(job.config), *words].append(job)
    joined, places = [], {job.name: place for place, job in enumerate(jobs)}
    for (folder, _, *words), members in alike.items():
        config = members[0].config
        replay = (
            part(ReplayConfig, config).replay_agent_steps * config.image_size**2 * (1 if config.grey else 3)
        )
        size = seeds_at_once or (
            max(1, int(_REPLAY_SHARE * memory / replay)) if config.num_devices < 2 else 1
        )
        for first, *others in (members[at : at + size] for at in range(0, len(members), size)):
            seeds = [str(job.config.seed) for job in (first, *others)]
            command = [*words, f"--out={folder.resolve()}", "--seeds", *seeds]
            shared = dataclasses.replace(first, name=",".join([first.name, *seeds[1:]]), command=command)
            joined.append((places[first.name], shared if others else first))
    return [job for _, job in sorted(joined, key=lambda pair: pair[0])]
