"""The command as a user runs it, on cartpole."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import toy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cail_jax.cli import main
from cail_jax.demos.format import load_demos, save_demos
from cail_jax.envs.tasks import BUILT_IN_TASKS, TASKS

TASK = "cartpole_swingup"
TRAIN = ["train", "--method", "cail", "--task", TASK]
SETTINGS = {
    **{name: value for name, value in toy.CONFIG.items() if name != "warmup_frames"},
    **{"total_frames": 2560, "eval_every_frames": 1280, "eval_episodes": 2, "action_repeat": 8},
    **{"num_devices": 2, "num_envs": 16, "batch_size": 8, "trunk_dim": 50},
}
SHORT = [*toy.flags(SETTINGS), "--config.warmup_frames", "640"]


def last_json(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def final_agent(run):
    return ocp.StandardCheckpointer().restore(run / "checkpoints/2560/agent")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    environment = {name: value for name, value in os.environ.items() if name != "MUJOCO_GL"}
    (folder / "torch.py").write_text("raise SystemExit('training has imported PyTorch')")
    command = [sys.executable, "-m", "cail_jax", *TRAIN, *SHORT, "--out", "my rün"]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder / "my rün", result


def test_train_fills_the_run_folder(trained):
    run, result = trained
    summary = json.loads((run / "summary.json").read_text())
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    evaluations = [row for row in rows if "eval_return" in row]
    assert [row["env_frames"] for row in evaluations] == [1280, 2560]
    assert evaluations[-1].items() <= summary.items() and summary["updates"] > 0
    assert summary["wall_s"] > summary["compile_s"] > 0 and summary["frames_per_s"] > 0
    assert summary["expert_return"] == load_demos(TASK).returns().mean()
    last = "return {eval_return:.1f}, expert {expert_return:.1f}; imitation score {imitation_score:.2f} ("
    assert result.stdout.splitlines()[-1].startswith(last.format(**summary))
    assert json.loads((run / "config.json").read_text())["warmup_frames"] == 640
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("eval_return")
    assert [(x.step, x.value) for x in events] == [
        (row["env_frames"], np.float32(row["eval_return"])) for row in evaluations
    ]
    assert iio.imread(run / "learning_curve.png").std() > 0
    video = iio.imread(run / "video.mp4").astype(int)
    assert video.shape == (101, 192, 384, 3)
    assert video[-1, 30:70, 192:, 0].max() > 150, "the expert's pole ends upright"


def test_train_prints_nothing_but_its_own_words(trained):
    _, result = trained
    assert len([line for line in result.stdout.splitlines() if "--best" not in line]) == 5
    assert [
        line
        for line in result.stderr.splitlines()
        if line and "frames" not in line and "compiling" not in line
    ] == ["backend dm_control, the default on a CPU"]


def test_imitation_reads_neither_rewards_nor_the_experts_actions(trained, tmp_path, monkeypatch):
    demos, rng = load_demos(TASK), np.random.default_rng(0)
    noise = {name: rng.uniform(-1, 1, getattr(demos, name).shape) for name in ("action", "reward", "qvel")}
    save_demos(dataclasses.replace(demos, **noise), tmp_path / "corrupt.npz")
    monkeypatch.setitem(
        BUILT_IN_TASKS,
        TASK,
        dataclasses.replace(TASKS[TASK], reward=lambda model, data: -1 - data.qvel[0] ** 2),
    )
    assert (
        main([*TRAIN, *SHORT, "--demos", str(tmp_path / "corrupt.npz"), "--out", str(tmp_path / "run")]) == 0
    )
    assert json.loads((tmp_path / "run/summary.json").read_text())["eval_return"] < -999
    clean, corrupt = final_agent(trained[0]), final_agent(tmp_path / "run")
    assert clean["ddpg"]["critic_moments"]["count"] > 0
    jax.tree.map(np.testing.assert_array_equal, clean, corrupt)


def test_eval_of_a_moved_run_repeats_its_final_return(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("cail_jax.pictures.video._MOST_SECONDS", 1)
    run = shutil.copytree(trained[0], tmp_path / "moved")
    assert main(["eval", str(run), "--json", "--video", str(tmp_path / "new/a.GIF")]) == 0
    assert last_json(capsys)["return_mean"] == pytest.approx(
        json.loads((run / "summary.json").read_text())["eval_return"]
    )
    assert iio.imread(tmp_path / "new/a.GIF").shape[1:] == (192, 384, 3)


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("config.json", '"trunk_dim": 50', '"trunk_dim": 51', "does not match config.json"),
        ("config.json", '"version": 1', '"version": 2', "upgrade"),
        ("config.json", '"version": 1,', "", "no 'version'"),
        ("config.json", '"version": 1', '"version": 1, "encoder_channel": 3', "Did you mean"),
        ("config.json", "\n}", ', "encoder_channels": [2, 2]}', "one entry a layer"),
        ("config.json", "}", "", "not a JSON object"),
        ("checkpoints/2560/policy", None, None, "damaged"),
        ("checkpoints", None, None, "no checkpoint"),
    ],
)
def test_eval_explains_a_damaged_run(trained, tmp_path, capsys, path, old, new, message):
    run = shutil.copytree(trained[0], tmp_path / "run")
    if old:
        (run / path).write_text((run / path).read_text().replace(old, new))
    else:
        shutil.rmtree(run / path)
    assert main(["eval", str(run)]) == 2
    assert message in capsys.readouterr().err


def test_a_used_folder_is_left_alone(trained, capsys):
    run = trained[0]
    before = (run / "metrics.jsonl").read_bytes()
    for words, status, message in [
        (
            [*TRAIN, "--config.eval_every_frames=64000", "--out", str(run)],
            2,
            "already exists and holds another run (eval_every_frames '1280', not '64000')",
        ),
        ([*TRAIN, "--out", str(run)], 0, "already complete"),
        ([*TRAIN, *SHORT, "--out", str(run / "checkpoints")], 2, "already exists and is not an empty"),
        (["expert", "--task", TASK, "--out", str(run)], 2, "already exists"),
        ([*TRAIN, *SHORT, "--out", str(run)], 0, "already complete"),
    ]:
        assert main(words) == status and message in capsys.readouterr().err
    assert (run / "metrics.jsonl").read_bytes() == before


def test_expert_writes_the_documented_file(tmp_path, capsys):
    flags = toy.flags({"total_frames": 2560, "eval_every_frames": 1280, "warmup_frames": 640})
    flags += toy.flags({"eval_episodes": 2, "num_devices": 1, "num_envs": 16, "batch_size": 8})
    flags += toy.flags(toy.read_by("drqv2", toy.NETWORKS))
    assert main(["expert", "--task", TASK, "--out", str(tmp_path), *flags]) == 0
    with np.load(tmp_path / "demos.npz") as file:
        shapes, returns = {name: file[name].shape for name in file}, file["reward"].sum(axis=1)
        assert (file["version"], file["task"], file["action_repeat"]) == (1, TASK, 2)
    assert shapes == dict.fromkeys(["version", "task", "action_repeat"], ()) | {
        "length": (2,),
        "qpos": (2, 501, 2),
        "qvel": (2, 501, 2),
        "action": (2, 500, 1),
        "reward": (2, 500),
    }
    assert main(["demos", "info", str(tmp_path), "--json"]) == 0
    assert last_json(capsys)["returns"] == pytest.approx(returns, rel=1e-5)


def test_demos_convert_adds_frames_and_loses_nothing(tmp_path, capsys):
    path = str(tmp_path / "pixels.npz")
    assert main(["demos", "convert", TASK, path, "--pixels", "--size", "8"]) == 0
    assert main(["demos", "info", path, "--json"]) == 0
    assert last_json(capsys)["arrays"]["frames"] == [10, 501, 8, 8, 3]
    converted = load_demos(path).stored()
    assert converted.pop("renderer") == "raycast" and converted.pop("frames").std(axis=1).max() > 10
    np.testing.assert_equal(converted, load_demos(TASK).stored())
    assert main(["demos", "convert", TASK, path]) == 2


def test_demos_convert_refuses_or_warns_of_another_tasks_name(tmp_path, capsys):
    rename = ["demos", "convert", "walker_walk", str(tmp_path / "a.npz"), "--task"]
    assert main([*rename, "quadruped_run"]) == 2 and "9 columns" in capsys.readouterr().err
    assert main([*rename, "cheetah_run"]) == 0 and "only the name changes" in capsys.readouterr().err
    assert load_demos(str(tmp_path)).task == "cheetah_run"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--task walker_run --preset paper", (512, 1, 2)),
        ("--task walker_run --preset paper --config.n_step=2", (512, 2, 2)),
        ("--task cheetah_run --preset paper", (256, 3, 2)),
        ("--task walker_run", (64, 3, 2)),
        ("--task cartpole_swingup", (64, 3, 8)),
    ],
)
def test_a_task_changes_its_preset_and_the_user_has_the_last_word(monkeypatch, words, expected):
    seen = []

    def train(config, out):
        seen.append((config.batch_size, config.n_step, config.action_repeat))
        raise KeyboardInterrupt

    monkeypatch.setattr("cail_jax.runs.train.train", train)
    assert main([*TRAIN, "--out", "unused", *words.split()]) == 130 and seen == [expected]


def test_list(capsys):
    assert main(["list"]) == 0
    words = set(capsys.readouterr().out.split())
    assert {
        "cail",
        "cail_uncalibrated",
        "gail_se",
        "drqv2",
        TASK,
        "quick",
        "paper",
        "fast",
        "batch_size",
    } <= words


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method cial", "Did you mean cail?"),
        ("--task pong", TASK),
        ("--preset slow", "quick, paper, fast"),
        ("--seed -1", "seed must be a whole number from 0"),
        ("--demos ~nobody-here/a.npz", "no demonstrations at"),
        ("--demos nowhere", "no demonstrations at 'nowhere'"),
        (f"--method drqv2 --demos {TASK}", "uses no demonstrations"),
        ("--task nowhere/model.xml", "no task file at nowhere/model.xml"),
        ("--task brax:hoper", "Did you mean hopper?"),
        ("--task walker_walk --demos walker_run", "demos convert"),
        ("--config.backend=brax", "not a Brax environment"),
        ("--config.batchsize=8", "Did you mean batch_size?"),
        ("--config.seed=1", "use --seed"),
        ("--config.batch_size=66 --config.num_devices=4", "multiple of 8"),
        ("--config.batch_size=66 --config.num_devices=4 --method drqv2", "multiple of 4"),
        ("--config.num_envs=6 --config.num_devices=4", "num_envs 6 does not divide"),
        ("--config.num_devices=99", "JAX sees"),
        ("--config.total_frames=1.5", "whole number"),
        ("--config.total_frames", "whole number"),
        ("--config.learning_rate=nan", "learning_rate must be"),
        ("--config.discount=1.5", "up to 1,"),
        ("--config.shadows=maybe", "true, false"),
        ("--config.penalty_at=tail", "images, head"),
        ("--config.image_size=4", "too small"),
        ("--method patchail --config.patch_channels=" + "4," * 21, "at least 44"),
        ("--config.encoder_kernels=3", "one entry a layer"),
        ("--config.action_repeat=3", "must divide"),
        ("--config.action_repeat=5", "no multiple"),
        ("--config.replay_agent_steps=10", "at least"),
        ("--config.hidden_dim=1000000", "the networks would take at least"),
        ("--config.batch_size=400000000", "a batch would take at least"),
        ("--config.num_envs=40000000 --config.replay_agent_steps=2e9", "lower num_envs"),
        ("--config.updates_per_agent_step=1e-9", "updates_per_agent_step 1e-09 rounds to no update"),
        ("--method patchail --config.observation=state", "pixels only"),
    ],
)
def test_a_mistake_exits_2_before_anything_compiles_or_is_written(
    tmp_path, capsys, monkeypatch, words, message
):
    monkeypatch.setattr("cail_jax.runs.train.Loop", None)
    monkeypatch.setattr("cail_jax.runs.train.make_dataset", None)
    assert main([*TRAIN, "--out", str(tmp_path / "run"), *words.split()]) == 2
    assert message in capsys.readouterr().err and not list(Path(tmp_path).iterdir())
