"""Mocap bodies, clocks, endings and several senses, on both backends."""

import shutil

import jax
import numpy as np
import pytest
import toy
from conftest import needs_opengl

from cail_jax import load_actor, load_policy
from cail_jax.cli import main
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.config import Senses
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.methods.configs import make_config
from cail_jax.render.camera import Camera
from cail_jax.runs.assemble import make_env
from cail_jax.runs.checksums import write_checksums
from cail_jax.runs.evaluate import Evaluator
from cail_jax.runs.playback import play

MODEL = """<mujoco><option timestep="0.05"/>
    <default><geom contype="0" conaffinity="0"/></default>
    <worldbody><camera name="top" pos="0 0 3"/><camera name="side" pos="0 -4 0" euler="90 0 0"/>
    <body name="flag" mocap="true" pos="0 .6 0"><geom size=".2" rgba="0 1 0 1"/></body>
    <body><joint name="x" type="slide" axis="1 0 0" damping="20"/>
    <geom size=".2" mass="1" rgba="1 0 0 1"/></body>
    </worldbody><actuator><position joint="x" kp="40" ctrlrange="0 3" ctrllimited="false"/></actuator>
    <sensor><clock/></sensor></mujoco>"""
TASK = """
import jax
from cail_jax.tasks import Task

def settle(model, data):
    data.mocap_pos[0, 0] = -2 * data.qpos[0]
    return True

task = Task(
    "flag.xml",
    reset=lambda model, key: jax.random.uniform(key, (2, 1), minval=-0.4, maxval=0.4),
    settle=settle,
    reward=lambda model, data: data.xpos[model.body("flag").id, 0] + 10 * data.sensordata[0],
    terminate=lambda model, data: data.qpos[0] > 2.5,
    episode_frames=40,
)
"""
SHORT = {"total_frames": 240, "warmup_frames": 40, "log_every_frames": 40, "eval_every_frames": 120}
SHORT |= {"action_repeat": 2, "num_envs": 2, "num_devices": 1, "eval_episodes": 3, "batch_size": 4}
STATES = toy.flags(SHORT | {"observation": "state", "hidden_dim": 4, "trunk_dim": 4})


@pytest.fixture(autouse=True)
def _settle_few_starts(monkeypatch):
    monkeypatch.setattr("cail_jax.envs.mjx.SETTLED_STARTS", 64)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flag")
    (folder / "flag.xml").write_text(MODEL)
    (folder / "flag.py").write_text(TASK)
    return str(folder / "flag.py")


@pytest.fixture(scope="module")
def demos(task, tmp_path_factory):
    out = tmp_path_factory.mktemp("expert")
    assert main(["expert", "--task", task, "--out", str(out), *STATES]) == 0
    return str(out / "demos.npz")


def flag_x(images):
    """The camera sees 1.24 to each side."""
    green = np.maximum(np.asarray(images, int) @ [-1, 1, 0], 0).sum(axis=-2)
    return green @ np.linspace(-1.22, 1.22, green.shape[-1]) / green.sum(axis=-1)


@pytest.mark.parametrize("backend", ["mjx", "dm_control"])
def test_the_flag_the_clock_the_control_and_the_ending_are_the_tasks(task, backend):
    env = make_env(
        make_config({"backend": backend, "action_repeat": 1}), open_environment(task, None, "raycast")
    )
    evaluate = Evaluator(env, lambda action, seen: action * np.ones((4, 1)), 4, np.float32(0))
    far, near = evaluate(np.float32(1), 0), evaluate(np.float32(0), 0)
    wanted = -2 * near.states["qpos"][:, 0] + 0.5 * np.arange(1, 41)
    np.testing.assert_allclose(near.reward, wanted, atol=1e-3)
    np.testing.assert_allclose(near.states["qpos"][:, -1], 1.5, atol=0.05)
    assert far.terminated.all() and not near.terminated.any() and (near.length == 40).all()
    assert far.reward.shape[1] == (40 if backend == "mjx" else far.length.max()), "the host stops early"
    np.testing.assert_array_equal(far.length, np.argmax(far.states["qpos"][..., 0] > 2.5, axis=1))


