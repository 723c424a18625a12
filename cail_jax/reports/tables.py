"""The report's tables as plain text, and the statistics in them."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import trim_mean

from cail_jax.methods.configs import reads_own_state
from cail_jax.methods.registry import REFERENCE_METHOD, method_name
from cail_jax.reports import paper
from cail_jax.reports.formats import Table, plural
from cail_jax.reports.groups import LATEST_EVALUATION, NOT_COMPARABLE, Group, Sample, frameless, marked
from cail_jax.reports.runs import Run

_COLUMN_FRAMES = (*paper.FRAMES, None)
_HEADINGS = {500_000: "500K", 1_000_000: "1M", None: "final"}
RESAMPLES = 10_000
_NOTHING = "\N{EN DASH}"


def returns(groups: list[Group]) -> Table:
    """Returns the table of each group's returns, beside the paper's and the expert's."""
    rows = []
    for group in groups:
        beside = [
            text for at in paper.FRAMES for text in (_cell(group.returns(at)), _quote(_printed(group, at)))
        ]
        final = [_cell(group.returns(None)), f"{group.config.total_frames:,}", _expert([group])]
        rows.append([group.task, group.label, *beside, *final])
    note = (
        "Mean ± sample deviation over seeds. 500K and 1M are the first evaluation at that many frames, or up "
        f"to {LATEST_EVALUATION - 1:.0%} later."
    )
    if names := frameless(groups):
        note += f" {names} takes no frames, so each column has its final policy."
    header = ["task", "method", "500K", "paper", "1M", "paper", "final", "frames", "expert"]
    return Table("Returns", note, header, rows, 2)


def goals(groups: list[Group]) -> Table:
    """Returns the table of each goal-conditioned group's success rate and final distance."""
    rows = []
    for group in groups:
        cells = [
            _cell(group.of_summaries(name))
            for name in ("success_rate", "random_success_rate", "goal_distance")
        ]
        rows.append([group.task, group.label, *cells, f"{group.config.total_frames:,}"])
    note = (
        "Mean ± sample deviation over seeds, of the final policies. An episode succeeds if it ends within "
        "the task's radius of its goal, or as a gym: task says at its end. Uniform random actions are played "
        "from the same starts. Offline, frames only count updates."
    )
    return Table(
        "Goals", note, ["task", "method", "success rate", "at random", "final distance", "frames"], rows, 2
    )


def without_a_reward(groups: list[Group]) -> list[Table]:
    """Returns the table of imitation scores and success rates, if any group has one."""
    titles = {
        "imitation_score": "imitation score",
        "best_imitation_score": "best",
        "success_rate": "success rate",
    }
    names = [name for name in titles if any(group.has(name) for group in groups)]
    rows = [
        [
            group.task,
            group.label,
            *(_cell(group.of_summaries(x)) if group.has(x) else _NOTHING for x in names),
        ]
        for group in groups
        if any(map(group.has, names))
    ]
    note = (
        "Mean ± sample deviation over seeds, of the final policies. The imitation score is 0 for random play "
        "and 1 for a demonstration, in each run's own features. Best is its highest at any evaluation."
    )
    return (
        [Table("Imitation and success", note, ["task", "method", *(titles[name] for name in names)], rows, 2)]
        if rows
        else []
    )


def records(groups: list[Group]) -> list[dict[str, Any]]:
    """Returns the rows of `returns.csv`: one for each group at 500K frames, at 1M and at its end."""
    rows = []
    for group in groups:
        for at in _COLUMN_FRAMES:
            sample, printed = group.returns(at), _printed(group, at) if at else None
            mean, deviation = mean_and_deviation(sample.values)
            rows.append(
                {
                    "task": group.task,
                    "method": method_name(group.variant.method),
                    "label": group.label.removesuffix(f" {NOT_COMPARABLE}"),
                    "frames": at or "final",
                    "seeds": len(sample.values),
                    "mean": mean,
                    "std": deviation,
                    "left_out": ", ".join(_counts(sample.absent)),
                    "comparable": str(group.variant.is_comparable).lower(),
                    "paper_mean": printed and printed.mean,
                    "paper_std": printed and printed.deviation,
                    "reads_own_state": str(reads_own_state(group.config)).lower(),
                }
            )
    return rows


