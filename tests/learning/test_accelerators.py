"""What can be shown of a GPU or a TPU without one."""

import functools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from lowering import assert_precise, iteration, lowered_for_both
from probe import GOALLESS, GoalProbe, goal_probe_config, probe_config, probe_expert, probe_learner
from records import write_run
from toy import TRIVIAL, TRIVIAL_CONFIG

from cail_jax.augment import random_shift
from cail_jax.bench import parts
from cail_jax.errors import UserError
from cail_jax.learning.memory import check_room
from cail_jax.learning.sources import DeviceSource
from cail_jax.methods import METHODS
from cail_jax.methods.configs import make_config, run_config
from cail_jax.parallel import Devices, compiler_options, warn_of_an_idle_accelerator
from cail_jax.runs.assemble import make_environment, make_learner, with_backend
from cail_jax.runs.folder import with_stored_backend
from cail_jax.runs.train import train


def first_state(learner):
    """The shapes of one device's state."""
    init = learner.devices.map(functools.partial(DeviceSource(learner.source.env).init, learner))
    mapped = jax.eval_shape(init, np.zeros((learner.devices.count, 2), np.uint32))
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), mapped)
    return state._replace(agent=jax.eval_shape(learner.init_agent, state.agent))


def test_the_papers_whole_iteration_lowers_for_cuda_and_tpu_and_never_calls_the_host():
    settings = {"backend": "mjx", "num_devices": 2, "compute_dtype": "bfloat16"}
    config = run_config("cail", "cheetah_run", "paper", settings)
    learner = make_learner(config, make_environment(config))
    state, expert = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype),
        (first_state(learner), parts.noise_expert(config, learner.spec)),
    )
    both = jax.jit(learner.devices.map(iteration(learner)))
    for platform in ("cuda", "tpu"):
        text = jax.export.export(both, platforms=[platform])(state, expert).mlir_module()
        assert "all_reduce" in text and not re.search(
            r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text
        )
        assert all(scope in text for scope in ("physics", "camera", "reward_model", "critics", "actor"))
        assert {*re.findall(r"stablehlo\.convolution.*-> tensor<[\dx]+(\w+)>", text)} == {"bf16"}
        assert_precise(text, "physics")


def test_the_shift_gathers_except_on_a_tpu():
    images = np.zeros((2, 3, 8, 8, 3), np.uint8)
    traced = jax.jit(lambda key, x: random_shift(key, x, 4)).trace(np.zeros(2, np.uint32), images)
    gathers = [
        "stablehlo.gather" in traced.lower(lowering_platforms=(each,)).as_text()
        for each in ("cpu", "cuda", "tpu")
    ]
    assert gathers == [True, True, False]


@pytest.mark.parametrize(
    ("platform", "settings", "backend"),
    [
        ("cpu", {"num_envs": 4096}, "dm_control"),
        ("gpu", {}, "dm_control"),
        ("gpu", {"num_envs": 4096}, "mjx"),
        ("tpu", {"num_envs": 4096, "renderer": "opengl"}, "dm_control"),
    ],
)
def test_mjx_is_chosen_only_where_it_should_be_faster_and_a_run_keeps_its_choice(
    monkeypatch, tmp_path, platform, settings, backend
):
    environment = make_environment(make_config())
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr("cail_jax.runs.assemble.usable_cores", lambda: 16)
    assert with_backend(make_config(settings), environment).backend == backend
    write_run(tmp_path / "run", {1: 1})
    assert (
        with_backend(with_stored_backend(make_config(settings), tmp_path / "run"), environment).backend
        == "mjx"
    )


