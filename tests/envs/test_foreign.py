"""Tasks of dm_control and Gymnasium, against those libraries' own loops."""

import json
import sys

import gymnasium
import gyms
import jax
import numpy as np
import pytest
import toy
from conftest import needs_opengl
from dm_control import suite

from benchmarks import tasks
from cail_jax import UserError, load_actor
from cail_jax.cli import main
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.foreign.fed import ForeignEnv
from cail_jax.render.camera import Camera
from cail_jax.runs.playback import play

KEY = jax.random.PRNGKey(0)
SHORT = {"total_frames": 240, "warmup_frames": 40, "log_every_frames": 40, "eval_every_frames": 120}
SHORT |= {"action_repeat": 2, "num_envs": 2, "num_devices": 1, "eval_episodes": 3, "batch_size": 4}
STATES = toy.flags(SHORT | {"observation": "state", "hidden_dim": 4, "trunk_dim": 4})
PIXELS = toy.flags(toy.CAMERA | toy.NETWORKS | SHORT)


def train(method, task, out, *flags):
    return main(["train", "--method", method, "--task", task, "--out", str(out), *map(str, flags)])


def first_seed(monkeypatch, kind):
    """Returns a list that fills with the seeds of an instance's resets."""
    seeds, reset = [], kind.reset
    monkeypatch.setattr(
        kind, "reset", lambda own, seed, episode: seeds.append(seed) or reset(own, seed, episode)
    )
    return seeds


def target_in(images):
    return np.array([np.argwhere(np.int32(image) @ [1, -1, 0] > 80).mean(axis=0) for image in images])