def as_in_the_paper(groups: list[Group]) -> list[Table]:
    """Returns each of the paper's tables that has a run, of any state, for every column."""
    tables = []
    for number, frames in dict.fromkeys((row.table, row.frames) for row in paper.printed()):
        printed = [row for row in paper.printed() if (row.table, row.frames) == (number, frames)]
        columns = sorted(dict.fromkeys((row.method, row.augmentation) for row in printed), key=_expert_last)
        inside = [group for group in groups if _printed(group, frames, number)]
        if {column for column in columns if column[0] != "expert"} - set(map(_column, inside)):
            continue
        rows = []
        for task, members in _by(inside, "task").items():
            ours = [
                _expert(members)
                if at[0] == "expert"
                else _entry([g for g in members if _column(g) == at], frames)
                for at in columns
            ]
            theirs = [
                _quote(paper.find(members[0].config.task, *column, frames, number)) for column in columns
            ]
            rows += [[task, "here", *ours], ["", "paper", *theirs]]
        header = [method if number == 1 else f"{method}, {augmentation}" for method, augmentation in columns]
        note = "The paper's experts for the two stand tasks look swapped, and are quoted as printed."
        title = f"Table {number}, at {_HEADINGS[frames]} frames"
        is_swapped = number == 1 and any(group.config.task.endswith("_stand") for group in inside)
        tables.append(Table(title, note if is_swapped else "", ["task", "", *header], rows, 2))
    return tables


def alphas(groups: list[Group]) -> list[Table]:
    """Returns Figure 6 as a table, if any run of the paper's method has a fixed alpha."""

    def alpha(group: Group) -> tuple[bool, float, float]:
        start, end = group.config.alpha_start, group.config.alpha_end
        return start != end, start, end

    reference = [group for group in groups if group.variant.is_reference]
    columns = sorted(set(map(alpha, reference)))
    if all(is_scheduled for is_scheduled, *_ in columns):
        return []
    rows = [
        [task, *(_entry([group for group in members if alpha(group) == at], None) for at in columns)]
        for task, members in _by(reference, "task").items()
    ]
    header = [
        f"{start:g} to {end:g}" if is_scheduled else f"{start:g}" for is_scheduled, start, end in columns
    ]
    return [
        Table(f"Figure 6, the final return of {REFERENCE_METHOD} by alpha", "", ["task", *header], rows, 1)
    ]


def aggregate(groups: list[Group]) -> Table:
    """Returns the table of each variant's share of the expert's return, over all its tasks."""
    rows = [
        [label, *(_aggregate_cell(members, at) for at in _COLUMN_FRAMES)]
        for label, members in _by(groups, "label_over_tasks").items()
    ]
    note = (
        "The interquartile mean, over all seeds and tasks, of the return divided by the demonstrations'. In "
        f"brackets is its 95% interval from {RESAMPLES:,} resamples of each task's seeds, which needs two "
        "seeds a task and is too narrow with few. Compare only rows with the same tasks."
    )
    if any(value <= 0 for group in groups for value in group.of_summaries("expert_return").values):
        note += " Where the expert's return is not above 0, that of random play is first taken from both."
    return Table("Share of the expert's return", note, ["method", *_HEADINGS.values()], rows, 1)


def costs(groups: list[Group]) -> Table:
    """Returns the table of each group's time, speed and memory."""
    rows = []
    for group in groups:
        devices = sorted({_device(run.summary) for run in group.finished})
        cells = [
            _cell(group.of_summaries(name), unit)
            for name, unit in [("wall_s", 60), ("frames_per_s", 1), ("peak_memory_mb", 1)]
        ]
        rows.append([group.task, group.label, ", ".join(devices) or _NOTHING, *cells])
    note = (
        "Minutes include compiling; frames/s do not. Memory is the fullest accelerator's, or on a CPU the "
        "process's."
    )
    if names := frameless(groups):
        note += f" The frames of {names} only count its updates."
    header = ["task", "method", "device", "minutes", "frames/s", "peak memory, MB"]
    return Table("Time and memory", note, header, rows, 3)


def _device(summary: dict[str, Any]) -> str:
    device, sharing = str(summary.get("device", "not recorded")), summary.get("seeds_at_once", 1)
    return device if sharing == 1 else f"{device} shared by {sharing} seeds"


def left_out(runs: list[Run], root: Path) -> list[Table]:
    """Returns the table of the runs that count in no figure, if there are any."""
    rows = [[str(run.folder.relative_to(root)), run.state, run.reason] for run in runs if run.reason]
    return (
        [Table("Runs left out", "These count in no figure.", ["run", "state", "why"], rows, 3)]
        if rows
        else []
    )


