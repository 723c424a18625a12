"""The report's pictures."""

import io
import itertools
import math
import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cail_jax.methods.registry import REFERENCE_METHOD
from cail_jax.pictures.curves import MEASURES, as_png, mark_divergence
from cail_jax.reports.formats import Picture, plural, printable
from cail_jax.reports.gradcam import Attention
from cail_jax.reports.groups import NOT_COMPARABLE, Group, frameless

_PANELS_ACROSS = 3
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}
_COLUMN_INCHES = 3.25
# Publishers refuse the Type 3 fonts that Matplotlib would embed.
_IN_PRINT: Any = {"font.size": 7, "axes.titlesize": 7, "lines.linewidth": 1, "pdf.fonttype": 42}


def curves(groups: list[Group]) -> list[Picture]:
    """Plots the returns against frames and against time, if any run has returns."""
    groups = [group for group in groups if group.plotted]
    if not groups:
        return []
    note = "The mean over finished seeds, and a band of one deviation."
    if _experts(groups):
        note += " The dashed line is the expert."
    frames = f" The frames of {names} only count its updates." if (names := frameless(groups)) else ""
    scale = " The clock starts before compiling (Figure 4)."
    return [
        _picture("Learning curves", note + frames, "frames.png", groups, "env_frames"),
        _picture("Learning curves against time", note + scale, "time.png", groups, "wall_s"),
    ]


def curve_records(groups: list[Group]) -> list[dict[str, Any]]:
    """Returns the points behind the curves, a record for each evaluation of each finished seed."""
    return [
        {
            "task": group.task,
            "label": group.label.removesuffix(f" {NOT_COMPARABLE}"),
            "seed": run.config.seed,
            **{
                name: row.get(name)
                for name in ("env_frames", "updates", "wall_s", "eval_return", "success_rate")
            },
            "expert_return": run.summary.get("expert_return"),
            "eval_diverged": row.get("eval_diverged"),
            "imitation_score": row.get("imitation_score"),
        }
        for group in groups
        for run in group.plotted
        for row in run.evaluations
    ]


@mpl.rc_context(_PLAIN_TEXT)
def _picture(title: str, note: str, name: str, groups: list[Group], against: str) -> Picture:
    tasks = len({group.task for group in groups})
    across = min(tasks, _PANELS_ACROSS)
    figure = Figure(figsize=(max(6.4, 4.4 * across), 3.4 * math.ceil(tasks / across)), layout="constrained")
    entries = _draw(figure, groups, against, across)
    figure.legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(1, 0.95), frameon=False)
    png = as_png(figure, dpi=110, bbox_inches="tight")
    with mpl.rc_context(_IN_PRINT):
        across = 1 if tasks < 3 else 2
        panels = math.ceil(tasks / across) * (2.1 if across == 1 else 1.4)
        legend = 0.15 * sum(1 + label.count("\n") for label in entries)
        figure = Figure(figsize=(_COLUMN_INCHES, panels + legend), layout="constrained")
        entries = _draw(figure, groups, against, across)
        figure.legend(entries.values(), entries, loc="outside lower center", frameon=False)
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return Picture(title, note, name, png, pdf.getvalue())


def _draw(figure: Figure, groups: list[Group], against: str, across: int) -> dict[str, Any]:
    """Draws a panel for each task. Returns the lines for a legend, by their names."""
    tasks, labels = (list(dict.fromkeys(getattr(g, name) for g in groups)) for name in ("task", "label"))
    styles = itertools.cycle(itertools.product(["-", ":", "-."], mpl.color_sequences["tab10"]))
    style_of, lines, marks = dict(zip(labels, styles, strict=False)), {}, {}
    for number, task in enumerate(tasks, 1):
        axes = figure.add_subplot(math.ceil(len(tasks) / across), across, number)
        members = [group for group in groups if group.task == task]
        for group in members:
            (x, y, has_diverged), (dashes, colour) = _series(group, against), style_of[group.label]
            name = _wrapped(f"{group.label}, {_seeds([g for g in groups if g.label == group.label])}")
            (lines[name],) = axes.plot(x, y.mean(axis=0), color=colour, ls=dashes, marker=".", ms=4)
            if len(y) > 1:
                mean, deviation = y.mean(axis=0), y.std(axis=0, ddof=1)
                axes.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.12, lw=0)
            if has_diverged.any():
                marks["episodes diverged"] = mark_divergence(axes, x[has_diverged], color=colour)
        for expert in _experts(members):
            marks["expert"] = axes.axhline(expert, color="black", linestyle="--", linewidth=0.8)
        axes.set(title=_wrapped(task), ylabel=MEASURES[members[0].score], xlim=(0, None))
        _label_x(axes, members, against)
    return lines | marks


def _experts(groups: list[Group]) -> set[float]:
    """Returns the experts' returns, for the groups whose curves show returns."""
    shown = (group for group in groups if group.score == "eval_return")
    return {value for group in shown for value in group.of_summaries("expert_return").values}


def _seeds(groups: list[Group]) -> str:
    fewest, *_, most = sorted([len(group.plotted) for group in groups] * 2)
    return f"{fewest} to {most} seeds" if fewest < most else plural(most, "seed")


def _series(group: Group, against: str) -> tuple[np.ndarray, np.ma.MaskedArray, np.ndarray]:
    """Returns three arrays for the N evaluations that all seeds have.

    They are the mean x, (N,), the scores, (seeds, N), masked where they are unknown, and whether any episode
    diverged, (N,).
    """
    runs = [{row["env_frames"]: row for row in run.evaluations} for run in group.plotted]
    frames = sorted(set.intersection(*map(set, runs)))
    x, y, diverged = (
        np.array([[run[at].get(name) for at in frames] for run in runs], float)
        for name in (against, group.score, "eval_diverged")
    )
    return (
        x.mean(axis=0) / (60 if against == "wall_s" else 1),
        np.ma.masked_invalid(y),
        np.nansum(diverged, axis=0) > 0,
    )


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
    """Returns a PNG with a row of Grad-CAM maps for each group, under a row of each task's bare images."""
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
