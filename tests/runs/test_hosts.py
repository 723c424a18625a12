"""One run on two real processes, which meet on loopback."""

import contextlib
import functools
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import forks
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import toy
from records import write_run

from cail_jax.cli import main
from cail_jax.demos.format import Demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.errors import UserError

SETTINGS = {
    **{"total_frames": 8000, "warmup_frames": 400, "log_every_frames": 800, "eval_every_frames": 4000},
    **{"action_repeat": 40, "num_envs": 4, "num_devices": 2, "batch_size": 8, "eval_episodes": 1},
}
COMMAND = [sys.executable, "-m", "cail_jax"]


def words(method, task="cartpole_swingup", **settings):
    flags = toy.flags(toy.read_by(method, toy.CONFIG) | SETTINGS | settings)
    return ["train", "--method", method, "--task", task, *flags]


def both(out, leader, follower=None):
    """Each host's words. The follower is given a folder of its own, as on hosts that share no disk."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"
    return [
        [*own, *meeting, f"--host-index={index}", f"--out={folder}"]
        for index, (own, folder) in enumerate([(leader, out), (follower or leader, out.with_name("unused"))])
    ]


def logs(out):
    return [out.with_suffix(f".{index}.log") for index in range(2)]


@contextlib.contextmanager
def two_hosts(out, leader, follower=None):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(forks.started(*each))
            for each in zip(both(out, leader, follower), logs(out), strict=True)
        ]
    assert not out.with_name("unused").exists()


def ends(out, processes, status):
    statuses, outputs = list(map(forks.status, processes)), [log.read_text() for log in logs(out)]
    assert statuses == [status] * 2, outputs
    return outputs


def stop_through_the_follower(out, command):
    with two_hosts(out, command) as processes:
        while not (out / "metrics.jsonl").exists():
            assert all(process.is_alive() for process in processes), logs(out)[0].read_text()
            time.sleep(0.01)
        processes[1].terminate()
        assert all(
            "the same command continues" in text for text in ends(out, processes, 128 + signal.SIGTERM)
        )


def assert_same_run(*runs):
    assert toy.rows(runs[0]) == toy.rows(runs[1]) and toy.rows(runs[0])[-1]["updates"] > 0
    agents = (ocp.StandardCheckpointer().restore(run / "checkpoints/8000/agent") for run in runs)
    jax.tree.map(np.testing.assert_array_equal, *agents)


def test_a_run_of_two_hosts_goes_on_in_one_process_and_is_that_of_its_two_devices(tmp_path):
    save_demos(
        Demos("puck", 20, np.array([7, 7]), *np.linspace(-1, 1, 32).reshape(2, 2, 8, 1)), tmp_path / "a.npz"
    )
    command = [
        *words(toy.TRIVIAL_IMITATOR, toy.PUCK, backend="mjx", observation="state"),
        f"--demos={tmp_path / 'a.npz'}",
    ]
    stop_through_the_follower(tmp_path / "moved", command)
    for name in ("moved", "unbroken"):
        assert main([*command, f"--out={tmp_path / name}"]) == 0
    assert_same_run(tmp_path / "moved", tmp_path / "unbroken")


def test_two_hosts_with_their_own_physics_go_on_as_if_unbroken(tmp_path):
    command = words(toy.TRIVIAL, toy.PUCK, observation="state")
    stop_through_the_follower(tmp_path / "stopped", command)
    (save,) = (tmp_path / "stopped/resume").iterdir()
    states = ocp.StandardCheckpointer().restore(save / "state")["physics.states"]
    assert states.dtype == np.float64 and len(np.unique(states, axis=0)) == 4
    for name in ("stopped", "unbroken"):
        with two_hosts(tmp_path / name, command) as processes:
            leader, follower = ends(tmp_path / name, processes, 0)
        assert "frames/s" in leader and "frames/s" not in follower
    assert_same_run(tmp_path / "stopped", tmp_path / "unbroken")


def test_a_mistake_on_one_host_ends_both(tmp_path):
    """The first two are whole commands, which also end as a user's do."""
    (tmp_path / "run").write_text("mine")
    run = functools.partial(subprocess.run, capture_output=True, text=True, timeout=600)
    with ThreadPoolExecutor() as pool:
        leader, follower = pool.map(run, [COMMAND + own for own in both(tmp_path / "run", words("cail"))])
    assert leader.returncode == follower.returncode == 2 and not (tmp_path / "unused").exists()
    assert "already exists" in leader.stderr and "host 0 has stopped" in follower.stderr
    with two_hosts(tmp_path / "other", words("cail"), words("gail")) as processes:
        assert all("differ in method" in text for text in ends(tmp_path / "other", processes, 2))


def test_both_hosts_leave_a_complete_run_alone_though_its_data_is_gone_and_its_preset_differs(tmp_path):
    gone, run = str(tmp_path / "gone.npz"), tmp_path / "run"
    summary = {"updates": 1, "eval_return_std": 0, "eval_diverged": 0}
    stored = {"demos": gone, "renderer": "opengl", "total_frames": 1000, "encoder_channels": (8, 8, 8)}
    write_run(run, {1000: 1}, "cail", "cartpole_swingup", "quick", summary, **stored)
    with two_hosts(
        run, ["train", "--method=cail", "--task=cartpole_swingup", f"--demos={gone}"]
    ) as processes:
        assert all("already complete" in text for text in ends(run, processes, 0))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--hosts=2", "--host-index=2"], "--host-index must be"),
        (["--hosts=0"], "--hosts must be"),
        *(
            ([f"--coordinator={address}"], "HOST:PORT")
            for address in ("localhost", "7777", ":7777", "localhost:99999")
        ),
    ],
)
def test_hosts_that_could_never_meet_are_refused(tmp_path, capsys, flags, cause):
    assert main([*words("cail"), *flags, f"--out={tmp_path}"]) == 2
    assert cause in capsys.readouterr().err


def test_brax_is_refused_on_several_hosts(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(UserError, match="one host"):
        open_environment("brax:inverted_pendulum", None, "raycast")
