"""A run's folder is data: the code that it names runs only if this user trained with it or names it."""

import importlib.util
import json
import marshal
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import cail_jax
from cail_jax import UserError
from cail_jax.cli import main
from cail_jax.envs.spec import EnvSpec
from cail_jax.methods.configs import make_config, run_config
from cail_jax.methods.registry import GOAL_METHODS
from cail_jax.runs import trust
from cail_jax.runs.folder import plan_of, read_config, read_spec
from cail_jax.runs.policy import find_stand_in
from cail_jax.scripts import run_script
from cail_jax.sweep.cluster import make_executor

TASK, SEEN = "gym:gyms:Slide-v0", np.full((3, 1), 0.3, np.float32)
SIZES = {"observation": "state", "frame_stack": 3, "trunk_dim": 4, "hidden_dim": 4, "batch_size": 4}
SHORT = {"total_frames": 40, "warmup_frames": 20, "num_envs": 2, "num_devices": 1, "eval_episodes": 2}
METHOD = "from cail_jax.methods import METHODS\nmethod = METHODS['drqv2']\n"
HALVED = """
import dataclasses
from cail_jax.methods import METHODS
from cail_jax.methods.drqv2 import DrQ

class Halved(DrQ):
    def act(self, policy, observation):
        return super().act(policy, observation) / 2

method = dataclasses.replace(METHODS["drqv2"], build=lambda setup: Halved(setup.actor_critic))
"""
MARK = "open('ran', 'w').close()\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The user's own run of a method's file, and its policy's action."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "mine.py").write_text(METHOD)
    words = ["train", f"--method={folder / 'mine.py'}", f"--task={TASK}", f"--out={folder / 'run'}"]
    assert main([*words, *(f"--config.{name}={x}" for name, x in (SIZES | SHORT).items())]) == 0
    return folder / "run", cail_jax.load_policy(folder / "run")(SEEN)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A user who has trained nothing, in a folder from which modules can be imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path


@pytest.fixture
def received(trained, here):
    return Path(shutil.copytree(trained[0], here / "run"))


def edit(path, without=(), **values):
    stored = json.loads(path.read_text()) | values
    path.write_text(json.dumps({name: x for name, x in stored.items() if name not in without}))


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)


def test_training_makes_the_file_the_users_own(trained):
    assert trust.is_trusted(read_config(trained[0]).method)


def test_a_policy_loads_plays_and_exports_without_its_methods_file(trained, received, capsys):
    edit(received / "config.json", method=written(received / "m.py", MARK + METHOD))
    assert cail_jax.load_policy(received)(SEEN) == trained[1]
    (received / "m.py").unlink()
    assert main(["export", "run", "policy.jax"]) == 0 and main(["eval", "run", "--json"]) == 0
    played = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert played["return_mean"] == pytest.approx(
        json.loads(Path("run/summary.json").read_text())["eval_return"]
    )
    assert not Path("ran").exists()


def test_a_policy_of_the_files_own_needs_the_file_named(trained, received, capsys):
    path = written(received / "m.py", MARK + HALVED)
    edit(received / "config.json", method=path)
    edit(received / "provenance.json", acts_like="")
    for words in (["eval", "run"], ["export", "run", "policy.jax"]):
        assert main(words) == 2 and f"--method '{path}'" in capsys.readouterr().err
    assert main(["report", "run"]) == 0 and not Path("ran").exists()
    assert cail_jax.load_policy(received, method=Path(path))(SEEN) == pytest.approx(trained[1] / 2)
    assert find_stand_in(make_file_config(path), read_spec(received)) == "" and not trust.is_trusted(path)


def make_file_config(path, task=TASK):
    return run_config(path, task, "quick", SIZES)


def test_a_copy_of_a_goal_method_is_known_by_its_policy(here):
    path = shutil.copy(Path(cail_jax.__file__).parent / "methods/gcbc.py", here / "copy_of.py")
    state, goal = (jax.ShapeDtypeStruct((count, 2), np.float32) for count in (3, 1))
    spec = EnvSpec(state, 1, 10, goal)
    assert find_stand_in(make_file_config(str(path), "point_maze"), spec) in GOAL_METHODS


