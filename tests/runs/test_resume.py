"""A run that is stopped and started again ends as an unbroken one does."""

import functools
import json
import os
import signal
import time
import tracemalloc

import jax
import numpy as np
import pytest
from probe import probe_config, probe_learner, probe_loop
from toy import TRIVIAL

from cail_jax.envs.host import HostPhysics
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.tasks import TASKS
from cail_jax.errors import Stopped, UserError
from cail_jax.learning import snapshots
from cail_jax.methods.configs import make_config
from cail_jax.runs import resume
from cail_jax.runs.assemble import make_learner
from cail_jax.runs.checkpoint import Checkpoints, load_part, load_weights
from cail_jax.runs.folder import read_config, read_rows
from cail_jax.runs.writer import RunWriter, check_usable

SHORT = {"total_frames": 800, "eval_every_frames": 400, "log_every_frames": 200}


@functools.cache
def traced_once(method, **settings):
    """A learner holds programs and no state, so loops can share one."""
    return probe_learner(probe_config(method, **SHORT | settings))


def new_loop(method, **settings):
    return probe_loop(probe_config(method, **SHORT | settings), traced_once(method, **settings))


def stop_at(env_frames, loop, folder, number=signal.SIGTERM):
    reports = []
    with pytest.raises(Stopped) as stop, resume.saving([folder], loop, 1000) as save:

        def between():
            if loop.env_frames == env_frames:
                os.kill(os.getpid(), number)
            return save()

        for report in loop.reports(between):
            reports.append(report)
    assert stop.value.exit_status == 128 + number
    return reports


def timeless(reports):
    return [report.row | {"wall_s": 0} for report in reports]


@pytest.mark.parametrize(("method", "number"), [("drqv2", signal.SIGTERM), ("bc", signal.SIGINT)])
def test_a_signal_between_two_rows_loses_nothing(tmp_path, method, number):
    handler, first, second = signal.getsignal(number), new_loop(method), new_loop(method)
    before = stop_at(536, first, tmp_path, number)
    resume.restore([tmp_path], second)
    unbroken, after = list(first), list(second)
    assert timeless(after) == timeless(unbroken) and after[0].row["env_frames"] == 600
    jax.tree.map(np.testing.assert_array_equal, after[-1].agent, unbroken[-1].agent)
    assert after[0].row["wall_s"] > before[-1].row["wall_s"] and signal.getsignal(number) is handler


def test_an_accelerator_trains_on_while_it_evaluates_and_a_stop_loses_no_row(tmp_path, monkeypatch):
    in_turn = list(new_loop(TRIVIAL))
    monkeypatch.setattr("cail_jax.runs.loop.can_overlap", lambda env: True)
    first, second, seen_at = new_loop(TRIVIAL), new_loop(TRIVIAL), []

    def evaluate(policy, seed, usual=first.evaluate):
        deadline = time.monotonic() + 60
        while first.env_frames < 640 and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)
        seen_at.append(first.env_frames)
        return usual(policy, seed)

    first.evaluate = evaluate
    before = stop_at(640, first, tmp_path)
    resume.restore([tmp_path], second)
    reports = before + list(second)
    assert seen_at == [640] and timeless(reports) == timeless(in_turn)
    jax.tree.map(np.testing.assert_array_equal, *([x.agent for x in run] for run in (reports, in_turn)))


def test_a_run_that_diverges_still_reports_the_evaluation_before(monkeypatch):
    monkeypatch.setattr("cail_jax.runs.loop.can_overlap", lambda env: True)
    loop, reports = new_loop(TRIVIAL), []

    def evaluate(*args, usual=loop.evaluate):
        time.sleep(0.5)
        return usual(*args)

    def between():
        if loop.env_frames > 400:
            raise UserError("training diverged")

    loop.evaluate = evaluate
    with pytest.raises(UserError):
        for report in loop.reports(between):
            reports.append(report)
    assert reports[-1].episodes and reports[-1].row["env_frames"] == 400


def test_a_run_goes_on_with_another_number_of_devices_and_names_a_damaged_save(tmp_path):
    first, second = new_loop(TRIVIAL, num_devices=2), new_loop(TRIVIAL)
    stop_at(536, first, tmp_path)
    resume.restore([tmp_path], second)
    saved, restored = (loop.snapshots()[0] | {"clock": 0} for loop in (first, second))
    jax.tree.map(np.testing.assert_array_equal, saved, restored)
    assert list(second)[-1].row["updates"] == 100
    for path in (tmp_path / "resume/536/state").rglob("0.0.0"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match=r"damaged.*to start the run again"):
        resume.restore([tmp_path], second)


@pytest.mark.parametrize("task", ["cartpole_swingup", "walker_walk", "quadruped_run"])
def test_the_hosts_physics_goes_on_exactly_through_contacts_and_new_episodes(task):
    environment = MujocoEnvironment(TASKS[task], None)
    first, second = (HostPhysics(environment, 2, jax.random.PRNGKey(0), [480, 430, 0]) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (80, 3, environment.action_dim))
    for action in actions[:60]:
        first.step(action)
    second.restore(first.snapshot())
    feeds = [[physics.step(action) for action in actions[60:]] for physics in (first, second)]
    assert sum(feed.ended.sum() for feed in feeds[0]) == 1
    jax.tree.map(np.testing.assert_array_equal, *feeds)


