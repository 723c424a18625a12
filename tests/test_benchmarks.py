"""The benchmarks count what they should. No test here depends on a speed."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import baseline
import compile_gpu
import jax
import jax.numpy as jnp
import numpy as np
import probe
import pytest
import scaling
import suite
import throughput
import toy
from conftest import needs_opengl
from lowering import assert_precise, lowered_for_both

from cail_jax import losses, parallel
from cail_jax.bench import parts, timing
from cail_jax.bench import suite as bench
from cail_jax.bench.flags import DOMAINS, add_bench_flags
from cail_jax.cli import main
from cail_jax.learning.learner import LearnerState
from cail_jax.methods.configs import run_config
from cail_jax.runs.assemble import make_environment, make_learner

TOY = toy.CAMERA | toy.NETWORKS | {"batch_size": 4, "num_envs": 2, "num_devices": 1, "goal_hidden_layers": 1}


def frames_a_call(row):
    return row["frames_per_s"] * row["ms"] / 1000


@pytest.mark.parametrize(("call_s", "rounds"), [(1 / 64, 5), (2, 4), (8, 1)])
def test_a_timing_leaves_out_the_first_call_and_waits_for_queued_work(monkeypatch, call_s, rounds):
    now, queued = [0], [100]

    def wait():
        now[0] += sum(queued)
        queued.clear()

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    row = timing.timed(lambda: queued.append(call_s), 1, 4, wait)
    assert row == dict.fromkeys(["ms", "ms_min", "ms_max"], 1e3 * call_s) | {
        "rounds": rounds,
        "frames_per_s": 4 / call_s,
    }


@pytest.mark.parametrize("backend", ["mjx", "dm_control"])
def test_throughput_times_every_stage(backend):
    config = probe.probe_config(toy.TRIVIAL, warmup_frames=0, observation="state")
    learner = make_learner(config, probe.Probe() if backend == "mjx" else make_environment(config))
    stages = throughput.measure(learner, None, seconds=0.01)["stages"]
    frames = {name: frames_a_call(stage) for name, stage in stages.items()}
    assert frames == pytest.approx({"physics": 8, "camera": 8, "collect": 8, "update": 4, "loop": 8})


def test_scaling_grows_one_thing_at_a_time_and_samples_all_of_replay():
    cases = scaling.cases("quick", 3, TOY | {"replay_agent_steps": 40}).values()
    learners = [scaling.prepared(*case)[0] for case in cases]
    replays = [learner.replay for learner in learners]
    assert [replay.rows for replay in replays] == [20, 200, 20, 20]
    assert [(each.iterations, len(each.seeds)) for each in learners] == [
        (200, 1),
        (200, 1),
        (2000, 1),
        (200, 3),
    ]
    state = LearnerState(*[None] * 7)._replace(replay=replays[0].init(np.zeros((2, 1), np.uint8), 1))
    full = scaling.filled(state).replay
    assert (full.steps - replays[0].oldest_step(full)).tolist() == [19, 19]


def planned(*words):
    parser = argparse.ArgumentParser()
    add_bench_flags(parser)
    return bench.plan(parser.parse_args(words, argparse.Namespace(settings=TOY)))


@pytest.fixture
def lowered(monkeypatch):
    """Each program that the benchmark compiles is also lowered for CUDA and TPU, and its text kept here."""
    texts = []

    def compile_for(function, *args, usual=parts.compile_for, **options):
        texts.append(lowered_for_both(jax.jit(function), *args).as_text(debug_info=True))
        return usual(function, *args, **options)

    monkeypatch.setattr(parts, "compile_for", compile_for)
    monkeypatch.setattr(parallel, "compile_for", compile_for)
    return texts


def test_the_command_writes_its_table_plot_and_trace_and_warns_of_a_busy_machine(
    tmp_path, monkeypatch, capsys, lowered
):
    monkeypatch.setattr(bench, "in_subprocess", lambda function, *args: function(*args))
    monkeypatch.setattr(bench.os, "getloadavg", lambda: (1e4, 0, 0))
    flags = "--trace --json --seconds=0.01 --tasks=cartpole_swingup"
    flags += " --methods=drqv2 --loop-method=drqv2 --preset=paper"
    settings = toy.flags(toy.read_by("drqv2", TOY))
    assert main(["bench", *settings, f"--out={tmp_path}", *flags.split()]) == 0
    report, printed = json.loads((tmp_path / "results.json").read_text()), capsys.readouterr()
    assert report == json.loads(printed.out.splitlines()[-1]) and "the machine was busy" in printed.err
    rows = {row["stage"]: row for row in report["rows"]}
    framed = ["physics", "camera", "environment", "update", "loop"]
    assert set(rows) == {*framed, *losses.__all__, "matmul", "plain", "chunked", "unfolded"}
    assert rows["update"]["matmul_share"] > 0 and len(lowered) == len(losses.__all__) + 9
    assert [frames_a_call(rows[stage]) for stage in framed] == pytest.approx([4] * 5)
    assert "jax" in report["software"] and report["hardware"] in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").stat().st_size and list((tmp_path / "trace").rglob("*.xplane.pb"))


def test_the_loop_is_timed_on_every_domain_and_a_goal_method_on_a_goal_task():
    assert [job.ours[1].task for job in planned("--only", "loop")] == list(DOMAINS)
    function, *args = planned("--only", "updates", "--methods", "td_infonce", "--seconds", "0.01")[-1].ours
    assert frames_a_call(function(*args)["update"]) == pytest.approx(16)


def test_an_encoder_without_convolutions_has_none_to_time(capsys):
    assert main(["bench", "--only", "convolutions", "--config.encoder=patch"]) == 2
    assert "no convolutions" in capsys.readouterr().err


def test_the_environments_are_timed_on_mjx_too(tmp_path, lowered):
    rows = parts.environments(
        run_config(
            "cail", toy.write_puck(tmp_path), "paper", TOY, {"backend": "mjx", "observation": "state"}
        ),
        0.01,
    )
    assert {stage: frames_a_call(row) for stage, row in rows.items()} == pytest.approx(
        {"physics": 4, "environment": 4}
    )
    _reset, *steps = lowered
    assert len(steps) == 2
    for text in steps:
        assert_precise(text, "physics")


def test_ratios_are_to_the_baseline_of_the_same_task_or_method():
    def run(function, *args):
        if function is suite.baseline:
            return {args[0]: {"frames_per_s": len(args[1])}}
        stage, rate = (
            ("environment", args[0].num_envs) if function is parts.environments else (function.__name__, 60)
        )
        return {
            stage: {"frames_per_s": rate}
            | {"matmul": {"gflop_per_s": 200}, "update": {"gflop_per_s": 50}}.get(stage, {})
        }

    words = "--only environments updates --tasks finger_spin hopper_hop --envs 33 --methods cail bc"
    jobs = planned(*words.split())
    rows = list(bench.measure(map(suite.with_baseline, jobs), run))
    assert {row["of"]: row["ratio"] for row in rows if "ratio" in row} == pytest.approx(
        {"finger_spin x 2": 2 / 11, "hopper_hop x 2": 0.2, "finger_spin x 33": 3, "cail": 15}
    )
    assert [row["matmul_share"] for row in rows if "matmul_share" in row] == [0.25, 0.25]


def test_opengl_is_chosen_before_the_baselines_first_process_starts(monkeypatch, tmp_path):
    seen = []
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setattr(suite, "check_baseline", lambda args: seen.append(os.environ.get("MUJOCO_GL")))
    monkeypatch.setattr(bench, "run", lambda *args: None)
    assert suite.main([f"--out={tmp_path}"]) == 0 and seen == [suite.default_platform()]


def test_what_would_stall_a_gpu_is_counted_in_a_compiled_program():
    def stalling(ring, count):
        jax.debug.callback(print, count)
        total = jax.lax.fori_loop(0, count, lambda i, total: total + ring[i], jnp.uint8(0))
        total = jax.lax.cond(total > 3, lambda: jnp.sort(ring)[1], lambda: total)
        return ring.at[total].set(1), ring

    def smooth(ring, count):
        return jax.lax.fori_loop(0, 5, lambda i, ring: ring.at[i].set(ring[count]), ring)

    def stalls(function):
        hlo = jax.jit(function, donate_argnums=0).lower(np.zeros(99, np.uint8), 2).compile().as_text()
        return [bool(compile_gpu.counts(hlo, (99,))[name]) for name in compile_gpu.STALLS]

    assert stalls(stalling) == [True] * 4 and stalls(smooth) == [False] * 4


PYTHON_WITHOUT_PICTURES = f"""#!/bin/sh
if [ "$1 $2" = "-m cail_jax" ]; then shift 2; exec {shlex.join(toy.PYTHON)} "$@"; fi
exec {shlex.quote(sys.executable)} "$@"
"""


def test_the_script_for_an_accelerator_runs_each_kind_of_step_to_its_end(tmp_path):
    script, python = Path(suite.__file__).with_name("accelerator.sh"), tmp_path / "python"
    python.write_text(PYTHON_WITHOUT_PICTURES)
    python.chmod(0o700)
    environment = os.environ | {"OUT": str(tmp_path), "PYTHON": str(python)}
    (tmp_path / "fast").write_text("in the way")
    trivial = [f"--method={toy.TRIVIAL}", f"--task={toy.PUCK}", *toy.flags(toy.TRIVIAL_CONFIG)]
    steps = [
        (["tests", "-q", "-n0", "-k", "test_encoder_inputs"], 0, " passed"),
        (
            ["bench", "batch_size=4", "--only", "losses", "--seconds=0.01"],
            0,
            "| goal_actor_loss |",
        ),
        (["paper", *trivial], 0, "4,000 frames in"),
        (["fast"], 2, "fast already exists"),
    ]
    for words, status, said in steps:
        result = subprocess.run([script, *words], env=environment, capture_output=True, text=True)
        assert result.returncode == status and said in result.stdout + result.stderr, result.stderr
    assert json.loads((tmp_path / "paper/config.json").read_text())["preset"] == "paper"


@needs_opengl
def test_the_baselines_environment_stacks_new_images_last():
    env = baseline.Environment(run_config("cail", "cheetah_run", "paper"))
    first = env.observation
    second, ended = env.step(np.ones(6))
    assert first.shape == (9, 84, 84) and not ended
    assert (second[:6] == first[3:]).all() and (second[6:] != first[6:]).any()


def test_the_baselines_contrastive_losses_are_ours():
    torch = pytest.importorskip("torch")
    from torch_agent import calibrated_contrast

    views = np.random.default_rng(0).normal(size=(3, 5, 7))
    expert, agent = torch.tensor(views[0]), torch.tensor(np.vstack(views[1:]))
    ours = (
        losses.calibrated_sup_con(*views, alpha=0.3, temperature=0.1),
        losses.info_nce(*views[1:], temperature=0.1),
    )
    theirs = calibrated_contrast(expert, agent, 0.3, 0.1), calibrated_contrast(expert[:0], agent, 0, 0.1)
    np.testing.assert_allclose(theirs, ours, rtol=1e-5)


def test_losses_alone_make_no_plot_and_a_preset_is_refused(tmp_path, capsys):
    assert not bench.plot("", [{"stage": "info_nce", "ms": 1}])
    assert suite.main(["preset=quick", f"--out={tmp_path}"]) == 2
    assert "preset cannot be set" in capsys.readouterr().err and not list(tmp_path.iterdir())
