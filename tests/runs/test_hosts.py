"""One run on two real processes, which meet on loopback."""

import contextlib
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import toy

from cail_jax.cli import main
from cail_jax.demos.format import Demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.errors import UserError

SETTINGS = {
    **{"total_frames": 8000, "warmup_frames": 400, "log_every_frames": 800, "eval_every_frames": 2000},
    **{"action_repeat": 20, "num_envs": 4, "num_devices": 2, "batch_size": 8, "eval_episodes": 1},
}
COMMAND = [sys.executable, "-m", "cail_jax"]


def words(method, task="cartpole_swingup", **settings):
    flags = toy.flags(toy.CONFIG | SETTINGS | settings)
    return ["train", "--method", method, "--task", task, *flags]


@contextlib.contextmanager
def two_hosts(out, leader, follower=None, program=toy.PYTHON):
    """The follower is given a folder of its own, as on hosts that share no disk."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"
    processes = [
        subprocess.Popen(
            [*program, *own, *meeting, f"--host-index={index}", f"--out={folder}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index, (own, folder) in enumerate([(leader, out), (follower or leader, out.with_name("unused"))])
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()
    assert not out.with_name("unused").exists()


def ends(processes, status):
    outputs = [process.communicate(timeout=600)[0] for process in processes]
    assert [process.returncode for process in processes] == [status] * 2, outputs
    return outputs


def stop_through_the_follower(out, command):
    with two_hosts(out, command) as processes:
        while not (out / "metrics.jsonl").exists():
            assert all(process.poll() is None for process in processes), processes[0].communicate()
            time.sleep(0.01)
        processes[1].terminate()
        assert all("the same command continues" in text for text in ends(processes, 128 + signal.SIGTERM))


def assert_same_run(*runs):
    assert toy.rows(runs[0]) == toy.rows(runs[1]) and toy.rows(runs[0])[-1]["updates"] > 0
    agents = (ocp.StandardCheckpointer().restore(run / "checkpoints/8000/agent") for run in runs)
    jax.tree.map(np.testing.assert_array_equal, *agents)


def test_a_run_of_two_hosts_goes_on_in_one_process_and_is_that_of_its_two_devices(tmp_path):
    save_demos(
        Demos("puck", 20, np.array([7, 7]), *np.linspace(-1, 1, 32).reshape(2, 2, 8, 1)), tmp_path / "a.npz"
    )
    command = [
        *words("cail", toy.write_puck(tmp_path), backend="mjx", observation="state"),
        f"--demos={tmp_path / 'a.npz'}",
    ]
    stop_through_the_follower(tmp_path / "moved", command)
    for name in ("moved", "unbroken"):
        assert main([*command, f"--out={tmp_path / name}"]) == 0
    assert_same_run(tmp_path / "moved", tmp_path / "unbroken")


def test_two_hosts_with_their_own_physics_go_on_as_if_unbroken(tmp_path):
    command = words("drqv2", observation="state", shift_pad=0)
    stop_through_the_follower(tmp_path / "stopped", command)
    (save,) = (tmp_path / "stopped/resume").iterdir()
    states = ocp.StandardCheckpointer().restore(save / "state")["physics.states"]
    assert states.dtype == np.float64 and len(np.unique(states, axis=0)) == 4
    for name in ("stopped", "unbroken"):
        with two_hosts(tmp_path / name, command) as processes:
            leader, follower = ends(processes, 0)
        assert "frames/s" in leader and "frames/s" not in follower
    assert_same_run(tmp_path / "stopped", tmp_path / "unbroken")


def test_a_mistake_on_one_host_ends_both(tmp_path):
    (tmp_path / "run").write_text("mine")
    with two_hosts(tmp_path / "run", words("cail"), program=COMMAND) as processes:
        leader, follower = ends(processes, 2)
    assert "already exists" in leader and "host 0 has stopped" in follower
    with two_hosts(tmp_path / "other", words("cail"), words("gail"), COMMAND) as processes:
        assert all("differ in disc_augmentation, method" in text for text in ends(processes, 2))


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
