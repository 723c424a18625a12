"""Pools the runs whose configs differ in the seed alone."""

import collections
import dataclasses
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from cail_jax.config.fields import as_text
from cail_jax.config.presets import PRESETS
from cail_jax.envs.catalog import short_name
from cail_jax.envs.tasks import TASKS
from cail_jax.methods import METHODS
from cail_jax.methods.configs import DEFAULTS, shown_name, usual_values
from cail_jax.methods.method import Method
from cail_jax.methods.registry import REFERENCE_METHOD, method_name
from cail_jax.reports.runs import Run
from cail_jax.runs.folder import Row

NOT_COMPARABLE = "†"
LATEST_EVALUATION = 1.03
"""An evaluation stands for a number of frames if it comes no later than this many times that."""

_VARIED_BY_THE_PAPER = {"disc_augmentation", "alpha_start", "alpha_end", "patch_regularizer"}
_INCIDENTAL = {
    "backend",
    "renderer",
    "num_devices",
    "eval_every_frames",
    "log_every_frames",
    "save_every_s",
    "wandb",
}
_LENGTH = {"total_frames", "eval_every_frames"}
_OF_EPISODES = {"eval_return", "success_rate", "goal_distance"}
_NAMED_APART = {"method", "task", "preset", "seed", "demos", "critic_input"}


class Variant(NamedTuple):
    """A method with its settings, which a report compares across tasks."""

    method: str
    preset: str
    changes: tuple[tuple[str, Any], ...]
    """The fields that are not as the preset, the task and the method would have them."""
    critic_input: str

    @property
    def is_comparable(self) -> bool:
        """Whether its results can stand beside the paper's."""
        is_like_the_papers = self.preset == "paper" and self.critic_input != "state"
        return is_like_the_papers and dict(self.changes).keys() <= _VARIED_BY_THE_PAPER | _INCIDENTAL

    @property
    def is_reference(self) -> bool:
        """Whether it is the paper's method, from pixels alone."""
        return self.method == REFERENCE_METHOD and self.critic_input != "state"

    @property
    def is_in_the_tables(self) -> bool:
        """Whether the paper's tables can have it: they vary only the augmentation, and read no state."""
        varied = dict(self.changes).keys() & (_VARIED_BY_THE_PAPER - {"disc_augmentation"})
        return not varied and self.critic_input != "state"


class Sample(NamedTuple):
    """A value from each run that has one."""

    values: list[float]
    absent: collections.Counter[str]
    """Why the others have none, and how many episodes diverged in the runs that have one."""
    runs: list[Run]
    """The runs that have a value."""


@dataclasses.dataclass
class Group:
    """The seeds of one variant on one task."""

    task: str
    """The name to print."""
    label: str
    label_over_tasks: str
    """The label without the run's length, if every task has one length for all its runs."""
    variant: Variant
    runs: list[Run]

    @property
    def config(self) -> ConfigDict:
        """The config of its first seed."""
        return self.runs[0].config

    @property
    def finished(self) -> list[Run]:
        """The runs that count in a figure."""
        return [run for run in self.runs if run.state == "finished"]

    @property
    def plotted(self) -> list[Run]:
        """The finished runs that have a score, or would have one if their physics had not diverged."""
        return [
            run
            for run in self.finished
            if any(row.get(self.score) is not None or row.get("eval_diverged") for row in run.evaluations)
        ]

    @property
    def score(self) -> str:
        """The name of the number in an evaluation that its curves show."""
        if self.reaches_goals:
            return "success_rate"
        rows = [row for run in self.finished for row in run.evaluations]
        has_return = any(row["eval_return"] is not None for row in rows)
        return "imitation_score" if not has_return and self.has("imitation_score") else "eval_return"

    def has(self, name: str) -> bool:
        """Returns whether any finished run's summary has an entry of that name."""
        return any(name in run.summary for run in self.finished)

    @property
    def method(self) -> Method | None:
        """The built-in method, or None for a method's file, which a report does not run."""
        return METHODS.get(self.variant.method)

    @property
    def reaches_goals(self) -> bool:
        """Whether its score is a success rate."""
        if self.method:
            return self.method.needs.goals
        return any(run.summary.get("reaches_goals") for run in self.runs)

    @property
    def takes_frames(self) -> bool:
        """Whether the method steps an environment to learn."""
        return not self.method or self.method.needs.play

    def of_summaries(self, name: str) -> Sample:
        """Returns one value of each finished run's summary."""
        return self._sample(
            [run.summary for run in self.finished],
            name,
            "unknown" if name.endswith("score") else "not recorded",
        )

    def returns(self, frames: int | None) -> Sample:
        """Returns each seed's return at `frames`, or its final one for None or a method without frames."""
        if frames is None or not self.takes_frames:
            return self.of_summaries("eval_return")

        def at_frames(run: Run) -> Row:
            near = (row for row in run.evaluations if 1 <= row["env_frames"] / frames <= LATEST_EVALUATION)
            return next(near, {})

        reason = "too short" if self.config.total_frames < frames else "not evaluated"
        return self._sample([at_frames(run) for run in self.finished], "eval_return", reason)

    def _sample(self, rows: list[Row], name: str, reason: str) -> Sample:
        """Returns the value `name` of a row from each finished run. `reason` says why a row has none."""
        absent = collections.Counter(run.state for run in self.runs if run.state != "finished")
        values, runs, episodes = [], [], 0
        for run, row in zip(self.finished, rows, strict=True):
            diverged = (row.get("eval_diverged") or 0) if name in _OF_EPISODES else 0
            if row.get(name) is None:
                absent["diverged" if diverged else reason] += 1
            else:
                values.append(row[name])
                runs.append(run)
                episodes += diverged
        absent += collections.Counter({f"diverged episode{'s' * (episodes != 1)}": episodes})
        return Sample(values, absent, runs)


