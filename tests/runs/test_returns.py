"""Returns are those of whole episodes, on their own scale and of either sign, wherever they are shown."""

import json

import gymnasium
import numpy as np
import pytest
import toy
from matplotlib.figure import Figure
from records import tables_of, write_run

from cail_jax.cli import main
from cail_jax.envs.environment import Outcome
from cail_jax.pictures import curves
from cail_jax.reports import plots, tables
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs.evaluate import Episodes
from cail_jax.runs.expert import _merit
from cail_jax.runs.folder import read_rows, read_summary

WHOLE, plot_returns = 1_000_000, toy.PICTURES[curves, "plot_returns"]


class Costly(gymnasium.Env):
    """Each step costs 1. It truncates itself after 5, and of `Costly.fragile` of the seeds diverges at 3."""

    action_space = observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    fragile = 0.5

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.breaks = 0, self.np_random.random() < self.fragile
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        seen = np.float32([np.nan if self.breaks and self.steps > 2 else 0])
        return seen, -1.0, False, self.steps == 5, {}


# The head starts cut the first episodes of two of the four environments.
gymnasium.register("Costly-v0", Costly, max_episode_steps=7)


def words(out):
    sizes = {"observation": "state", "trunk_dim": 4, "hidden_dim": 4, "batch_size": 4, "action_repeat": 1}
    pace = {"total_frames": 80, "warmup_frames": 40, "log_every_frames": 4, "num_envs": 4, "num_devices": 2}
    flags = toy.flags(sizes | pace | {"eval_episodes": 8, "eval_every_frames": 80})
    return ["train", "--method=drqv2", "--task=gym:Costly-v0", f"--out={out}", *flags]


def test_a_run_counts_only_whole_episodes_and_says_how_many_diverged(tmp_path, capsys, monkeypatch):
    with toy.stopped_at(28):
        assert main(words(tmp_path)) == 143
    assert main(words(tmp_path)) == 0
    told, summary, rows = capsys.readouterr(), read_summary(tmp_path), read_rows(tmp_path)
    cut = summary["eval_diverged"]
    assert 0 < cut == 8 - summary["eval_whole"] < 8
    assert (summary["eval_return"], summary["eval_return_std"]) == (-5, 0)
    assert told.out.splitlines()[-1].startswith(
        f"return -5.0, expert unknown; the physics diverged in {cut} of 8"
    )
    assert f"return -5 ({cut} diverged)" in told.err
    known = ["train_return" in row for row in rows[:-1]]
    assert known == sorted(known) and {row["train_return"] for row in rows if "train_return" in row} == {-5}

    monkeypatch.setattr(Costly, "fragile", 1)
    assert main(["eval", str(tmp_path), "--json"]) == 0
    played = json.loads(capsys.readouterr().out)
    assert (played["return_mean"], played["returns"], played["diverged"]) == (None, [None] * 8, 8)


def episodes(returns, diverged):
    outcome = Outcome(None, np.array([1.0, 3.0]), np.zeros(2, bool))
    return Episodes({}, None, np.array(returns)[:, None], None, np.array(diverged), None, outcome)


def test_a_diverged_episode_has_no_distance_and_makes_no_expert_the_best():
    cut, whole = episodes([-2, -20], [True, False]), episodes([-30, -30], [False, False])
    assert cut.goal_scores["goal_distance"] == 3 and _merit(whole) > _merit(cut) > -np.inf


def test_a_report_counts_diverged_episodes_beside_its_figures_and_never_in_them(tmp_path):
    """The last seed is from a release whose mean took them in."""
    seeds = [(-20, {}), (-30, {"eval_diverged": 3, "eval_whole": 7})]
    seeds += [(None, {"eval_diverged": 10, "eval_whole": 0}), (-2, {"eval_diverged": 1})]
    for seed, (value, counts) in enumerate(seeds):
        write_run(run := tmp_path / str(seed), {WHOLE: value}, "drqv2", summary=counts, seed=seed)
        (run / "metrics.jsonl").write_text(json.dumps(read_rows(run)[0] | counts) + "\n")
    assert main(["report", str(tmp_path)]) == 0
    row = tables_of(tmp_path / "report")["Returns"][1]
    assert row[4] == row[6] == "-25.0 ± 7.1 (2 seeds, 2 diverged, 3 diverged episodes)"
    assert read_summary(tmp_path / "3")["eval_return_with_diverged"] == -2
    drawn = plots._draw(figure := Figure(), pool(find_runs(tmp_path))[0], "env_frames", 1)
    assert "episodes diverged" in drawn and figure.axes[0].lines[0].get_ydata().tolist() == [-25]


@pytest.mark.parametrize(
    ("expert", "random", "share"),
    [
        (-200, -1200, "0.75 (1 seed"),
        (0, -900, "0.50 (1 seed"),
        (-200, None, "no return of random play"),
        (-200, -100, "does not beat random play"),
    ],
)
def test_the_share_of_an_expert_below_zero_is_measured_from_random_play(tmp_path, expert, random, share):
    write_run(tmp_path / "run", {WHOLE: -450}, summary={"expert_return": expert, "random_return": random})
    assert share in tables.aggregate(pool(find_runs(tmp_path))[0]).rows[0][-1]


@pytest.mark.parametrize(("returns", "expert"), [([-1200, None, -200], -150), ([5, 9], -3), ([None], None)])
def test_the_curve_shows_every_return_and_the_expert(tmp_path, monkeypatch, returns, expert):
    figures = []
    monkeypatch.setattr(curves, "as_png", lambda figure, **_: figures.append(figure) or b"")
    rows = [
        {"env_frames": at, "eval_return": x, "eval_return_std": x and 1, "eval_diverged": int(x is None)}
        for at, x in enumerate(returns, 1)
    ]
    plot_returns(tmp_path / "curve.png", rows, "cail", "", expert)
    (axes,) = figures[0].axes
    low, high = axes.get_ylim()
    assert all(low <= value <= high for value in (*returns, expert) if value is not None)
    assert ("episodes diverged" in axes.get_legend_handles_labels()[1]) == (None in returns)
