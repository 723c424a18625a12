"""A run through kills, a full disk, an extension and later releases, and its policy outside it."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import forks
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

import cail_jax
from cail_jax.agents.imitation import Imitation
from cail_jax.cli import main
from cail_jax.envs.catalog import open_environment
from cail_jax.render.camera import Camera
from cail_jax.reports.runs import find_runs
from cail_jax.runs import alarms, resume
from cail_jax.runs import train as runs
from cail_jax.runs.alarms import stalled
from cail_jax.runs.playback import play

TESTS = Path(__file__).parent.parent
KILLS = int(os.environ.get("KILLS", "2"))
LENGTH = {"total_frames": 20_000, "eval_every_frames": 4000}


def example(index):
    return re.findall(
        r"```python\n(.*?)```", (TESTS.parent / "docs/python.md").read_text("utf-8"), re.DOTALL
    )[index]


def words(out, **settings):
    return toy.trivial_words(out, **LENGTH | settings)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    summary = cail_jax.train(
        {"method": toy.TRIVIAL, "task": toy.PUCK, "out": run} | toy.TRIVIAL_CONFIG | LENGTH
    )
    assert summary == json.loads((run / "summary.json").read_text())
    return run


@pytest.fixture
def stopped(tmp_path):
    """The toy run as the first release left it on SIGTERM."""
    shutil.unpack_archive(TESTS / "fixtures/run_v1.zip", tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def complete(tmp_path):
    """The toy run as the first release completed it. Its export is beside it."""
    shutil.unpack_archive(TESTS / "fixtures/complete_v1.zip", tmp_path / "stored")
    return tmp_path / "stored/run"


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(unbroken, tmp_path):
    """Every second kill waits for a save to begin. The last stop is SIGTERM."""

    def reached():
        text = (tmp_path / "metrics.jsonl").read_text() if (tmp_path / "metrics.jsonl").exists() else ""
        return max(map(int, re.findall(r'"env_frames": (\d+),', text)), default=0)

    def unfinished_saves():
        return {(path.name, path.stat().st_ino) for path in tmp_path.glob("*/*tmp*") if path.is_dir()}

    def wait_until(is_time):
        while True:
            assert process.is_alive()
            try:
                if is_time():
                    return
            except FileNotFoundError:
                pass
            time.sleep(0.005)

    rng, in_mid_save = np.random.default_rng(0), 0
    for count, frames in enumerate(np.sort(rng.integers(8000, size=KILLS + 1))):
        log = tmp_path.with_suffix(f".{count}.log")
        with forks.started(words(tmp_path, save_every_s=0.01), log) as process:
            wait_until(lambda: "frames/s" in log.read_text() and reached() > frames)  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
            if count % 2:
                wait_until(unfinished_saves)
            os.kill(process.pid, signal.SIGKILL if count < KILLS else signal.SIGTERM)
            assert forks.status(process) == (-signal.SIGKILL if count < KILLS else 143)
        in_mid_save += bool(unfinished_saves())
    print(f"{KILLS} kills, {in_mid_save} in mid-save")
    assert in_mid_save and main(words(tmp_path)) == 0
    assert toy.rows(tmp_path) == toy.rows(unbroken) and not unfinished_saves()
    jax.tree.map(np.testing.assert_array_equal, toy.agent(tmp_path), toy.agent(unbroken))


def test_a_save_that_cannot_be_written_stops_the_run_and_leaves_the_last(tmp_path, capsys, caplog):
    stopped = tmp_path / "run"
    with toy.stopped_at(2000):
        assert main(toy.trivial_words(stopped)) == 143
    saved, limits = resume.saved_at(stopped), resource.getrlimit(resource.RLIMIT_FSIZE)
    write = resume.LargeCheckpoints.save

    def on_a_full_disk(store, *args, **kwargs):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            write(store, *args, **kwargs)
            store.wait()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resume.LargeCheckpoints, "save", on_a_full_disk)
        assert main(toy.trivial_words(stopped, save_every_s=0.001)) == 2
    assert "cannot write to" in capsys.readouterr().err and resume.saved_at(stopped) == saved
    assert all(record.name.startswith("cail_jax.") for record in caplog.records)
    assert (
        main(toy.trivial_words(stopped)) == 0
        and f"continuing from frame {saved:,}" in capsys.readouterr().err
    )


def test_a_run_is_completed_even_if_no_picture_can_be_drawn(tmp_path, capsys, monkeypatch):
    for module, name in toy.PICTURES:
        monkeypatch.setattr(module, name, mock.Mock(side_effect=ImportError("no codec")))
    assert main(toy.trivial_words(tmp_path)) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["env_frames"] == 4000
    said = re.findall(r"there will be no (.*): ImportError: no codec", capsys.readouterr().err)
    assert said == ["learning curve", "video"]


def test_a_larger_total_extends_a_stopped_run(stopped, capsys):
    assert main(toy.words(stopped, total_frames=10_000)) == 2 and "total_frames" in capsys.readouterr().err
    assert main(toy.words(stopped, total_frames=22_000)) == 0
    assert "continuing from frame 4,000" in capsys.readouterr().err
    assert toy.rows(stopped)[-1]["updates"] == (22_000 - 1000) // 200


def test_a_larger_total_extends_a_complete_run_after_a_new_warm_up(unbroken, tmp_path, capsys):
    run = shutil.copytree(unbroken, tmp_path / "run")
    assert main(words(run, total_frames=21_000)) == 2 and "above 21000" in capsys.readouterr().err
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "Loop", mock.Mock(side_effect=KeyboardInterrupt))
        assert main(words(run, total_frames=900_000)) == 130
    assert main(words(run)) == 0 and "already complete" in capsys.readouterr().err
    assert main(words(run, total_frames=22_000)) == 0
    assert "extending from frame 20,000" in capsys.readouterr().err
    first, last = (json.loads((each / "summary.json").read_text()) for each in (unbroken, run))
    assert toy.rows(run)[: len(toy.rows(unbroken))] == toy.rows(unbroken) and last["wall_s"] > first["wall_s"]
    assert (last["env_frames"], last["updates"]) == (22_000, first["updates"] + (2000 - 1000) // 200)
    assert toy.agent(run)["updates"] == last["updates"]
    assert json.loads((run / "config.json").read_text())["total_frames"] == 22_000
    assert last["extended_at"] == [20_000] and "extended_at" not in first


def test_a_run_that_another_process_completes_meanwhile_is_left_alone(
    unbroken, tmp_path, monkeypatch, capsys
):
    def make_environment(config, usual=runs.make_environment):
        shutil.copytree(unbroken, tmp_path / "run")
        return usual(config)

    monkeypatch.setattr(runs, "make_environment", make_environment)
    assert main(words(tmp_path / "run")) == 0 and "already complete" in capsys.readouterr().err
    assert (tmp_path / "run/summary.json").read_text() == (unbroken / "summary.json").read_text()


def test_a_stall_is_told_once_and_a_nan_loss_leaves_the_last_save(stopped, capsys, monkeypatch):
    def update(*args, usual=Imitation.update):
        state, metrics = usual(*args)
        critic_loss = jnp.where(args[-1].updates < 30, 0, jnp.nan)
        return state, metrics | {"disc_loss": 0.0, "agent_logit": -9.0, "critic_loss": critic_loss}

    monkeypatch.setattr(Imitation, "update", update)
    monkeypatch.setattr(alarms, "_WINDOW_UPDATES", 5)
    assert main(toy.words(stopped)) == 2
    told = capsys.readouterr().err
    assert told.count("the discriminator has been perfect") == 1 and "critic_loss not finite" in told
    assert resume.saved_at(stopped) == 4000 and [path.name for path in stopped.glob("checkpoints/*")] == [
        "6000"
    ]


def test_a_stored_run_is_evaluated_without_a_write_and_acts_as_its_stored_export(stopped, capsys):
    def files():
        return {path: path.stat().st_mtime_ns for path in stopped.rglob("*")}

    before, last = files(), [row for row in toy.rows(stopped) if "eval_return" in row][-1]
    assert main(["eval", str(stopped), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(last["eval_return"], rel=0.01)
    exported = jax.export.deserialize(bytearray((TESTS / "fixtures/policy_v1.jax").read_bytes()))
    seen = np.random.default_rng(0).integers(0, 256, (5, 3, 12, 12, 3), np.uint8)
    actions = jax.vmap(cail_jax.load_policy(stopped))(seen)
    np.testing.assert_allclose(actions, [exported.call(each) for each in seen], atol=1e-5)
    assert np.ptp(actions) > 0.01 and files() == before


def test_a_complete_run_of_the_first_release_is_left_alone_reported_and_acts_as_its_export(complete, capsys):
    assert main(toy.words(complete)) == 0 and "already complete" in capsys.readouterr().err
    (run,) = find_runs(complete.parent)
    assert (run.state, run.summary["env_frames"], len(run.evaluations)) == ("finished", 20_000, 10)
    exported = jax.export.deserialize(bytearray((complete.parent / "policy.jax").read_bytes()))
    seen = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    np.testing.assert_allclose(cail_jax.load_policy(complete)(seen), exported.call(seen), atol=1e-5)


def test_a_later_checkpoint_format_is_refused(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    path = run / "checkpoints/20000/_CHECKPOINT_METADATA"
    path.write_text(path.read_text().replace('{"version": 1}', '{"version": 2}'))
    with pytest.raises(cail_jax.UserError, match=r"format version 2.*upgrade"):
        cail_jax.load_policy(run)


def test_the_manuals_export_takes_the_runs_own_first_action_with_jax_alone(complete, tmp_path, capsys):
    export = ["export", str(complete), str(tmp_path / "policy.jax")]
    assert main(export) == 0 and "uint8[3, 12, 12, 3]" in capsys.readouterr().out
    assert main(export) == 2 and "already exists" in capsys.readouterr().err
    assert str(TESTS.parent).encode() not in (tmp_path / "policy.jax").read_bytes()
    played = play(complete)
    renderer = open_environment("cartpole_swingup", Camera(12, 1, False, False), "raycast").renderer
    np.save(tmp_path / "seen.npy", renderer.draw_all(played.first_qpos[[0, 0, 0]]))
    blocked = "import sys; sys.modules.update(dict.fromkeys(['cail_jax', 'flax', 'mujoco']))\n"
    code = blocked + example(-1) + "print(policy.call(np.load('seen.npy'))[0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert float(printed.splitlines()[-1]) == pytest.approx(played.action[0, 0, 0], abs=1e-4)


def test_the_manuals_python_runs_and_a_mistake_is_named(complete, tmp_path, monkeypatch):
    train = cail_jax.train
    shutil.copytree(complete, tmp_path / "runs/a")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cail_jax.api, "train", lambda config: train(config | toy.CONFIG))
    scope = {}
    exec(example(0).replace("42", "12"), scope)
    assert scope["summary"]["env_frames"] == 20_000 and scope["action"].shape == (1,)
    with pytest.raises(ValueError, match=r"takes uint8\[3, 12, 12, 3\], not float32\[3, 12, 12, 3\]"):
        scope["policy"](np.zeros((3, 12, 12, 3), np.float32))
    with pytest.raises(cail_jax.UserError, match="has no task or out"):
        train({"method": "cail"})
    with pytest.raises(cail_jax.UserError, match="Did you mean batch_size"):
        train({"method": "cail", "task": "cartpole_swingup", "out": "new", "batchsize": 3})


def test_only_a_long_stretch_of_a_perfect_discriminator_and_a_flat_reward_is_a_stall():
    def rows(losses, logits, every=500):
        return [
            {"updates": every * i, "disc_loss": loss, "agent_logit": logit}
            for i, (loss, logit) in enumerate(zip(losses, logits, strict=True))
        ]

    assert "for 2,000 updates" in stalled([*rows([1] + [0.01] * 5, [0] + [-6] * 5), {"eval_return": 1}])
    assert not stalled(rows([0.01] * 5, [-6] * 5, every=400))
    assert not stalled(rows([0.01, 0.3, 0.01, 0.01, 0.01], [-6] * 5))
    assert not stalled(rows([0.04] * 5, [-6, -5, -4, -3.5, -3.3]))
