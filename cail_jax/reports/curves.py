"""Learning curves."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from ml_collections import ConfigDict


def plot_learning_curve(
    path: Path, rows: list[dict[str, float]], config: ConfigDict, expert_return: float | None
) -> None:
    """Plots the evaluation rows of a run's metrics: the mean return, and its deviation over episodes."""
    columns = ("env_frames", "eval_return", "eval_return_std")
    frames, mean, deviation = np.array(
        [[row[name] for name in columns] for row in rows if "eval_return" in row]
    ).T
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(frames, mean, marker=".", label=config.method)
    axes.fill_between(frames, mean - deviation, mean + deviation, alpha=0.2)
    if expert_return is not None:
        axes.axhline(expert_return, color="grey", linestyle="--", label="expert")
    title = f"{config.task}, {config.preset} preset, seed {config.seed}"
    axes.set(title=title, xlabel="frames", ylabel="return", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