def test_a_termination_is_told_from_the_time_limit():
    env = ForeignEnv(open_environment("gym:gyms:Slide-v0", None, "raycast"), 2, 1)
    physics, step, action = env.physics(KEY, [0, 0]), jax.jit(env.step), np.float32([[0], [0.5]])
    state, ends = env.begin(physics.first), []
    x = state.observation[:, 0, 0]
    for _ in range(gyms.LIMIT // 2):
        state, transition = step(state, physics.step(action))
        ends.append([transition.ended, transition.terminated])
        if len(ends) == 1:
            np.testing.assert_allclose(transition.reward, 2 + 2 * x + np.array([0, 0.45]), atol=1e-6)
            np.testing.assert_allclose(
                transition.next_observation[:, 0, 0], x + np.array([0, 0.3]), atol=1e-6
            )
    ended, terminated = np.transpose(ends, (1, 2, 0))
    assert ended[0].tolist() == [False] * 5 + [True] and not terminated[0].any()
    assert np.argmax(terminated[1]) == (1 - x[1]) // 0.3 and (ended[1] == terminated[1]).all()


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    out = tmp_path_factory.mktemp("slide")
    assert main(["expert", "--task", "gym:gyms:Slide-v0", "--out", str(out), *STATES]) == 0
    return out / "demos.npz"


def test_an_environment_without_a_model_is_recorded_imitated_resumed_and_played_in_its_own_loop(
    slide, tmp_path, monkeypatch, capsys
):
    demos = load_demos(str(slide))
    assert (demos.task, demos.renderer, demos.frames.shape[2:]) == ("gym:Slide-v0", "own", (84, 84, 3))
    np.testing.assert_array_equal(demos.terminated, np.abs(demos.state[range(3), demos.length, 0]) > 1)
    whole, broken, flags = tmp_path / "whole", tmp_path / "broken", ["--demos", slide, *PIXELS]
    assert train("cail", "gym:gyms:Slide-v0", whole, *flags) == 0
    with toy.stopped_at(120):
        assert train("cail", "gym:gyms:Slide-v0", broken, *flags) == 143
    assert train("cail", "gym:gyms:Slide-v0", broken, *flags) == 0
    assert "start new ones" not in capsys.readouterr().err and toy.rows(broken) == toy.rows(whole)
    jax.tree.map(np.testing.assert_array_equal, toy.agent(broken), toy.agent(whole))
    assert main(["export", str(whole), str(tmp_path / "policy.jax")]) == 0
    assert main(["eval", str(whole), "--json"]) == 0
    returns = json.loads(capsys.readouterr().out.splitlines()[-1])["returns"]

    seeds = first_seed(monkeypatch, type(open_environment("gym:gyms:Slide-v0", None, "raycast").instance()))
    played, env = play(whole), gymnasium.make("Slide-v0", render_mode="rgb_array")
    actor = load_actor(whole, env.action_space)
    for seed, wanted, actions in zip(seeds[-3:], returns, played.action, strict=True):
        env.reset(seed=seed)
        actor.reset()
        steps = [(None, 0, False, False, None)]
        while not any(steps[-1][2:4]):
            action = actor(env.render)
            np.testing.assert_allclose(action - 3, actions[(len(steps) - 1) // 2], atol=1e-5)
            steps.append(env.step(action))
        assert sum(step[1] for step in steps) == pytest.approx(wanted, abs=1e-3)
    with pytest.raises(UserError, match="takes a uint8 image of any size at each step, not 1 numbers"):
        load_actor(whole, env.action_space)(np.zeros(1))
    with pytest.raises(UserError, match="gives 1 actions, but the space has 2"):
        load_actor(whole, gymnasium.spaces.Box(-1, 1, (2,)))


def test_an_environment_that_cannot_be_replayed_resumes_with_new_episodes_and_says_so(tmp_path, capsys):
    with toy.stopped_at(120):
        assert train(toy.TRIVIAL, "gym:gyms:Unrepeatable-v0", tmp_path, *STATES) == 143
    assert train(toy.TRIVIAL, "gym:gyms:Unrepeatable-v0", tmp_path, *STATES) == 0
    assert "2 of its 2 copies start new ones" in capsys.readouterr().err


def test_a_run_from_states_ends_without_a_video_if_its_colours_change(tmp_path, capsys, pictures):
    assert (
        train(toy.TRIVIAL, "gym:gyms:Chameleon-v0", tmp_path, *STATES) == 0
        and (tmp_path / "summary.json").exists()
    )
    assert "no video: the ray caster cannot draw a geom_rgba that changes" in capsys.readouterr().err


def test_a_suite_task_returns_the_same_in_dm_controls_own_loop(tmp_path, monkeypatch):
    assert train(toy.TRIVIAL, "dmc:reacher_easy", tmp_path, *STATES, "--config.eval_episodes=1") == 0
    seeds = first_seed(monkeypatch, type(open_environment("dmc:reacher_easy", None, "raycast").instance()))
    played, env = play(tmp_path), suite.load("reacher", "easy", {"random": seeds[-1]})
    actor, step, total = load_actor(tmp_path, env.action_spec()), env.reset(), 0
    for frame in range(1000):
        step = env.step(actor(dict(reversed(step.observation.items()))))
        total += step.reward
        if frame == 99:
            np.testing.assert_allclose(env.physics.data.qpos, played.first_qpos[50], atol=1e-3)
    assert step.last() and total == pytest.approx(played.returns[0], abs=2)


@needs_opengl
def test_a_target_that_each_reset_moves_is_drawn_where_it_is_for_the_agent_and_in_demonstrations(tmp_path):
    environment = open_environment("dmc:reacher_easy", Camera(64), "raycast")
    instances, theirs = [environment.instance() for _ in range(3)], []
    for seed, instance in enumerate(instances):
        instance.reset(seed, 0)
        env = suite.load("reacher", "easy", {"random": seed})
        env.reset()
        theirs.append(env.physics.render(64, 64, 0))
        env.physics.free()
    seen = environment.images(instances)
    np.testing.assert_allclose(target_in(seen), target_in(theirs), atol=1)
    assert np.ptp(target_in(seen), axis=0).max() > 10
    stored = jax.tree.map(lambda *rows: np.array([rows]), *map(environment.stored, instances))
    np.savez(tmp_path / "a.npz", version=2, task="dmc:reacher_easy", action_repeat=2, length=[2], **stored)
    np.testing.assert_array_equal(drawn_rows(load_demos(str(tmp_path / "a.npz")), environment), seen)


def test_the_table_of_tasks_covers_both_libraries_and_gives_a_refusals_reason(capsys):
    every = tasks.every_task()
    assert len(every) == len(suite.ALL_TASKS) + 11 and {"dmc:ball_in_cup_catch", "gym:Ant-v5"} < set(every)
    tasks.main(["gym:Hopper-v5", "dmc:quadruped_escape"])
    hopper, escape = capsys.readouterr().out.splitlines()[2:]
    assert hopper == "| `gym:Hopper-v5` | trains |  |"
    assert "refused" in escape and "height field" in escape and escape.endswith("| trains |")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("drqv2 dmc:reacher_eazy", "Did you mean reacher_easy?"),
        ("drqv2 gym:Nothing-v0", "as in gym:PACKAGE:ID"),
        ("drqv2 gym:gyms:Buttons-v0", "actions must be continuous"),
        ("drqv2 gym:gyms:Pixels-v0 --config.observation=state", "nothing but images"),
        ("drqv2 gym:gyms:Slide-v0 --config.backend=mjx", "takes no other physics"),
        ("drqv2 gym:gyms:Slide-v0 --config.proprioception=true", "draws its own one image"),
        ("drqv2 gym:gyms:Slide-v0 --num-demos 3", "not by drqv2; leave it out"),
        ("td_infonce point_maze --num-demos 3", "takes no demonstrations"),
        ("cail gym:gyms:Slide-v0", "comes with no demonstrations"),
        ("td_infonce gym:gyms:Slide-v0", "has none"),
        ("td_infonce gym:gyms:Pixels-v0", "gives its goals as images"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, capsys, words, message):
    method, task, *flags = words.split()
    assert train(method, task, tmp_path / "run", *flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_fault_in_the_environment_and_a_missing_extra_are_named(tmp_path, capsys, monkeypatch):
    assert train(toy.TRIVIAL, "gym:gyms:Broken-v0", tmp_path / "a", *STATES) == 2
    assert "fails in its own code (RuntimeError: no power)" in capsys.readouterr().err
    for module, flags, extra in [("wandb", ["--wandb", "p"], "wandb"), ("gymnasium", [], "gym")]:
        monkeypatch.setitem(sys.modules, module, None)
        assert train("drqv2", "gym:gyms:Slide-v0", tmp_path / "b", *STATES, *flags) == 2
        assert f'pip install "cail-jax[{extra}]"' in capsys.readouterr().err and not (tmp_path / "b").exists()


def test_weights_and_biases_gets_every_row_under_one_id(tmp_path, monkeypatch):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    logged, log, run = [], wandb.Run.log, tmp_path / "run"
    monkeypatch.setattr(wandb.Run, "log", lambda own, row: logged.append((own.id, row)) or log(own, row))
    codes, finish = [], wandb.Run.finish
    monkeypatch.setattr(wandb.Run, "finish", lambda own, exit_code: codes.append(exit_code) or finish(own))
    with toy.stopped_at(120):
        assert train(toy.TRIVIAL, "gym:gyms:Slide-v0", run, *STATES, "--wandb", "mine") == 143
    assert train(toy.TRIVIAL, "gym:gyms:Slide-v0", run, *STATES, "--wandb", "mine") == 0
    wandb.teardown()
    assert codes == [1, 0]
    ids, rows = zip(*logged, strict=True)
    assert len(set(ids)) == 1 and [row | {"wall_s": 0} for row in rows] == toy.rows(run)
    stored = b"".join(path.read_bytes() for path in run.glob("wandb/offline-run-*/*.wandb"))
    assert all(word in stored for word in (b"mine", b"eval_return", b"frames_per_s", b"frame_stack"))
