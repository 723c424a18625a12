"""Each script of the paper's experiments, from its command line to its report, at toy size."""

import csv
import dataclasses
import json
import statistics
import sys

import imageio.v3 as iio
import jax
import numpy as np
import pytest
import toy
from probe import probe_agent
from records import tables_of

from cail_jax.reports import paper
from cail_jax.runs.checkpoint import Checkpoints
from cail_jax.runs.folder import config_text
from cail_jax.sweep import script as sweep
from experiments import (
    ablation,
    compare,
    figure4,
    figure5,
    figure6,
    grounded,
    pixels_alone,
    table1,
    table2,
    table3,
)


def check_script(out, script, arm, seeds, flags=()):
    """Runs one arm of it, and compares its report with what the runs recorded."""
    words = ["--out", str(out), "--preset", "quick", "--tasks", "cartpole_swingup", "--only", arm]
    method, *changes = arm.split("+")
    varied = {name for each in script.EXPERIMENT.arms for name in each.settings}
    settings = {name: value for name, value in toy.read_by(method, toy.CONFIG).items() if name not in varied}
    settings = toy.flags(settings | {"eval_every_frames": 20_000})
    assert script.EXPERIMENT.main([*words, *settings, *flags, "--seeds", *map(str, seeds)]) == 0
    records = list(csv.DictReader((out / "report/returns.csv").read_text().splitlines()))
    tables = tables_of(out / "report")
    runs = [out / "cartpole_swingup" / arm / f"seed-{seed}" for seed in seeds]
    config = json.loads((runs[-1] / "config.json").read_text())
    assert all(str(config[name]) == value for name, value in (change.split("=") for change in changes))
    summaries = [json.loads((run / "summary.json").read_text()) for run in runs]
    assert all(summary["updates"] > 0 and 100 < summary["peak_memory_mb"] < 20_000 for summary in summaries)
    returns = [summary["eval_return"] for summary in summaries]
    (record,) = (row for row in records if row["frames"] == "final")
    assert (int(record["seeds"]), record["comparable"]) == (len(seeds), "false")
    assert float(record["mean"]) == pytest.approx(statistics.mean(returns))
    if len(seeds) > 1:
        assert float(record["std"]) == pytest.approx(statistics.stdev(returns))
    _, (label, *_, share) = tables["Share of the expert's return"]
    assert label == f"{method} †"
    assert share.startswith(f"{statistics.mean(returns) / summaries[0]['expert_return']:.2f} ")
    assert "Without Grad-CAM" not in tables and iio.imread(out / "report/gradcam.png").ndim == 3


def test_a_script_trains_and_reports_what_its_runs_recorded(tmp_path, monkeypatch):
    """One seed runs through submitit, and the other in a process of the script's own."""

    def plan(*args, usual=sweep.plan):
        jobs = usual(*args)
        assert all(job.command[:3] == [sys.executable, "-m", "cail_jax"] for job in jobs)
        return [dataclasses.replace(job, command=toy.PYTHON + job.command[3:]) for job in jobs]

    monkeypatch.setattr(sweep, "plan", plan)
    short = ["--config.total_frames=2000"]
    check_script(tmp_path / "toy runs", table1, "cail", [0], [*short, "--submit", "local"])
    check_script(tmp_path / "toy runs", table1, "cail", [0, 1], short)


@pytest.mark.parametrize(
    ("script", "arm"),
    [
        (table1, "gail"),
        (table2, "gail_se+disc_augmentation=shift"),
        (table3, "cail+disc_augmentation=cutout"),
        (figure4, "patchail+patch_regularizer=bonus"),
        (figure5, "pcil"),
        (figure6, "cail+alpha_start=0.9+alpha_end=0.9"),
    ],
    ids=["table1", "table2", "table3", "figure4", "figure5", "figure6"],
)
def test_a_script_plans_its_arms_command_and_reports_its_run(tmp_path, monkeypatch, sweeps_here, script, arm):
    """The command gets as far as its config. The run is then written by hand, with random weights."""

    def train(config, out):
        like, rng = jax.eval_shape(probe_agent(config).init, jax.random.key(0)), np.random.default_rng(0)
        checkpoints = Checkpoints(out / "checkpoints")
        checkpoints.save(20_000, agent=jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), like))
        checkpoints.close()
        row = {"env_frames": 20_000, "updates": 95, "wall_s": 20, "eval_return": 200}
        facts = {"expert_return": 800, "frames_per_s": 1000, "peak_memory_mb": 500, "device": "H"}
        (out / "config.json").write_text(config_text(config))
        (out / "metrics.jsonl").write_text(json.dumps(row) + "\n")
        (out / "summary.json").write_text(json.dumps(row | facts))

    monkeypatch.setattr("cail_jax.runs.train.train", train)
    check_script(tmp_path / "toy runs", script, arm, [0])


@pytest.mark.parametrize(("script", "number"), [(table1, 1), (table2, 2), (table3, 3)])
def test_a_tables_script_has_a_run_for_each_of_the_papers_cells_and_no_other(script, number):
    experiment = script.EXPERIMENT
    assert {
        (task, arm.method, arm.settings.get("disc_augmentation", paper.usual_augmentation(arm.method)))
        for task in experiment.tasks
        for arm in experiment.arms
    } == {row[1:4] for row in paper.printed() if row.table == number and row.method != "expert"}


@pytest.mark.parametrize(
    ("script", "runs"),
    [
        (table1, 270),
        (table2, 90),
        (table3, 45),
        (figure4, 180),
        (figure5, 18),
        (figure6, 200),
        (compare, 30),
        (grounded, 27),
        (ablation, 45),
        (pixels_alone, 18),
    ],
)
def test_a_dry_run_lists_every_run_and_writes_nothing(tmp_path, capsys, script, runs):
    assert script.EXPERIMENT.main(["--out", str(tmp_path / "out"), "--dry-run"]) == 0
    *listed, total = capsys.readouterr().out.splitlines()
    assert len(set(listed)) == runs and total == f"{runs} runs: 0 finished, {runs} to do"
    assert not list(tmp_path.iterdir())
