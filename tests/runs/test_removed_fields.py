"""A field that an earlier release took is refused with its upgrade step, by every door."""

import pytest

import cail_jax
from cail_jax.cli import main
from cail_jax.sweep.script import Arm, Experiment

TASK, STEP = "cartpole_swingup", "Editions are gone"


def test_commands_and_experiments_give_the_step(tmp_path, capsys):
    out = f"--out={tmp_path}"
    for command in (["train", "--method=cail"], ["expert"]):
        assert main([*command, f"--task={TASK}", out, "--config.edition=5"]) == 2
        assert STEP in capsys.readouterr().err
    assert Experiment("", [Arm("cail", edition=5)], [TASK]).main([out]) == 2
    assert STEP in capsys.readouterr().err


def test_python_gives_the_step(tmp_path):
    with pytest.raises(cail_jax.UserError, match=STEP):
        cail_jax.train({"method": "cail", "task": TASK, "out": tmp_path, "edition": 5})
    with pytest.raises(cail_jax.UserError, match=STEP):
        cail_jax.make_agent("cail", (3, 42, 42, 3), 1, edition=5)
