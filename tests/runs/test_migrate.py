"""Runs that earlier releases stored still open. `fixtures/make_runs.py` made them with those releases."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import toy
from records import write_run

import cail_jax
from cail_jax.cli import main
from cail_jax.config.fields import changed
from cail_jax.methods import configs
from cail_jax.reports.groups import pool
from cail_jax.reports.runs import find_runs
from cail_jax.runs import migrate
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.configure import configure
from cail_jax.runs.dataset import run_demos
from cail_jax.runs.folder import plan_of, read_config, read_summary
from cail_jax.runs.provenance import read_provenance

FIXTURES = Path(__file__).parent.parent / "fixtures"
KINDS = [
    *("b26681f/finger", "b26681f/fast", "b26681f/video"),
    *("9f778dd/cail", "9f778dd/grounded", "9f778dd/quadruped", "9f778dd/finger", "9f778dd/fast"),
]
# These need no migration that 9f778dd's `fast` and `quadruped` do not, and their saves name the same arrays.
REPEATS = ("9f778dd/cail", "9f778dd/grounded")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(FIXTURES / "runs.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    return folder


@pytest.fixture
def here(unpacked, monkeypatch):
    """One run names its video by a relative path. A test copies any run that it changes."""
    monkeypatch.chdir(unpacked)


def train(run):
    stored = json.loads((run / "config.json").read_text())
    return main(["train", f"--method={stored['method']}", f"--task={stored['task']}", f"--out={run}"])


def store_as(run, edition, without=("visible_state", "video_repeat")):
    """Rewrites one of today's configs as a release of that edition stored it."""
    stored = configs.DEFAULTS | json.loads((run / "config.json").read_text())
    stored = {name: value for name, value in stored.items() if name not in without}
    (run / "config.json").write_text(json.dumps(stored | ({"edition": edition} if edition > 1 else {})))


def test_the_table_has_every_field_added_since_the_first_stored_run():
    with zipfile.ZipFile(FIXTURES / "run_v1.zip") as archive:
        first = json.loads(archive.read("config.json"))
    assert migrate.ADDED_FIELDS.keys() == configs.DEFAULTS.keys() - first.keys()


def test_a_run_that_lacks_a_field_takes_the_tables_value_and_not_the_default(tmp_path, monkeypatch):
    write_run(run := tmp_path / "run", {1000: 1}, encoder="patch")
    store_as(run, 6, without=["encoder", "visible_state", "video_repeat"])
    monkeypatch.setitem(configs.SCHEMA.defaults, "encoder", "patch")
    assert (read_config(run).encoder, configs.make_config().encoder) == ("conv", "patch")


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_policy_and_its_export_give_the_actions_that_it_gave(here, tmp_path, kind):
    for state in ("stopped", "complete"):
        run, wanted = Path(kind, state), json.loads(Path(kind, f"{state}.json").read_text())
        size = read_config(run).image_size
        seen = np.random.default_rng(0).integers(0, 256, (4, 3, size, size, 3), np.uint8)
        policies = [cail_jax.load_policy(run)]
        if state == "complete":
            assert main(["export", str(run), str(tmp_path / state)]) == 0
            policies.append(jax.export.deserialize(bytearray((tmp_path / state).read_bytes())).call)
        for policy in policies:
            np.testing.assert_allclose([policy(each) for each in seen], wanted, atol=1e-5)
        assert np.ptp(wanted, axis=0).max() > 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_a_complete_run_is_left_alone_and_evaluates_as_it_did(here, capsys, kind):
    run = Path(kind, "complete")
    before = {path: path.read_bytes() for path in run.glob("*.json*")}
    assert train(run) == 0 and "already complete" in capsys.readouterr().err
    assert main(["eval", str(run), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["return_mean"] == pytest.approx(read_summary(run)["eval_return"], rel=0.05, abs=0.01)
    assert {path: path.read_bytes() for path in run.glob("*.json*")} == before


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in REPEATS])
def test_a_stopped_run_continues_to_its_end(here, tmp_path, capsys, kind):
    run, complete = shutil.copytree(Path(kind, "stopped"), tmp_path / "run"), Path(kind, "complete")
    assert train(run) == 0
    told = capsys.readouterr().err
    assert "continuing from frame 2,000" in told and read_config(run) == read_config(complete)
    counts = ([(row["env_frames"], row["updates"]) for row in toy.rows(each)] for each in (run, complete))
    assert next(counts) == next(counts)
    is_finger = kind.endswith("finger")
    assert ("have been replaced" in told) == is_finger
    assert read_provenance(run).shipped_demos == ("both" if is_finger else "current")


