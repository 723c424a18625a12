"""`train` on frames: the renderer that it chooses, when it stops, and what it learns from."""

import json

import foreign
import numpy as np
import pytest
import toy

from cail_jax.cli import main
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.methods.configs import make_config
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.configure import configure

TRAIN = ["train", "--method", "cail", "--task", "cartpole_swingup"]
GO_ON = "--allow-renderer-gap"


def write(folder, source):
    if source in foreign.WRITERS:
        return foreign.WRITERS[source](folder, foreign.noise(size=42))
    frames, qpos = np.zeros((1, 5, 42, 42, 3), np.uint8), np.zeros((1, 5, 2)) if source == "states" else None
    renderer = "opengl" if source == "states" else source
    demos = Demos("cartpole_swingup", 2, np.array([4]), qpos, frames=frames, renderer=renderer)
    save_demos(demos, folder / "a.npz")


@pytest.mark.parametrize(
    ("source", "flags", "renderer", "said"),
    [
        ("rot", "", "opengl", "renderer opengl, which drew"),
        ("drqv2", "", "opengl", "taking them as cartpole_swingup, with an image every 2 frames"),
        ("opengl", GO_ON, "opengl", "renderer opengl, which drew"),
        ("raycast", "", "raycast", "shadows on, as in the demonstrations' frames"),
        ("states", "--config.shadows=false", "raycast", ""),
        ("raycast", "--config.image_size=84", "raycast", "or --config.image_size=42"),
        ("rot", "--config.renderer=raycast", None, "set --config.renderer=opengl"),
        ("rot", f"--config.renderer=raycast {GO_ON}", "raycast", "warning: the frames are from 'opengl'"),
        ("raycast", "--config.renderer=opengl", None, "set --config.renderer=raycast"),
        ("raycast", "--config.shadows=false", None, "shadows"),
        ("webcam", "", None, "'webcam', which the agent cannot see through"),
        ("mp4", "", None, "convert SRC DST.npz --task TASK --renderer opengl"),
        ("png", "--config.renderer=opengl", None, "do not say what drew them"),
        ("gif", GO_ON, "raycast", "by looks alone"),
    ],
)
def test_a_run_takes_the_renderer_of_its_frames_or_stops(
    tmp_path, capsys, monkeypatch, source, flags, renderer, said
):
    started = []

    def train(config, *_, **__):
        started.append(config.renderer)
        raise KeyboardInterrupt

    monkeypatch.setattr("cail_jax.runs.train.train", train)
    write(tmp_path, source)
    status = main([*TRAIN, "--demos", str(tmp_path), "--out", str(tmp_path / "run"), *flags.split()])
    error = capsys.readouterr().err.replace("cail-jax: interrupted\n", "")
    assert (status, started) == ((130, [renderer]) if renderer else (2, []))
    assert said in error if said else not error
    assert (GO_ON in error) == (renderer is None)


@pytest.mark.parametrize(("source", "is_lit"), [("raycast", True), ("states", False)])
def test_a_preset_without_shadows_takes_those_of_its_frames(tmp_path, source, is_lit):
    write(tmp_path, source)
    asked = {"method": "grounded", "task": "cartpole_swingup", "demos": str(tmp_path)}
    config = configure(asked, tmp_path / "run")
    assert config.shadows is config.reflections is is_lit


def test_frames_of_another_size_are_averaged_to_the_agents(tmp_path):
    episodes = foreign.noise(size=84)
    foreign.write_drqv2(tmp_path, episodes)
    seen = drawn_rows(load_demos(str(tmp_path)), make_environment(make_config({"image_size": 42})))
    blocks = np.concatenate([images for images, *_ in episodes]).reshape(8, 42, 2, 42, 2, 3)
    np.testing.assert_allclose(seen, blocks.mean(axis=(2, 4)), atol=1)


def test_training_on_a_file_of_rot(tmp_path):
    episodes = foreign.noise([499], size=20)
    foreign.write_rot(tmp_path, episodes)
    words = toy.words(tmp_path / "run", "bc", renderer="raycast", total_frames=1000)
    assert main([*words, "--demos", str(tmp_path), GO_ON]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["updates"] > 0 and summary["expert_return"] == pytest.approx(episodes[0][2].sum())
