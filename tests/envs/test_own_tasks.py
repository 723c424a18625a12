"""A user's own model, task file and Brax environment, starting from the manual's examples."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from conftest import needs_opengl

from cail_jax.cli import main
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.device import DeviceEnv
from cail_jax.render.camera import Camera

MANUAL = "".join(
    (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    for page in ("tutorial.md", "tasks.md")
)
EXAMPLES = {
    name: text for text, name in re.findall(r"```\w+\n((?:#|<!--) (\w+\.\w+).*?)```", MANUAL, re.DOTALL)
}
SETTINGS = (
    {"total_frames": 200, "warmup_frames": 64, "eval_episodes": 2, "num_devices": 1, "num_envs": 2}
    | {"action_repeat": 2, "batch_size": 4, "n_step": 1, "eval_every_frames": 200, "log_every_frames": 200}
    | toy.CAMERA
    | toy.NETWORKS
)
SHORT, EXPERT = (toy.flags(toy.read_by(method, SETTINGS)) for method in (toy.TRIVIAL_IMITATOR, "drqv2"))
HILLS = '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset><worldbody>'
MESH = '<asset><mesh name="m" vertex="0 0 0 .3 0 0 0 .3 0 0 0 .3"/></asset><worldbody>'
WITHOUT_OSMESA = """
import sys

def hide(event, arguments):
    if event == "ctypes.dlopen" and "OSMesa" in str(arguments[0]):
        raise OSError("no such library")

