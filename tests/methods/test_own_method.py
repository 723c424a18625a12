"""A method in a file of the user's own, through every command."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from probe import FRAMES, LEARNING, median_score, probe_config, probe_expert, probe_learner
from records import tables_of

import cail_jax
from cail_jax.cli import main
from cail_jax.methods import METHODS, Method, Needs, RewardModel
from cail_jax.sweep.script import Arm, Experiment

EXAMPLE = Path(__file__).parents[2] / "examples/own_method.py"
SHORT = {"total_frames": 4000, "batch_size": 32, "bandwidth": 0.25}


def test_the_example_goes_through_a_sweep_a_stop_and_every_command(
    tmp_path, capsys, monkeypatch, sweeps_here
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "mine.py")
    run, experiment = (
        tmp_path / "out/cartpole_swingup/mine/seed-0",
        Experiment("", [Arm("mine.py")], ["cartpole_swingup"], [0], "quick"),
    )
    with toy.stopped_at(2000):
        assert main(toy.words(run, "mine.py", **SHORT)) == 143
    assert main(toy.words(run, "mine.py", **SHORT | {"bandwidth": 1})) == 2
    assert "bandwidth '0.25', not '1.0'" in capsys.readouterr().err
    assert experiment.main(["--out", "out", *toy.flags(toy.read_by("mine.py", toy.CONFIG) | SHORT)]) == 0
    assert "continuing from frame 2,000" in capsys.readouterr().err
    assert (
        json.loads((run / "config.json").read_text())["bandwidth"] == 0.25
        and max(row.get("expert_spread", 0) for row in toy.rows(run)) > 0
    )
    monkeypatch.chdir(run)
    assert main(["eval", ".", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(
        toy.rows(run)[-1]["eval_return"]
    )
    assert main(["export", ".", str(tmp_path / "policy.jax")]) == 0
    seen = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    np.save(tmp_path / "seen.npy", seen)
    code = "import sys, cail_jax, numpy; policy = cail_jax.load_policy('.'); "
    code += "print(policy(numpy.load(sys.argv[1]))[0], 'mujoco' in sys.modules)"
    action, has_mujoco = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "seen.npy"], text=True
    ).split()
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes()))
    assert (float(action), has_mujoco) == (pytest.approx(float(exported.call(seen)[0]), abs=1e-5), "False")

    (tmp_path / "mine.py").write_text("raise SystemError('a report must not run this')")
    assert main(["report", str(tmp_path / "out")]) == 0
    assert tables_of(tmp_path / "out/report")["Returns"][1][1] == "mine.py †"
    assert "bandwidth=0.25" in (tmp_path / "out/report/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("import jax\n", "import jacks\n", 5, "ModuleNotFoundError"),
        ("class Config:", "class Config", 12, "SyntaxError"),
        ("setup.config(Config)", "setup.konfig", 23, "AttributeError"),
        ("images - bank,", "images - bank.T,", 34, "Incompatible shapes"),
        ("bandwidth, axis=1)", "bandwidth, axis=0)", 32, "reward must return one number for each step"),
        ('{"expert_spread": ', '{"spread": ', 28, "update must return a scalar for each of its metric_names"),
        ("return bank, ", "return bank[1:], ", 28, "update must return a state shaped like that of init"),
        ("return jnp.zeros(", "return key[:0], jnp.zeros(", 25, "init must return a pytree of numbers"),
        ("method = ", "mine = ", None, "must set `method`"),
        ("batch_size: int", "batch_size: int = 8", None, "Config.batch_size is already a config field"),
        ("= positive(0.1)", "= None", None, "Config.bandwidth must default to a number"),
        ("setup.imitation(Nearness(setup))", "Nearness(setup)", None, "must return an agent"),
    ],
)
def test_a_fault_in_the_file_is_shown_with_its_line_and_nothing_is_written(
    tmp_path, capsys, monkeypatch, old, new, line, message
):
    monkeypatch.setattr("cail_jax.runs.dataset.drawn_rows", lambda *_: np.zeros((5010, 12, 12, 1), np.uint8))
    assert old in EXAMPLE.read_text()
    (path := tmp_path / "mine.py").write_text(EXAMPLE.read_text().replace(old, new))
    assert main(toy.words(tmp_path / "run", str(path))) == 2
    told = capsys.readouterr().err
    assert (
        message in told
        and (line is None or f"{path}, line {line}: " in told)
        and not (tmp_path / "run").exists()
    )


def test_the_example_learns_the_probe():
    learner = probe_learner(probe_config(str(EXAMPLE), **LEARNING, reward_standardize=True))
    assert median_score(learner, probe_expert(), 32, lambda played: played.returns.mean(), 10) > 10


def test_a_model_sees_actions_and_times_and_each_episode_once_it_has_ended(monkeypatch):
    """Each score names its step's action, time and episode's length, so replay shows where each went."""

    class Naming(RewardModel):
        metric_names = ("error",)

        def score_episode(self, state, agent, episode, length, expert):
            return 100 * length + episode.time + episode.action[:, 0] / 4

        def update(self, state, agent, key, expert, own, clock):
            wrong = jnp.abs((own.score + 0.5) % 100 - 0.5 - own.time - own.action[:, 0] / 4).max()
            return state, {
                "error": wrong
                + (own.score < 99).sum()
                + (expert.action is None)
                + (expert.time.max() >= FRAMES)
            }

        def reward(self, state, agent, steps):
            return steps.score / 1000

    needs = Needs(actions=True, whole_steps=True)
    monkeypatch.setitem(METHODS, "naming", Method("", lambda setup: setup.imitation(Naming()), needs=needs))
    learner = probe_learner(
        probe_config("naming", warmup_frames=0, replay_agent_steps=400, num_devices=2, hidden_dim=4)
    )
    state, expert = learner.start(), learner.devices.replicate(probe_expert("naming"))
    iterate, errors = learner.compile(state, expert), []
    for count in range(1, 71):
        state, totals = iterate(state, expert)
        errors.append(np.asarray(totals)[0, -1])
        if count == FRAMES:
            lengths = np.round(np.reshape(state.replay.reward[..., 0], -1) / 100)
            assert lengths.tolist() == [FRAMES - i * FRAMES // 8 for i in range(8)]
    assert max(errors) < 1e-2 and np.min(state.updates) > 100
    with pytest.raises(cail_jax.UserError, match="at least 352"):
        probe_learner(probe_config("naming", replay_agent_steps=300))


def test_no_methods_name_stands_outside_its_file_and_the_registry():
    """The estimators of an occupancy have names of their own, and a docstring may give an example."""
    package = Path(cail_jax.__file__).parent
    for path in set(package.rglob("*.py")) - {
        package / "methods/registry.py",
        package / "occupancy/estimators.py",
    }:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (node.value for node in set(nodes) - docstrings if isinstance(node, ast.Constant))
        words = {word.strip(".,;") for text in texts for word in str(text).split()}
        assert words & METHODS.keys() <= {path.stem} | (
            {"c_learning"} if path.parent.name == "losses" else set()
        ), path
