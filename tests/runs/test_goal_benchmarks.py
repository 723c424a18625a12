"""Goals through Gymnasium and OGBench, and offline runs from plain arrays."""

import json
from pathlib import Path

import gymnasium
import gyms
import jax
import numpy as np
import pytest
import toy

from cail_jax import load_actor, make_agent
from cail_jax.cli import main
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.runs.dataset import subsample_episodes
from cail_jax.runs.playback import play
from experiments import no_policy, ogbench_mazes, pointmaze_data

TOY = {"total_frames": 640, "warmup_frames": 40, "num_envs": 2, "num_devices": 1, "hidden_dim": 8}
FLAGS = toy.flags(TOY | {"batch_size": 8, "goal_hidden_layers": 1, "eval_episodes": 5})


def train(method, out, *flags):
    return main(["train", "--method", method, "--out", str(out), *FLAGS, *map(str, flags)])


def test_a_goal_dict_is_split_judged_by_the_environment_and_played_in_its_own_loop(tmp_path):
    assert train("td_infonce", tmp_path, "--task", "gym:gyms:GoalDict-v0", "--config.eval_episodes=40") == 0
    summary, played = json.loads((tmp_path / "summary.json").read_text()), play(tmp_path)
    assert summary["success_rate"] == np.mean(played.outcome.distance < 0.2)
    assert 0 < summary["random_success_rate"] < 0.5
    achieved, doubled, desired = played.states["state"][0, 0]
    seen = {"desired_goal": [desired], "observation": [doubled], "achieved_goal": [achieved]}
    action = load_actor(tmp_path, gyms.Slide.action_space)(seen)
    other = load_actor(tmp_path, gyms.Slide.action_space)(seen | {"desired_goal": [9]}, [desired])
    assert (
        other == action
        and doubled == 2 * achieved
        and action - 3 == pytest.approx(played.action[0, 0], abs=1e-5)
    )


def test_images_and_their_goals_train_offline_with_a_task_or_without(tmp_path, capsys):
    rng = np.random.default_rng(0)
    images, actions = (
        np.array([gyms.picture(x) for x in rng.uniform(-1, 1, 40)]),
        rng.integers(-8, 8, (40, 1)) / 8,
    )
    for name, controls in [("a.npz", actions), ("b.npz", 3 + actions)]:
        np.savez(tmp_path / name, observations=images, actions=controls, terminals=np.arange(40) % 10 == 9)
    flags = [*toy.flags(toy.CAMERA | toy.read_by("gcbc", toy.NETWORKS)), "--demos"]
    assert train("gcbc", tmp_path / "with", *flags, tmp_path / "b.npz", "--task", "gym:gyms:Pixels-v0") == 0
    assert "at random" in capsys.readouterr().out
    assert train("gcbc", tmp_path / "without", *flags, tmp_path / "a.npz") == 0
    assert "not evaluated" in capsys.readouterr().out
    jax.tree.map(np.testing.assert_array_equal, toy.agent(tmp_path / "with"), toy.agent(tmp_path / "without"))
    assert json.loads((tmp_path / "without/summary.json").read_text())["eval_return"] is None
    assert main(["eval", str(tmp_path / "without")]) == 2 and main(["report", str(tmp_path)]) == 0
    assert main(["export", str(tmp_path / "without"), str(tmp_path / "p.jax")]) == 0
    assert "takes uint8[2, 12, 12, 3] and uint8[12, 12, 3]" in capsys.readouterr().out


def test_ogbenchs_five_tasks_come_in_turn_and_its_originals_are_preferred(tmp_path):
    environment = open_environment("gym:ogbench:pointmaze-medium-v0", None, "raycast", goals=True)
    instance, tasks = environment.instance(), gymnasium.make("pointmaze-medium-v0").unwrapped.task_infos
    for episode, task in enumerate([*tasks, tasks[0]]):
        instance.reset(episode, episode)
        found = environment.state(instance), environment.goal(instance)
        np.testing.assert_allclose(found, [task["init_xy"], task["goal_xy"]], atol=1)
    (tmp_path / "pointmaze-medium-stitch-v0.npz").touch()
    assert pointmaze_data.dataset("medium", "stitch", tmp_path / "new", tmp_path).parent == tmp_path


def test_regenerated_stitching_data_spans_four_cells_and_trains_on_ogbenchs_environment(
    tmp_path, monkeypatch, sweeps_here
):
    monkeypatch.setitem(pointmaze_data.EPISODES_AND_ROWS, "stitch", (6, 201))
    path = pointmaze_data.dataset("medium", "stitch", tmp_path, tmp_path)
    demos, world = load_demos(str(path)), gymnasium.make("pointmaze-medium-v0").unwrapped
    assert "regenerated" in path.name and demos.length.tolist() == [200] * 6
    for start, end in demos.state[:, [0, -1]]:
        assert world.get_oracle_subgoal(start, end)[1][world.xy_to_ij(start)] == 4
    assert np.median(np.abs(np.diff(demos.state, axis=1) - 0.2 * demos.action)) < 1e-5
    flags = ["--only", "td_infonce", "--seeds", "0", *FLAGS, "--config.eval_episodes=1"]
    assert ogbench_mazes.main(["stitch", "--out", str(tmp_path), *flags]) == 0
    assert "regenerated" in (tmp_path / "stitch/report/report.md").read_text()
    summary = json.loads(next(tmp_path.glob("stitch/*/td_infonce/seed-0/summary.json")).read_text())
    assert summary["updates"] > 0 and summary["success_rate"] == summary["random_success_rate"] == 0


def test_ogbenchs_protocol_clones_raw_states():
    arm = ogbench_mazes.PROTOCOL[1]
    agent = make_agent(arm.method, (2,), 2, task="point_maze", hidden_dim=4, **arm.settings)
    rows = np.random.default_rng(0).normal(9, 1, (4, 2))
    batch = dict.fromkeys(["observation", "next_observation", "action", "future_goal"], rows)
    key = jax.random.PRNGKey(0)
    state, _ = jax.jit(agent.update)(agent.init(key), key, batch | {"discount": np.ones(4)})
    assert not any(each["params"]["mean"].any() for each in state.weights.policy["encoders"])


def test_a_longer_step_joins_stored_ones_from_every_offset_under_their_mean_action():
    images, length, action = subsample_episodes(np.arange(9), np.array([5, 2]), np.arange(7.0)[:, None], 2)
    assert (images.tolist(), length.tolist()) == ([0, 2, 4, 1, 3, 5, 6, 8], [2, 2, 1])
    assert action.ravel().tolist() == [0.5, 2.5, 1.5, 3.5, 5.5]


def test_the_straight_line_fails_between_the_arms_of_the_maze():
    at_random, straight = no_policy.success_rates(
        str(Path(no_policy.__file__).parent / "mazes/stitching.py"), 20
    )
    assert at_random == straight == 0 and no_policy.success_rates("gym:gyms:GoalDict-v0", 20)[1] == 1
