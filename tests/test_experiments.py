"""Each script of the paper's experiments, from its command line to its report, at toy size."""

import csv
import json
import statistics

import imageio.v3 as iio
import pytest
from records import tables_of

from cail_jax.reports import paper
from experiments import compare, figure4, figure5, figure6, table1, table2, table3

TOY = {
    **{"total_frames": 1000, "warmup_frames": 200, "action_repeat": 50, "num_envs": 2, "num_devices": 1},
    **{"image_size": 12, "supersample": 1, "encoder_channels": 2, "encoder_kernels": 4, "encoder_strides": 2},
    **{"hidden_dim": 4, "disc_hidden_dim": 4, "patch_channels": 2, "batch_size": 4, "eval_episodes": 1},
}


@pytest.mark.parametrize(
    ("script", "arm", "seeds", "flags"),
    [
        (table1, "gail", [0, 1], []),
        (table2, "gail_se+disc_augmentation=shift", [0], ["--submit", "local"]),
        (table3, "cail+disc_augmentation=cutout", [0], []),
        (figure4, "patchail+patch_regularizer=bonus", [0], []),
        (figure5, "pcil", [0], []),
        (figure6, "cail+alpha_start=0.9+alpha_end=0.9", [0], []),
    ],
    ids=["table1", "table2", "table3", "figure4", "figure5", "figure6"],
)
def test_a_script_trains_and_reports_what_its_runs_recorded(tmp_path, script, arm, seeds, flags):
    out = tmp_path / "toy runs"
    words = ["--out", str(out), "--preset", "quick", "--tasks", "cartpole_swingup", "--only", arm, *flags]
    settings = [f"--config.{name}={value}" for name, value in TOY.items()]
    assert script.EXPERIMENT.main([*words, *settings, "--seeds", *map(str, seeds)]) == 0
    records = list(csv.DictReader((out / "report/returns.csv").read_text().splitlines()))
    tables = tables_of(out / "report")
    method, *changes = arm.split("+")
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
    [(table1, 270), (table2, 90), (table3, 45), (figure4, 180), (figure5, 18), (figure6, 200), (compare, 24)],
)
def test_a_dry_run_lists_every_run_and_writes_nothing(tmp_path, capsys, script, runs):
    assert script.EXPERIMENT.main(["--out", str(tmp_path / "out"), "--dry-run"]) == 0
    *listed, total = capsys.readouterr().out.splitlines()
    assert len(set(listed)) == runs and total == f"{runs} runs: 0 finished, {runs} to do"
    assert not list(tmp_path.iterdir())
