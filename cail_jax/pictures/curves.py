"""One run's learning curve, and its scores of other episodes."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cail_jax.files import write_whole

MEASURES = {"eval_return": "return", "success_rate": "success rate", "imitation_score": "imitation score"}
"""The numbers of an evaluation that curves show, with their names in words."""


def plot_returns(
    path: Path,
    rows: list[dict[str, float]],
    label: str,
    title: str,
    expert_return: float | None,
    has_goals: bool = False,
) -> None:
    """Plots a panel for each of `MEASURES` that a run's evaluations have. A goal run's return has none."""
    rows = [row for row in rows if "eval_return" in row]
    is_measured = {name: any(row.get(name) is not None for row in rows) for name in MEASURES}
    is_measured["eval_return"] |= any(row.get("eval_diverged") for row in rows)
    if not (names := [x for x in MEASURES if is_measured[x] and not (has_goals and x == "eval_return")]):
        return
    figure = Figure(figsize=(6, 1.4 + 2 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    experts = {"eval_return": expert_return, "imitation_score": 1}
    for axes, name in zip(panels, names, strict=True):
        columns = [[row.get(each) for each in ("env_frames", name, f"{name}_std")] for row in rows]
        frames, mean, deviation = np.array(columns, float).T
        axes.plot(frames, mean, marker=".", label=label)
        axes.fill_between(frames, mean - deviation, mean + deviation, alpha=0.2)
        if (expert := experts.get(name)) is not None:
            axes.axhline(expert, color="grey", linestyle="--", label="expert")
        lowest = np.nanmin([0, *mean, expert or 0])
        axes.set(ylabel=MEASURES[name], xlim=(0, None), ylim=(None if lowest < 0 else 0, None))
    if cut := [row["env_frames"] for row in rows if row.get("eval_diverged")]:
        mark_divergence(panels[0], cut, color="red", label="episodes diverged")
    panels[0].set_title(title)
    panels[0].legend()
    panels[-1].set_xlabel("frames")
    panels[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    write_whole(path, as_png(figure, dpi=120))


def plot_scores(path: Path, rewards: list[Any], scores: np.ndarray | None, step_seconds: float) -> None:
    """Plots each episode's learned reward over time, beside its imitation score. Either may be None."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    over_time, bars = figure.subplots(1, 2, width_ratios=(2, 1))
    colours = [f"C{number % 10}" for number in range(len(rewards))]
    for reward, colour in zip(rewards, colours, strict=True):
        if reward is not None:
            over_time.plot(np.arange(1, len(reward) + 1) * (step_seconds or 1), reward, colour, linewidth=0.8)
    over_time.set(xlabel="seconds" if step_seconds else "steps", ylabel="learned reward", xlim=(0, None))
    if scores is not None:
        bars.bar(np.arange(len(scores)), scores, color=colours)
    bars.axhline(1, color="grey", linestyle="--")
    bars.set(xlabel="episode", ylabel=MEASURES["imitation_score"])
    bars.locator_params(axis="x", integer=True)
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
