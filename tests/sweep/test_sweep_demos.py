"""An experiment takes the demonstrations that `train` takes, and its runs are compared a cell at a time."""

import json

import foreign
import numpy as np
import pytest

from cail_jax.reports import runs
from cail_jax.runs.folder import config_text
from cail_jax.sweep.plan import plan
from cail_jax.sweep.script import Arm, Experiment

h5py = pytest.importorskip("h5py")

SWEEP = Experiment("A test.", [Arm("cail")], ["cartpole_swingup"], [0], "quick")


def dry_run(tmp_path, source, *flags):
    return SWEEP.main(["--out", str(tmp_path / "out"), "--dry-run", "--demos", str(source), *flags])


def test_the_chosen_camera_is_read(tmp_path):
    with h5py.File(source := tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/actions"] = np.zeros((3, 1))
        for name in ("front", "wrist"):
            file[f"data/demo_0/obs/{name}_image"] = np.zeros((3, 8, 8, 3), np.uint8)
    assert dry_run(tmp_path, source, "--allow-renderer-gap", "--config.demo_camera=front") == 0
    assert dry_run(tmp_path, source, "--allow-renderer-gap") == 2


def test_videos_count_at_the_runs_size(tmp_path, monkeypatch):
    foreign.WRITERS["mp4"](tmp_path, foreign.noise(size=128))
    monkeypatch.setattr("cail_jax.demos.format.MAX_BYTES", 100_000)
    assert dry_run(tmp_path, tmp_path, "--allow-renderer-gap") == 0


def test_the_renderer_follows_the_frames_unless_it_is_set(tmp_path):
    foreign.write_rot(tmp_path, foreign.noise())
    (job,) = plan(SWEEP.arms, SWEEP.tasks, ["0"], "quick", {}, str(tmp_path), tmp_path / "out")
    assert job.config.renderer == "opengl"
    assert (dry_run(tmp_path, tmp_path), dry_run(tmp_path, tmp_path, "--config.renderer=raycast")) == (0, 2)


def test_planned_seeds_take_a_backend_without_a_comparison_for_each(tmp_path, monkeypatch):
    (job,) = plan(SWEEP.arms, SWEEP.tasks, ["0"], "quick", {}, "", tmp_path)
    cells = [("a", "mjx", 8), ("b", "dm_control", 16), ("c", "auto", 16)]
    for seed in range(6):
        for name, backend, batch_size in cells:
            own = {"seed": seed, "backend": "auto" if seed % 2 else backend, "batch_size": batch_size}
            own |= {"eval_episodes": 77} if name == "c" else {}
            path = tmp_path / name / f"{seed}{'.plan.json' if own['backend'] == 'auto' else '/config.json'}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(json.loads(config_text(job.config)) | own))
    compared, differences = [], runs.differences
    monkeypatch.setattr(runs, "differences", lambda *x: compared.append(x) or differences(*x))
    assert [run.config.backend for run in runs.find_runs(tmp_path)] == ["mjx"] * 6 + ["dm_control"] * 12
    assert len(compared) == 2