sys.addaudithook(hide)
from cail_jax.cli import main
sys.exit(main())
"""


def write_examples(folder):
    for name, text in EXAMPLES.items():
        (folder / name).write_text(text)


@pytest.fixture(autouse=True)
def _among_the_examples(tmp_path, monkeypatch):
    write_examples(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write_examples(folder)
    assert (
        main(["expert", "--task", str(folder / "slider.py"), "--out", str(folder / "expert"), *EXPERT]) == 0
    )
    return str(folder / "expert")


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def imitate(task, demos, *flags):
    words = ["train", "--method", toy.TRIVIAL_IMITATOR, "--task", task, "--demos", demos, "--out", "run"]
    return main([*words, *SHORT, *flags])


def test_the_expert_of_a_task_file_is_scored_and_started_by_it(expert):
    demos = load_demos(expert)
    assert (demos.task, demos.length.tolist()) == ("slider", [50, 50])
    assert demos.qpos[0, 0] != demos.qpos[1, 0] and not demos.qvel[:, 0].any()
    # Euler's step makes the frame between two rows one timestep's travel short of the later one.
    later = demos.qpos[:, 1:, 0]
    between = later - 0.01 * demos.qvel[:, 1:, 0]
    np.testing.assert_allclose(demos.reward, 2 - np.abs(between) - np.abs(later), atol=1e-5)


def test_a_hint_trains_the_expert_and_counts_in_no_return():
    edit("slider.py", "=100", "=100, hint=lambda model, data: 50")
    assert main(["expert", "--task", "slider.py", "--out", "expert", *EXPERT]) == 0
    rows = toy.rows(Path("expert"))
    trained, evaluated = (
        [row[name] for row in rows if row.get(name) is not None] for name in ("train_return", "eval_return")
    )
    assert 5000 < min(trained) <= max(trained) <= 5100
    assert evaluated and max(*evaluated, *load_demos("expert").returns()) <= 100


def test_a_task_files_run_is_evaluated_from_anywhere_on_either_backend(expert, tmp_path, monkeypatch, capsys):
    assert imitate("slider.py", expert) == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["updates"] > 0 and summary["expert_return"] == load_demos(expert).returns().mean()
    monkeypatch.chdir(tmp_path.parent)
    results = {}
    for backend in ("dm_control", "mjx"):
        assert main(["eval", str(tmp_path / "run"), "--json", "--backend", backend, "--episodes", "200"]) == 0
        results[backend] = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert results[backend]["backend"] == backend
    gap = results["mjx"]["return_mean"] - results["dm_control"]["return_mean"]
    assert results["mjx"]["return_mean"] > 1 and abs(gap) < 0.4 * results["mjx"]["return_std"]


@pytest.mark.parametrize("backend", ["mjx", "dm_control"])
@needs_opengl
def test_a_bare_model_with_a_mesh_is_imitated_through_opengl(expert, capsys, monkeypatch, pictures, backend):
    monkeypatch.setattr("cail_jax.pictures.video._MOST_SECONDS", 0)
    edit("slider.xml", "<worldbody>", f'{MESH}<geom type="mesh" mesh="m" contype="0" conaffinity="0"/>')
    assert imitate("slider.xml", expert, "--config.renderer=opengl", f"--config.backend={backend}") == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("return unknown, expert unknown; imitation")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["eval_return"] is None and summary["updates"] > 0 and Path("run/video.mp4").stat().st_size


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "slider.xml",
            "<worldbody>",
            f'{HILLS}<geom name="a" type="hfield" hfield="h"/>',
            "'a'; use --config",
        ),
        ("slider.xml", "<worldbody>", f'{HILLS}<geom type="hfield" hfield="h"/>', "the height field 'h'"),
        ("slider.xml", "</mujoco>", "", "MuJoCo cannot load"),
        ("slider.xml", '<motor joint="x" gear="10" ctrlrange="-1 1"/>', "", "no actuator"),
        ("slider.py", "task = ", "tusk = ", "must set `task`"),
        ("slider.py", "import jax\n", "import jacks\n", "line 2: ModuleNotFoundError"),
        ("slider.py", '"puck"', '"ball"', "reward fails under JAX"),
        ("slider.py", "=100", "=100, hint=len", "hint fails under JAX"),
        ("slider.py", "=100", "=100, edit=lambda spec: spec.body('ball').pos", "edit fails (Attr"),
        ("slider.py", "=100", "=100, settle=lambda model, data: data.body('ball')", "settle fails (KeyE"),
        ("slider.py", '"slider.xml"', "None", "must be the path"),
        ("slider.py", ".id, 0]", ".id]", "one number"),
        ("slider.py", "jnp.zeros(1)", "jnp.zeros(2)", "must have shapes"),
        ("slider.py", "=100", "=100, camera='top'", "no camera 'top'"),
        ("slider.py", "=100", "=0", "episode_frames must be"),
        ("slider.py", "=100", "=101", "must divide"),
    ],
)
def test_a_mistake_in_a_task_is_named(expert, capsys, name, old, new, message):
    edit(name, old, new)
    assert imitate("slider.py", expert) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("expert --task slider.xml", "no reward to learn from"),
        ("train --method cail --task slider.xml", "record once the task has a reward"),
        ("train --method drqv2 --task brax:fast", "no MuJoCo model to draw"),
        (
            "train --method drqv2 --task brax:fast --config.observation=state --config.backend=mjx",
            "brings its own physics",
        ),
    ],
)
def test_what_a_task_lacks_is_named(capsys, words, message):
    assert main([*words.split(), "--out", "run"]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()


def test_a_task_file_finds_its_model_and_modules_from_another_folder(tmp_path, monkeypatch):
    Path("slider_constants.py").write_text("FRAMES = 30")
    edit("slider.py", "import jax\n", "import jax, slider_constants\n")
    edit("slider.py", "=100", "=slider_constants.FRAMES")
    monkeypatch.chdir(tmp_path.parent)
    assert open_environment(str(tmp_path / "slider.py"), None, "raycast").episode_frames == 30


def test_opengl_without_its_library_names_the_package():
    command = [sys.executable, "-c", WITHOUT_OSMESA]
    words = "train --method cail --task cartpole_swingup --config.renderer=opengl --out run"
    environment = {name: value for name, value in os.environ.items() if name != "MUJOCO_GL"}
    result = subprocess.run([*command, *words.split()], env=environment, capture_output=True, text=True)
    assert result.returncode == 2 and "install libosmesa6" in result.stderr
    assert "Traceback" not in result.stderr and not Path("run").exists()


def test_a_brax_episode_is_braxs_own_and_ends_when_it_is_done():
    scope = {}
    exec(EXAMPLES["hop.py"], scope)
    env, key, action = (
        DeviceEnv(open_environment("hop.py", None, "raycast"), 1, 1),
        jax.random.key(0),
        -jnp.ones(3),
    )
    state, their_step = jax.jit(env.reset, static_argnums=1)(key, 1), jax.jit(scope["task"].step)
    step = jax.jit(env.step)
    for _ in range(200):
        theirs = their_step(jax.tree.map(lambda x: np.asarray(x)[0], state.physics.state), action)
        state, transition = step(state, key, action[None])
        theirs, transition = jax.device_get((theirs, transition))
        np.testing.assert_allclose(transition.next_observation[0, 0], theirs.obs, atol=0.02)
        assert float(transition.reward[0]) == pytest.approx(float(theirs.reward), abs=0.02)
        assert transition.ended[0] == transition.terminated[0] == theirs.done
        if theirs.done:
            break
    products = re.findall(r"stablehlo\.dot_general.*", step.lower(state, key, action[None]).as_text())
    assert products and all("HIGHEST" in product for product in products)
    assert theirs.done and not state.physics.state.done[0]


def test_a_brax_environment_goes_from_expert_to_imitation(monkeypatch):
    from brax import base, envs

    class Toppling(envs.inverted_pendulum.InvertedPendulum):
        """Brax's pendulum without its pipeline, which is slow to compile. The test above has one."""

        def pipeline_init(self, q, qd):
            return base.State(q, qd, x=None, xd=None, contact=None)

        def pipeline_step(self, state, action):
            qd = state.qd + self.dt * (action * jnp.array([1, -2]) + state.q * jnp.array([0, 20]))
            return state.replace(q=state.q + self.dt * qd, qd=qd)

    monkeypatch.setitem(envs._envs, "inverted_pendulum", Toppling)
    task = "brax:inverted_pendulum"
    assert main(["expert", "--task", task, "--out", "expert", *EXPERT]) == 0
    demos = load_demos("expert")
    assert demos.task == task and demos.length.max() < 500
    assert (np.abs(demos.qpos[[0, 1], demos.length, 1]) > 0.2).all(), "an episode ends as the pole falls"
    assert imitate(task, "expert") == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["backend"] == "brax" and summary["updates"] > 0 and 0 < summary["eval_return"] < 1000

    environment = open_environment(task, Camera(32), "raycast")
    physics = environment.reset(jax.random.key(0))._replace(qpos=jnp.array([0.5, 1.0]))
    drawn, upright = environment.renderer.draw_all(np.float32([physics.qpos, [0, 0]])).astype(int)
    assert np.abs(jax.jit(environment.observe)(physics) - drawn).max() <= 1 < np.abs(drawn - upright).max()
