"""A CPU starts no run in bfloat16, but serves one that an accelerator has started."""

from unittest import mock

import jax
import pytest
import toy

from cail_jax.cli import main
from cail_jax.methods.configs import run_config
from cail_jax.runs.precision import check_precision

HALF = "--config.compute_dtype=bfloat16"


@pytest.mark.parametrize(
    "words", [["train", "--method", "drqv2"], ["train", "--method", "drqv2", "--seeds", "0", "1"], ["expert"]]
)
def test_a_new_run_is_refused_and_leaves_no_folder(tmp_path, capsys, words):
    assert main([*words, "--task", "cartpole_swingup", "--out", str(tmp_path / "run"), HALF]) == 2
    assert "bfloat16 is for a GPU or a TPU" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_an_accelerator_is_not_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    check_precision(run_config("cail", "cartpole_swingup", "quick", {"compute_dtype": "bfloat16"}), tmp_path)


def test_a_started_run_is_continued_evaluated_and_exported(tmp_path):
    words = [*toy.words(run := tmp_path / "run", "drqv2", total_frames=2000), HALF]
    with mock.patch("cail_jax.runs.train.check_precision"), toy.stopped_at(1500):
        assert main(words) == 143
    assert main(words) == 0
    assert main(["eval", str(run)]) == 0
    assert main(["export", str(run), str(tmp_path / "policy.jax")]) == 0