def mean_and_deviation(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Returns the mean and the sample deviation, each of which is None if there are too few values."""
    return (
        float(np.mean(values)) if values else None,
        float(np.std(values, ddof=1)) if len(values) > 1 else None,
    )


def interquartile_mean(strata: Sequence[Sequence[float]]) -> float:
    """Returns the mean of all scores but the lowest and the highest quarter, each rounded down."""
    return float(trim_mean(np.concatenate(strata), 0.25))


def bootstrap_interval(strata: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """Returns the 95% percentile interval of `interquartile_mean`, resampling within each stratum.

    A stratum of one score would pass for certain, so it gives no interval.
    """
    if min(map(len, strata)) < 2:
        return None
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(np.sort(scores), (RESAMPLES, len(scores))) for scores in strata])
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return float(low), float(high)


def _by(groups: Iterable[Group], attribute: str) -> dict[str, list[Group]]:
    found = collections.defaultdict(list)
    for group in groups:
        found[getattr(group, attribute)].append(group)
    return found


def _column(group: Group) -> tuple[str, str]:
    method = group.variant.method
    return method, group.config.get("disc_augmentation", paper.usual_augmentation(method))


def _expert_last(column: tuple[str, str]) -> bool:
    return column[0] == "expert"


def _printed(group: Group, frames: int, table: int | None = None) -> paper.Printed | None:
    is_there = group.variant.is_in_the_tables
    return paper.find(group.config.task, *_column(group), frames, table) if is_there else None


def _entry(groups: list[Group], frames: int | None) -> str:
    """Returns one cell of a paper's table. If several groups fit it, each is given by name."""
    match groups:
        case []:
            return "no run"
        case [group]:
            return marked(_cell(group.returns(frames)), group.variant)
        case several:
            return "; ".join(f"{group.label}: {_cell(group.returns(frames))}" for group in several)


def _expert(groups: list[Group]) -> str:
    """Returns the return of each set of demonstrations, as text."""
    values = [value for group in groups for value in group.of_summaries("expert_return").values]
    return "; ".join(dict.fromkeys(_spread(value, None) for value in values)) or _NOTHING


def _aggregate_cell(groups: list[Group], frames: int | None) -> str:
    strata, absent = [], collections.Counter[str]()
    for group in groups:
        sample = group.returns(frames)
        shares = [_share(value, run.summary) for value, run in zip(sample.values, sample.runs, strict=True)]
        absent += sample.absent + collections.Counter(why for why in shares if isinstance(why, str))
        if scores := [share for share in shares if not isinstance(share, str)]:
            strata.append(scores)
    if not strata:
        return f"{_NOTHING} ({', '.join(['0 seeds', *_counts(absent)])})"
    interval = bootstrap_interval(strata)
    brackets = " [{:.2f}, {:.2f}]".format(*interval) if interval else ""
    size = f"{plural(sum(map(len, strata)), 'seed')} on {plural(len(strata), 'task')}"
    return f"{interquartile_mean(strata):.2f}{brackets} ({', '.join([size, *_counts(absent)])})"


def _share(value: float, summary: dict[str, Any]) -> float | str:
    """Returns how far a return is on the way to the expert's, or why that is not known.

    The way starts at zero, or at the return of random play if the expert's is not above zero.
    """
    expert, random = summary.get("expert_return"), summary.get("random_return")
    if expert is None:
        return "without an expert"
    if expert > 0:
        return value / expert
    if random is None:
        return "whose expert is not above 0, with no return of random play to measure from"
    return (
        (value - random) / (expert - random) if expert > random else "whose expert does not beat random play"
    )


def _cell(sample: Sample, unit: float = 1) -> str:
    spread = _spread(*mean_and_deviation([value / unit for value in sample.values]))
    return f"{spread} ({', '.join([plural(len(sample.values), 'seed'), *_counts(sample.absent)])})"


def _quote(printed: paper.Printed | None) -> str:
    return _spread(printed.mean, printed.deviation, 0) if printed else _NOTHING


def _spread(mean: float | None, deviation: float | None, digits: int | None = None) -> str:
    if mean is None:
        return _NOTHING
    digits = (abs(mean) < 100) + (abs(mean) < 1) if digits is None else digits
    return " ± ".join(f"{value:,.{digits}f}" for value in (mean, deviation) if value is not None)


def _counts(absent: collections.Counter[str]) -> list[str]:
    return [f"{count} {reason}" for reason, count in sorted(absent.items())]
