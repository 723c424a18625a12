"""The report's pictures."""

import itertools
import math
import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cail_jax.methods.registry import REFERENCE_METHOD
from cail_jax.pictures.curves import as_png
from cail_jax.reports.formats import Picture, plural, printable
from cail_jax.reports.gradcam import Attention
from cail_jax.reports.groups import Group, frameless

_PANELS_ACROSS = 3
_SCORES = {"eval_return": "return", "success_rate": "success rate"}
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def curves(groups: list[Group]) -> list[Picture]:
    """Plots the returns against frames and against time, if any run has returns."""
    groups = [group for group in groups if group.returns(None).values]
    if not groups:
        return []
    note = "The mean over finished seeds, and a band of one deviation."
    if any(group.of_summaries("expert_return").values for group in groups):
        note += " The dashed line is the expert."
    frames = f" The frames of {names} only count its updates." if (names := frameless(groups)) else ""
    scale = " The clock starts before compiling (Figure 4)."
    return [
        Picture("Learning curves", note + frames, "frames.png", _curves(groups, "env_frames")),
        Picture("Learning curves against time", note + scale, "time.png", _curves(groups, "wall_s")),
    ]


@mpl.rc_context(_PLAIN_TEXT)
def _curves(groups: list[Group], against: str) -> bytes:
    tasks, labels = (list(dict.fromkeys(getattr(g, name) for g in groups)) for name in ("task", "label"))
    styles = itertools.cycle(itertools.product(["-", ":", "-."], mpl.color_sequences["tab10"]))
    style_of, lines = dict(zip(labels, styles, strict=False)), {}
    across = min(len(tasks), _PANELS_ACROSS)
    down = math.ceil(len(tasks) / across)
    figure = Figure(figsize=(max(6.4, 4.4 * across), 3.4 * down), layout="constrained")
    for number, task in enumerate(tasks, 1):
        axes, members = figure.add_subplot(down, across, number), [g for g in groups if g.task == task]
        for group in members:
            (x, y), (dashes, colour) = _series(group, against), style_of[group.label]
            (lines[group.label],) = axes.plot(x, y.mean(axis=0), color=colour, ls=dashes, marker=".", ms=4)
            if len(y) > 1:
                mean, deviation = y.mean(axis=0), y.std(axis=0, ddof=1)
                axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.12, lw=0)
        for expert in {value for group in members for value in group.of_summaries("expert_return").values}:
            axes.axhline(expert, color="black", linestyle="--", linewidth=0.8)
        axes.set(title=_wrapped(task), ylabel=_SCORES[members[0].score], xlim=(0, None))
        _label_x(axes, members, against)
    names = [_wrapped(f"{label}, {_seeds([g for g in groups if g.label == label])}") for label in lines]
    figure.legend(lines.values(), names, loc="upper left", bbox_to_anchor=(1, 0.95), frameon=False)
    return as_png(figure, dpi=110, bbox_inches="tight")


def _seeds(groups: list[Group]) -> str:
    fewest, *_, most = sorted([len(group.returns(None).values) for group in groups] * 2)
    return f"{fewest} to {most} seeds" if fewest < most else plural(most, "seed")


def _series(group: Group, against: str) -> tuple[np.ndarray, np.ndarray]:
    """The evaluations that all seeds have: their mean place, (N,), and their scores, (seeds, N)."""
    runs = [
        {row["env_frames"]: row for row in run.evaluations if row.get(group.score) is not None}
        for run in group.returns(None).runs
    ]
    frames = sorted(set.intersection(*map(set, runs)))
    x, y = (np.array([[run[at][name] for at in frames] for run in runs]) for name in (against, group.score))
    return x.mean(axis=0) / (60 if against == "wall_s" else 1), y


def _label_x(axes: Any, groups: list[Group], against: str) -> None:
    if against == "env_frames":
        axes.set_xlabel("frames")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return
    axes.set_xlabel("minutes")
    reference = next((group for group in groups if group.variant.is_reference), None)
    if reference and (minutes := np.mean(reference.of_summaries("wall_s").values) / 60) > 0:
        top = axes.secondary_xaxis("top", functions=(lambda x: x / minutes, lambda x: x * minutes))
        top.set_xlabel(f"whole runs of {REFERENCE_METHOD}")


@mpl.rc_context(_PLAIN_TEXT)
def attention(rows: list[tuple[Group, Attention]]) -> bytes:
    """A row for each group. Each task's first row shows the bare images."""
    panels: list[tuple[str, np.ndarray, np.ndarray | None]] = []
    for task, members in itertools.groupby(rows, lambda row: row[0].task):
        shown = list(members)
        panels.append((task, shown[0][1].images, None))
        panels += [(f"{group.label}, seed {seen.seed}", seen.images, seen.maps) for group, seen in shown]
    columns = max(len(images) for _, images, _ in panels)
    figure = Figure(figsize=(1.3 * columns, 1.3 * len(panels)))
    grid = figure.subplots(len(panels), columns, squeeze=False, gridspec_kw={"hspace": 0.04, "wspace": 0.04})
    for row, (title, images, maps) in zip(grid, panels, strict=True):
        row[0].set_ylabel(_wrapped(title), rotation=0, ha="right", va="center")
        for i, (axes, image) in enumerate(zip(row, images, strict=True)):
            axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)))
            if maps is not None:
                axes.imshow(maps[i], cmap="turbo", vmin=0, vmax=1, alpha=0.45)
            axes.set(xticks=[], yticks=[])
    return as_png(figure, dpi=110, bbox_inches="tight")


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 40)
