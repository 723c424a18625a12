"""Run folders written by hand."""

import json

from cail_jax.methods.configs import run_config
from cail_jax.runs.folder import config_text


def write_run(
    folder, returns, method="cail", task="cartpole_swingup", preset="paper", summary=(), **settings
):
    """`returns` maps frames to an evaluation's. A run is finished if they reach its `total_frames`."""
    config = run_config("cail" if method == "mine" else method, task, preset, {"backend": "mjx"}, settings)
    config.method = method
    rows = [{"env_frames": at, "wall_s": at / 1000, "eval_return": value} for at, value in returns.items()]
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(config_text(config))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if rows[-1]["env_frames"] >= config.total_frames:
        facts = {"expert_return": 800, "frames_per_s": 1000, "peak_memory_mb": 500, "device": "H"}
        (folder / "summary.json").write_text(json.dumps(rows[-1] | facts | dict(summary)))


def tables_of(report):
    """The Markdown report's tables by title, each as rows of cells."""
    sections = (report / "report.md").read_text(encoding="utf-8").split("\n## ")[1:]
    return {
        title: [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
        for title, *lines in map(str.splitlines, sections)
    }
