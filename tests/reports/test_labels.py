"""The labels of the runs of a method's file from the releases that stored every field."""

import json

import pytest
from records import write_run

from cail_jax.methods.configs import DEFAULTS
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs


@pytest.mark.parametrize(
    ("preset", "channels", "logged", "changes"),
    [
        ("quick", (16, 32, 32), "q", {}),
        ("paper", (32, 64, 128), "q", {}),
        ("quick", (8, 8), "q", {"patch_channels": (8, 8)}),
        ("paper", (32, 64, 128), "unsup_loss", {"projection_input": "trunk"}),
    ],
)
def test_an_old_run_of_a_file_is_labelled_only_by_what_sets_it_apart(
    tmp_path, preset, channels, logged, changes
):
    write_run(run := tmp_path / "run", {1000: 1}, preset=preset, backend=DEFAULTS["backend"])
    stored = DEFAULTS | json.loads((run / "config.json").read_text())
    del stored["projection_input"]
    (run / "config.json").write_text(
        json.dumps(stored | {"method": "/gone/m.py", "patch_channels": channels})
    )
    (run / "metrics.jsonl").write_text(json.dumps({"env_frames": 1, "wall_s": 1, logged: 1}) + "\n")
    (group,), _ = pool(find_runs(tmp_path))
    assert dict(group.variant.changes) == changes