def test_every_stored_run_is_reported(here, tmp_path):
    states = {str(run.folder): run.state for run in find_runs(Path()) if run.folder.name == "complete"}
    assert states == {f"{kind}/complete": "finished" for kind in KINDS}
    for kind in KINDS:
        shutil.copytree(Path(kind, "stopped"), tmp_path / kind, ignore=shutil.ignore_patterns("checkpoints"))
    assert {run.reason for run in find_runs(tmp_path)} == {"at 2,000 of 4,000 frames"}
    assert main(["report", str(tmp_path)]) == 0


def test_an_old_quadrupeds_critics_read_its_full_state(here):
    old = read_config(Path("9f778dd/quadruped/stopped"))
    assert [make_environment(each).state_dim for each in (old, changed(old, visible_state=True))] == [78, 43]


def test_an_old_run_takes_every_picture_of_its_video(here):
    old = read_config(Path("b26681f/video/stopped"))
    demos = (run_demos(each, make_environment(each)) for each in (old, changed(old, video_repeat=0)))
    assert [(each.length.item(), each.action_repeat) for each in demos] == [(59, 2), (11, 50)]


@pytest.mark.parametrize(
    ("method", "task", "settings", "editions", "apart"),
    [
        ("cail", "finger_spin", {}, (1, 2), "shipped_demos=former"),
        ("cail", "finger_spin", {"demos": "finger_spin"}, (1, 2), "shipped_demos=former"),
        ("cail", "finger_spin", {"demos": "own.npz"}, (1, 2), ""),
        ("cail", "walker_walk", {}, (1, 6), ""),
        ("cail", "walker_walk", {"demos": "gone.mp4"}, (2, 3), "video_repeat=2"),
        ("cail", "quadruped_run", {}, (4, 5), ""),
        ("cail", "quadruped_run", {"critic_input": "state"}, (4, 5), "visible_state=false"),
        ("grounded", "quadruped_run", {}, (4, 5), "visible_state=false"),
    ],
)
def test_a_report_parts_only_the_runs_that_an_edition_changed(
    tmp_path, method, task, settings, editions, apart
):
    """Seed 2 is one of today's."""
    for seed in range(3):
        write_run(tmp_path / f"{seed}", {1_000_000: 1}, method, task, seed=seed, **settings)
    for seed, edition in enumerate(editions):
        store_as(tmp_path / f"{seed}", edition)
    groups, _ = pool(find_runs(tmp_path))
    assert [[run.config.seed for run in group.runs] for group in groups] == (
        [[1, 2], [0]] if apart else [[0, 1, 2]]
    )
    assert apart in groups[-1].label


def test_a_new_run_that_reads_no_video_repeat_is_not_taken_for_one_of_the_first_edition(tmp_path):
    write_run(run := tmp_path / "run", {1000: 1}, "drqv2", "finger_spin")
    assert "video_repeat" not in read_config(run) and read_provenance(run).shipped_demos == "current"


def test_a_plan_of_an_earlier_release_starts_with_its_own_sizes(tmp_path):
    sizes = {"num_envs": 4096, "total_frames": 49_152_000}
    write_run(tmp_path / "written", {1000: 1}, preset="fast", **sizes)
    store_as(tmp_path / "written", 6)
    (tmp_path / "written/config.json").rename(plan_of(tmp_path / "run"))
    asked = {"method": "cail", "task": "cartpole_swingup", "preset": "fast", "backend": "mjx"}
    config = configure(asked, tmp_path / "run")
    assert {name: config[name] for name in sizes} == sizes


def test_the_flag_for_an_edition_is_refused(tmp_path, capsys):
    assert main([*toy.words(tmp_path / "run"), "--config.edition=5"]) == 2
    assert "unknown config field 'edition'" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_files_run_that_stored_only_its_own_fields_gains_those_that_it_reads():
    own = configs.run_config(
        str(Path(__file__).parents[2] / "examples/own_method.py"), "cartpole_swingup", "quick"
    ).to_dict()
    older = {name: value for name, value in own.items() if name != "replay_recency"}
    assert migrate.upgrade_config(older) == own | {"replay_recency": 1}
    assert migrate.upgrade_config(own) == own