def test_a_save_reads_replay_in_place_and_lets_go_of_it(tmp_path, caplog):
    loop = new_loop(TRIVIAL, total_frames=10**7, replay_agent_steps=500_000)
    images = loop._state.replay.images
    address, size = images.unsafe_buffer_pointer(), images.nbytes
    tracemalloc.start()
    try:
        with resume.saving([tmp_path], loop, 0) as save:
            save()
            peak = tracemalloc.get_traced_memory()[1]
            next(iter(loop))
    finally:
        tracemalloc.stop()
    assert resume.latest(tmp_path / "resume") and peak < 0.3 * size
    assert all(record.name.startswith("cail_jax.") for record in caplog.records)
    assert loop._state.replay.images.unsafe_buffer_pointer() == address


def test_continuing_writes_replay_in_place_a_piece_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_PIECE_BYTES", 35_000)
    first, second = new_loop(TRIVIAL), new_loop(TRIVIAL)
    stop_at(792, first, tmp_path)
    address, parts = second._state.replay.images.unsafe_buffer_pointer(), []
    monkeypatch.setattr(resume, "load_part", lambda *args: parts.append(load_part(*args)) or parts[-1])
    resume.restore([tmp_path], second)
    images = second._state.replay.images
    assert images.unsafe_buffer_pointer() == address and images[0, 0, 100].any()
    assert max(part.nbytes for part in parts if part.dtype == np.uint8) <= 35_000 < images.nbytes / 5
    np.testing.assert_array_equal(images, first._state.replay.images)


def test_rows_past_the_save_and_a_row_cut_short_are_forgotten(tmp_path):
    rows = [{"env_frames": frames, "wall_s": 0.1 + frames} for frames in (10, 20, 30)]
    (tmp_path / "config.json").touch()
    check_usable(tmp_path, make_config())
    writer = RunWriter(tmp_path, make_config())
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"env_fr')
    writer.rewind(20)
    writer.log(rows[2])
    writer.close()
    assert read_rows(tmp_path) == writer.rows == rows and read_config(tmp_path) == make_config()


def test_a_folder_takes_one_process_and_one_config(tmp_path):
    writer = RunWriter(tmp_path, make_config({"backend": "mjx"}))
    with pytest.raises(UserError, match="another process"):
        RunWriter(tmp_path, make_config({"backend": "mjx"}))
    writer.close()
    with pytest.raises(UserError, match="seed '0', not '1', backend 'mjx', not 'dm_control'"):
        RunWriter(tmp_path, make_config({"seed": 1, "backend": "dm_control"}))
    RunWriter(tmp_path, make_config({"num_devices": 2, "save_every_s": 5})).close()


def test_a_second_attempt_keeps_the_furthest_policy_until_it_gets_there(tmp_path):
    found = []
    for env_frames, weight in [(20, 1.0), (10, 2.0), (20, 3.0), (30, 4.0)]:
        checkpoints = Checkpoints(tmp_path / "checkpoints")
        checkpoints.save(env_frames, policy={"w": np.array([weight])})
        checkpoints.close()
        policy, at = load_weights(tmp_path, "policy", {"w": np.zeros(1)})
        found.append((at, policy["w"].item()))
    assert found == [(20, 1), (20, 1), (20, 3), (30, 4)]


@pytest.mark.parametrize("source", ["device", "host", "offline"])
def test_a_run_that_loses_all_since_its_last_save_at_random_moments_ends_as_an_unbroken_one(tmp_path, source):
    """A kill leaves what is on the disk, so each attempt here is abandoned without a last save."""
    method = {"device": "drqv2", "host": TRIVIAL, "offline": "bc"}[source]
    settings = (
        SHORT | {"observation": "state", "eval_episodes": 1, "action_repeat": 4}
        if source == "host"
        else SHORT
    )
    config, rng = probe_config(method, **settings), np.random.default_rng(0)
    learner = (
        make_learner(config, MujocoEnvironment(TASKS["finger_spin"], None))
        if source == "host"
        else traced_once(method)
    )
    loop = probe_loop(config, learner)
    start = jax.tree.map(np.array, loop.snapshots())
    unbroken = list(loop)[-1]

    class Killed(Exception):
        pass

    def between():
        if rng.random() < 5 / learner.iterations:
            save()
        if rng.random() < 3 / learner.iterations:
            raise Killed

    reports, kills = None, 0
    while not reports:
        loop.restore(start)
        resume.restore([tmp_path], loop)
        try:
            with resume.saving([tmp_path], loop, 0) as save:
                reports = list(loop.reports(between))
        except Killed:
            kills += 1
    assert kills > 1 and timeless(reports[-1:]) == timeless([unbroken]) and unbroken.row["updates"] > 20
    jax.tree.map(np.testing.assert_array_equal, reports[-1].agent, unbroken.agent)
