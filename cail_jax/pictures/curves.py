"""One run's learning curve."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cail_jax.files import write_whole


def plot_returns(
    path: Path, rows: list[dict[str, float]], label: str, title: str, expert_return: float | None
) -> None:
    """Plots a run's evaluations: the mean return and its deviation over episodes, or the success rate."""
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    has_goals = any("success_rate" in row for row in rows)
    columns = ("env_frames", "success_rate" if has_goals else "eval_return", "eval_return_std")
    evaluations = [[row[name] for name in columns] for row in rows if "eval_return" in row]
    frames, mean, deviation = np.array(evaluations, float).T
    axes.plot(frames, mean, marker=".", label=label)
    if not has_goals:
        axes.fill_between(frames, mean - deviation, mean + deviation, alpha=0.2)
    if expert_return is not None and not has_goals:
        axes.axhline(expert_return, color="grey", linestyle="--", label="expert")
    if cut := [row["env_frames"] for row in rows if row.get("eval_diverged")]:
        mark_divergence(axes, cut, color="red", label="episodes diverged")
    lowest = np.nanmin([0, *mean, 0 if has_goals else expert_return or 0])
    axes.set(
        title=title,
        xlabel="frames",
        ylabel="success rate" if has_goals else "return",
        xlim=(0, None),
        ylim=(None if lowest < 0 else 0, None),
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="lower right")
    write_whole(path, as_png(figure, dpi=120))


def mark_divergence(axes: Any, at: Any, **style: Any) -> Any:
    """Draws a cross on the x axis `at` each evaluation in which episodes diverged, and returns the artist."""
    place = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    return axes.plot(at, np.zeros(len(at)), "x", **place, **style)[0]


def as_png(figure: Figure, **options: Any) -> bytes:
    """Returns a figure as PNG bytes. `options` go to `savefig`."""
    file = io.BytesIO()
    figure.savefig(file, **options)
    return file.getvalue()
