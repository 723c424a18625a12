"""`cail-jax bench` refuses a flag that nothing in it reads."""

import pytest

from cail_jax.cli import main


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--only loop --loop-method drqv2 --config.projection_dim=8", "projection_dim is read by cail"),
        ("--only updates --methods cail bc --config.goal_hidden_layers=1", "goal_hidden_layers is read by"),
        ("--only loop --config.eval_episodes=3", "leave out eval_episodes"),
        ("--only loop --methods drqv2", "--methods is read only by the part updates"),
        ("--only loop --envs 4", "--envs is read only by the part environments"),
        ("--only losses --loop-tasks walker_walk", "--loop-tasks is read only by the part loop"),
        ("--only losses --trace", "--trace is read only by the part loop"),
    ],
)
def test_an_unread_flag_is_refused_before_anything_is_written(tmp_path, capsys, words, cause):
    assert main(["bench", f"--out={tmp_path / 'out'}", *words.split()]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()