def pool(runs: list[Run]) -> tuple[list[Group], str]:
    """Returns the groups, and the settings that all share, which their labels leave out."""
    pooled: dict[tuple[str, Variant], list[Run]] = collections.defaultdict(list)
    runs = [run for run in runs if run.config]
    for run in runs:
        pooled[run.config.task, _variant(run.config)].append(run)
    settings = {variant: _settings(variant) for *_, variant in pooled}
    shared = [word for word in next(iter(settings.values()), []) if all(word in s for s in settings.values())]
    names = collections.Counter(map(short_name, {task for task, *_ in pooled}))
    files = collections.Counter(map(method_name, {variant.method for variant in settings}))
    lengths = {(run.config.task, *(run.config[name] for name in _LENGTH)) for run in runs}
    set_by_task = _LENGTH if len(lengths) == len({task for task, _ in pooled}) > 1 else set()
    groups = []
    for (task, variant), members in pooled.items():
        name = (short_name(task) if names[short_name(task)] == 1 else task) or "no task"
        own = [word for word in settings[variant] if word not in shared]
        over_tasks = [word for word in own if word.partition("=")[0] not in set_by_task]
        method = shown_name(members[0].config)
        if files[method_name(variant.method)] > 1:
            method = method.replace(method_name(variant.method), variant.method)
        label, label_over_tasks = (
            marked(f"{method} ({', '.join(words)})" if words else method, variant)
            for words in (own, over_tasks)
        )
        members.sort(key=lambda run: run.config.seed)
        groups.append(Group(name, label, label_over_tasks, variant, members))
    return sorted(groups, key=_order), ", ".join(shared)


def marked(text: str, variant: Variant) -> str:
    """Returns the text, with a mark if the variant is not comparable with the paper."""
    return text if variant.is_comparable else f"{text} {NOT_COMPARABLE}"


def frameless(groups: list[Group]) -> str:
    """Returns the names of the methods that take no frames, for a note."""
    return " and ".join(dict.fromkeys(group.variant.method for group in groups if not group.takes_frames))


def _variant(config: ConfigDict) -> Variant:
    usual = usual_values(config) if config.preset in PRESETS else DEFAULTS
    fields = dict.fromkeys(
        name for name in (*DEFAULTS, *config) if name in config and name not in _NAMED_APART
    )
    changes = tuple((name, config[name]) for name in fields if config[name] != usual.get(name))
    if config.demos:
        # As an experiment takes them, so that a set for each task is one variant.
        changes += (
            (
                "demos",
                config.demos.replace(name, "{task}") if (name := short_name(config.task)) else config.demos,
            ),
        )
    return Variant(
        config.method, config.preset, changes, config.get("critic_input", DEFAULTS["critic_input"])
    )


def _settings(variant: Variant) -> list[str]:
    return [f"{name}={as_text(value)}" for name, value in (("preset", variant.preset), *variant.changes)]


def _order(group: Group) -> tuple[Any, ...]:
    def rank(name: str, table: dict[str, Any]) -> int:
        return [*table, name].index(name)

    variant = group.variant
    task, method = rank(group.config.task, TASKS), rank(variant.method, METHODS)
    return task, group.task, method, len(variant.changes), group.label