def test_an_older_run_loads_if_its_unrun_file_shows_the_usual_policy(trained, received):
    edit(received / "config.json", method=written(received / "m.py", MARK + METHOD))
    edit(received / "provenance.json", ["acts_like"], inputs={})
    assert cail_jax.load_policy(received)(SEEN) == trained[1]
    for change in (lambda path: path.write_text(MARK + HALVED), Path.unlink):
        change(received / "m.py")
        with pytest.raises(UserError, match="--method"):
            cail_jax.load_policy(received)
    assert cail_jax.load_policy(received, method="drqv2")(SEEN) == trained[1] and not Path("ran").exists()


@pytest.mark.parametrize(
    "task",
    ["{run}/t.py", "run/t.py", "{run}/link.xml", "gym:theirs:X-v0", "gym:run.t:X-v0", "gym:theirs:t.py"],
)
def test_no_command_runs_a_stored_task(received, task, capsys):
    for path in (received / "t.py", Path("theirs.py")):
        written(path, MARK)
    (received / "link.xml").symlink_to("t.py")
    edit(received / "config.json", method="drqv2", task=task.format(run=received), total_frames=80)
    shutil.copy(received / "config.json", plan_of(Path("planned")))
    (received / "spec.json").unlink()
    train = ["train", "--method=drqv2"]
    for words in (
        ["eval", "run"],
        ["export", "run", "p.jax"],
        [*train, "--out=run"],
        [*train, "--out=planned"],
    ):
        assert main(words) == 2 and "if you trust" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_a_method_cannot_pass_for_a_module_that_is_loaded(here):
    written(here / "m.py", MARK)
    assert not trust.is_trusted("gym:os:/../m.py")


def test_a_task_that_is_named_is_opened_if_it_is_the_runs(received, capsys):
    written(Path("theirs.py"), MARK + "import gyms\n")
    edit(received / "config.json", task="gym:theirs:Slide-v0")
    assert main(["eval", "run", "--task=cartpole_swingup"]) == 2 and "name its own" in capsys.readouterr().err
    assert main(["eval", "run", "--task=gym:theirs:Slide-v0"]) == 0 and Path("ran").exists()
    del sys.modules["theirs"]


@pytest.mark.parametrize("line", ["import helper", "import importlib; importlib.import_module('helper')"])
@pytest.mark.parametrize("task", ["{here}/own_task.py", "gym:own_task:X-v0"])
def test_trust_covers_a_files_place_and_contents_and_what_it_imports(here, task, line):
    task, files = task.format(here=here), {"own_task.py": f"{line}\nxml = 'a.xml'", "helper.py": "x = 1"}
    for name, text in files.items():
        written(here / name, text), written(here / "copy" / name, text)
    assert not trust.is_trusted(task)
    trust.remember_code(make_config({"task": task}))
    written(here / "a.xml", "<mujoco/>"), written(here / "unrelated.py", "")
    assert trust.is_trusted(task) and not trust.is_trusted(str(here / "copy/own_task.py"))
    for name, text in files.items():
        written(here / name, f"{text}\n{MARK}")
        assert not trust.is_trusted(task)
        written(here / name, text)


def test_bytecode_beside_a_script_is_not_run(here):
    helper = Path(written(here / "scripts/cached_helper.py", "x = 1"))
    (cached := Path(importlib.util.cache_from_source(helper))).parent.mkdir(parents=True)
    unchecked = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
    cached.write_bytes(unchecked + marshal.dumps(compile("x = 2", "", "exec")))
    assert run_script(written(here / "scripts/s.py", "from cached_helper import x"))["x"] == 1


def test_a_home_that_cannot_be_written_only_warns(here, caplog):
    written(here / "state", "")
    trust.remember_code(make_config({"task": written(here / "t.py", "")}))
    assert "XDG_STATE_HOME" in caplog.text and not trust.is_trusted(str(here / "t.py"))


def test_an_array_reads_no_pickle_that_was_in_the_sweeps_folder(here):
    folders = {make_executor("local", {}, here).folder for _ in range(2)}
    assert len(folders) == 2 and here not in folders
