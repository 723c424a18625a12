"""Several seeds in one program are the runs that each would be alone."""

import functools
import json
import shutil
import signal
from unittest import mock

import jax
import numpy as np
import pytest
import toy
from lowering import iteration
from probe import probe_config, probe_expert, probe_learner, probe_loop
from records import tables_of

from cail_jax.cli import main
from cail_jax.errors import UserError
from cail_jax.learning import learner as learning
from cail_jax.parallel import call_by_parts, compile_for
from cail_jax.runs import resume
from cail_jax.runs.folder import read_config, read_rows, read_summary
from cail_jax.runs.loop import Loop

SEEDS = (5, 0, 2)
# Few updates, so that differences of rounding stay small.
SHORT = {"total_frames": 440, "log_every_frames": 200, "eval_episodes": 4}
TOY = {
    "total_frames": 1536,
    "warmup_frames": 1024,
    "log_every_frames": 256,
    "action_repeat": 8,
    "num_envs": 4,
}


def assert_close(rows, expected):
    assert len(rows) == len(expected)
    for row, other in zip(rows, expected, strict=True):
        assert row | {"wall_s": 0} == pytest.approx(other | {"wall_s": 0}, rel=2e-3, abs=1e-4)


def loop_of(method, seeds, **settings):
    config = probe_config(method, **SHORT | settings)
    return probe_loop(config, probe_learner(config, seeds=seeds))


def train(out, *words):
    return main([*toy.trivial_words(out, **TOY), *words])


@pytest.mark.parametrize(("method", "frames"), [("cail", 440), ("bc", 40), ("rot", 440)])
def test_a_seed_has_the_metrics_that_it_has_alone(method, frames):
    together = list(loop_of(method, SEEDS, total_frames=frames))
    alone = [report.row for report in loop_of(method, (), seed=2, total_frames=frames)]
    assert_close([report.row for report in together if report.seed == 2], alone)
    finals = [report.row for report in together[-3:]]
    assert len({row["wall_s"] for row in finals}) == 1
    assert len({row["eval_return"] for row in finals}) == 3 and finals[0]["updates"] > 5


def test_replay_is_not_copied_and_rare_work_is_still_skipped():
    found = []
    for seeds in [(), SEEDS]:
        learner = probe_learner(probe_config(total_frames=400_000), seeds=seeds)
        args = learner.start(), learner.devices.replicate(probe_expert())
        iterate = learner.devices.map(iteration(learner), donate=(0,))
        found.append(str(jax.make_jaxpr(iterate)(*args)).count(" cond["))
    assert found[0] == found[1] >= 2
    spare = compile_for(iterate, *args).memory_analysis().temp_size_in_bytes
    assert spare < args[0].replay.images.nbytes / 3 / 2


def test_no_weights_come_from_a_batched_qr_which_can_deadlock():
    learner = probe_learner(probe_config(), seeds=SEEDS)
    init, keys = learner.devices.map(functools.partial(learner.source.init, learner)), learner.first_keys()
    assert "@lapack_" not in init.lower(keys).as_text()
    with mock.patch.object(learning, "call_by_parts", wraps=call_by_parts) as call:
        learner.start()
    assert [np.shape(each.args[1]) for each in call.call_args_list] == [(2,)] * 3


def test_weights_that_are_made_by_parts_are_those_of_one_program():
    init, key = probe_learner(probe_config()).init_agent, jax.random.PRNGKey(0)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-6), call_by_parts(init, key), init(key)
    )


def test_a_seed_left_by_itself_stays_on_one_device():
    config = probe_config(num_devices=0)
    assert [probe_learner(config, seeds=seeds).devices.count for seeds in [(), (3,), SEEDS]] == [4, 1, 1]


def test_a_seed_that_diverges_is_named():
    loop = loop_of("drqv2", SEEDS)
    snapshots = loop.snapshots()
    common = snapshots[2]["common"]
    agent = jax.tree.map(lambda x: x * np.float32("nan") if x.dtype == np.float32 else x, common.agent)
    snapshots[2]["common"] = common._replace(agent=agent)
    loop.restore(snapshots)
    with pytest.raises(UserError, match="of seed 2"):
        list(loop)


def test_each_seed_leaves_a_run_folder_that_goes_on_alone_or_with_others(tmp_path, monkeypatch, capsys):
    assert train(tmp_path / "alone", "--seed", "3") == 0
    wait = Loop._wait

    def wait_and_signal(loop, in_flight):
        if loop.env_frames == 1184:
            signal.raise_signal(signal.SIGTERM)
        wait(loop, in_flight)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_wait", wait_and_signal)
        assert train(tmp_path / "runs", "--seeds", "7", "3") == 143
    assert resume.saved_at(tmp_path / "runs/seed-3") == resume.saved_at(tmp_path / "runs/seed-7") == 1184
    shutil.copytree(tmp_path / "runs/seed-3", tmp_path / "parted")
    assert train(tmp_path / "parted", "--seed", "3") == 0
    capsys.readouterr()
    assert train(tmp_path / "runs", "--seeds", "3", "1", "7") == 0
    assert capsys.readouterr().err.count("continuing from frame 1,184") == 1
    for run in ("parted", "runs/seed-3"):
        assert_close(read_rows(tmp_path / run), read_rows(tmp_path / "alone"))
    for seed, at_once in [(3, 2), (1, 1), (7, 2)]:
        run = tmp_path / f"runs/seed-{seed}"
        summary = read_summary(run)
        assert (read_config(run).seed, summary["seed"], summary["seeds_at_once"]) == (seed, seed, at_once)
        assert {path.name for path in run.iterdir()} == {path.name for path in (tmp_path / "alone").iterdir()}
    assert main(["eval", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(summary["eval_return"])
    assert main(["report", str(tmp_path / "runs")]) == 0
    assert tables_of(tmp_path / "runs/report")["Time and memory"][-1][2] == "cpu, cpu shared by 2 seeds"
    assert train(tmp_path / "alone", "--seeds", "0", "1") == 2
    assert "one run's folder" in capsys.readouterr().err
    assert train(tmp_path / "runs", "--seed", "3") == 2
    assert "one of its folders" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--seeds 1 2 1", "repeats a seed"),
        ("--seeds 0,1", "--seeds must be a whole number"),
        ("--seeds 0 1 --config.num_devices=2", "share one device"),
    ],
)
def test_mistakes_leave_nothing(tmp_path, capsys, words, cause):
    assert train(tmp_path / "runs", *words.split()) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "runs").exists()