@pytest.mark.parametrize(
    ("answer", "extra"),
    [
        ("580.65.06, 9.0", "cuda13"),
        ("580.65.06, 7.0", "cuda"),
        ("550.54, 9.0", "cuda"),
        ("No devices were found", ""),
    ],
)
def test_make_installs_for_the_gpu_and_a_run_warns_if_it_is_idle(
    tmp_path, monkeypatch, capsys, answer, extra
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    command = ["make", "--dry-run", "bench", f"VENV={tmp_path}/venv", f"PYTHON={sys.executable}"]
    wanted = ",".join(["bench", extra]).strip(",")
    assert f'".[{wanted}]"' in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    warn_of_an_idle_accelerator()
    assert re.findall(r'pip install "\.\[(.*)\]"', capsys.readouterr().err) == extra.split()


@pytest.mark.parametrize("method", METHODS)
def test_every_methods_iteration_lowers_for_both_and_in_bfloat16_keeps_its_weights_in_float32(method):
    if method in GOALLESS:
        learner, expert = (
            probe_learner(probe_config(method, compute_dtype="bfloat16", shift_pad=1)),
            probe_expert(method),
        )
    else:
        config = goal_probe_config(method, compute_dtype="bfloat16", shift_pad=1)
        learner, expert = probe_learner(config, GoalProbe()), None
    state, metrics = lowered_for_both(jax.jit(iteration(learner)), first_state(learner), expert).out_info
    seen = jax.eval_shape(learner.source.env.seen, state.env)
    action = jax.eval_shape(learner.agent.act, learner.agent.policy(state.agent), seen)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((state.agent, metrics, action))} == {
        "float32",
        "int32",
    }


def test_bfloat16_gets_the_kernels_that_can_multiply_in_it():
    def has_them(**settings):
        devices, x = probe_learner(probe_config(**settings)).devices, np.ones((1, 256, 256), np.float32)
        return "ynn" in devices.compile(devices.map(lambda x: x @ x), x).as_text()

    assert has_them(compute_dtype="bfloat16")
    assert not has_them()


def test_a_replay_that_cannot_fit_is_refused_with_the_size_that_would(monkeypatch):
    def learner(steps):
        return probe_learner(probe_config(replay_agent_steps=steps, total_frames=10**9))

    monkeypatch.setattr(Devices, "memory_bytes", lambda _: 30_000_000)
    with pytest.raises(UserError, match=r"replay would take 16\.5 GB") as refusal:
        check_room(learner(10**8))
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    check_room(learner(most))
    with pytest.raises(UserError):
        check_room(learner(most + 8))
    replay = first_state(learner(most)).replay
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) == pytest.approx(
        24_000_000, rel=1e-3
    )


@pytest.mark.parametrize(("preset", "is_large"), [("quick", False), ("fast", False), ("paper", True)])
def test_a_cpu_saves_memory_only_for_large_batches(preset, is_large):
    devices = parts.learner_of(run_config("cail", "cartpole_swingup", preset)).devices
    assert devices.tuning.least_memory == is_large
    x = devices.replicate(np.eye(2, dtype=np.float32))
    assert (devices.compile(devices.map(lambda x: x @ x), x)(x) == x).all()


def test_xla_knows_the_options_for_a_gpu_and_a_users_flags_come_first(monkeypatch):
    options = compiler_options("gpu")
    assert jax.jit(lambda x: x + 1).lower(1).compile(options)(1) == 2  # It refuses an unknown one.
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer= --xla_gpu_enable_triton_gemm")
    left_out = options.keys() - compiler_options("gpu").keys()
    assert left_out == {"xla_gpu_enable_command_buffer", "xla_gpu_enable_triton_gemm"}


def test_an_accelerator_trains_on_while_its_pictures_are_drawn(tmp_path, monkeypatch):
    def film(video_writer, path, *_):
        # The first video is held until the last evaluation is in the log.
        deadline = time.monotonic() + 30
        while (tmp_path / "metrics.jsonl").read_text().count("eval_return_std") < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        path.touch()

    monkeypatch.setattr("cail_jax.runs.loop.can_overlap", lambda env: True)
    monkeypatch.setattr("cail_jax.runs.illustrate.film", film)
    train(run_config(TRIVIAL, "cartpole_swingup", "quick", TRIVIAL_CONFIG), tmp_path)
    assert {path.name for path in (tmp_path / "videos").iterdir()} == {"2000.mp4", "4000.mp4"}