@pytest.mark.parametrize("renderer", ["raycast", pytest.param("opengl", marks=needs_opengl)])
def test_the_flag_is_drawn_where_it_stands_on_each_backend_and_in_demonstrations(task, demos, renderer):
    environment, stored = open_environment(task, Camera(48), renderer), load_demos(demos)
    wanted = np.repeat(-2 * stored.qpos[:, 0, 0], stored.length + 1)
    np.testing.assert_allclose(flag_x(drawn_rows(stored, environment)), wanted, atol=0.04)
    simulator, keys = MjxSimulator(environment), jax.random.split(jax.random.PRNGKey(0), 3)
    physics = jax.jit(jax.vmap(simulator.reset))(keys)
    np.testing.assert_allclose(
        flag_x(jax.jit(jax.vmap(simulator.observe))(physics)), -2 * physics.qpos[:, 0], atol=0.04
    )
    env = make_env(make_config({"backend": "dm_control"}), environment)
    host = env.physics(keys[0], [0, 0, 0])
    seen = jax.jit(env.begin)(host.first).observation[:, 0]
    np.testing.assert_allclose(flag_x(seen), -2 * host.batch.qpos[:, 0], atol=0.04)


def test_a_save_from_before_mjx_carried_the_scene_and_the_time_still_resumes(task, tmp_path):
    words = [
        "train",
        "--method",
        toy.TRIVIAL,
        "--task",
        task,
        "--out",
        str(tmp_path),
        "--config.backend=mjx",
        *STATES,
    ]
    with toy.stopped_at(120):
        assert main(words) == 143
    (save,) = (tmp_path / "resume").iterdir()
    newer = [path for path in (save / "state").iterdir() if path.suffix in (".time", ".scene")]
    for path in newer:
        shutil.rmtree(path)
    write_checksums(save)
    assert len(newer) == 2 and main(words) == 0 and toy.rows(tmp_path)[-1]["env_frames"] == 240


def test_two_cameras_and_proprioception_train_export_and_play(task, demos, tmp_path):
    """test_standalone.py takes several senses through CAIL's own update."""
    settings = (
        toy.CAMERA | toy.NETWORKS | SHORT | {"cameras": "top,side", "proprioception": True, "encoder": "conv"}
    )
    run = tmp_path / "run"
    words = ["train", "--method", "grounded", "--task", task, "--demos", demos, "--out", str(run)]
    assert (
        main([*words, *toy.flags(toy.read_by("grounded", settings))]) == 0
        and main(["export", str(run), str(tmp_path / "p.jax")]) == 0
    )
    played, camera = play(run), Camera(12, 1, False, False)
    sensors = open_environment(task, camera, "raycast", Senses(("top", "side"), True)).sensors
    seen = sensors.read_all({name: rows[0, :3] for name, rows in played.states.items()})
    np.testing.assert_array_equal(
        seen["proprioception"], np.hstack([played.states[x][0, :3] for x in ("qpos", "qvel")])
    )
    assert (seen["camera0"] != seen["camera1"]).any()
    exported = jax.export.deserialize(bytearray((tmp_path / "p.jax").read_bytes()))
    for policy in (load_policy(run), exported.call):
        np.testing.assert_allclose(policy(seen), played.action[0, 2], atol=1e-4)
    actor = load_actor(run, type("Box", (), {"low": 0, "high": 3, "shape": (1,), "dtype": float}))
    actions = [actor({name: rows[frame // 2] for name, rows in seen.items()}) for frame in range(6)]
    np.testing.assert_allclose(actions, 1.5 + 1.5 * played.action[0, :3].repeat(2, axis=0), atol=1e-3)
