import threading
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lowering import iteration
from probe import FRAMES, Probe, probe_config, probe_expert, probe_learner, train_on_probe
from toy import TRIVIAL

from cail_jax.config.presets import EXPERT
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.tasks import TASKS
from cail_jax.errors import UserError
from cail_jax.methods.configs import run_config
from cail_jax.parallel import compile_for
from cail_jax.runs.assemble import make_learner

SHORT = {"total_frames": 800, "eval_every_frames": 400, "log_every_frames": 200}


class Corrupt(Probe):
    def step(self, x, action):
        x, reward = super().step(x, action)
        return x, 5 - 3 * reward


def same_weights(a, b):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, a[-1].agent, b[-1].agent)))


@pytest.mark.parametrize(
    ("method", "settings", "reads_reward"),
    [("cail", {"reward_timing": "collect"}, False), ("drqv2", {}, True)],
)
def test_only_drqv2_reads_the_true_reward(method, settings, reads_reward):
    config = probe_config(method, **SHORT, **settings)
    assert same_weights(train_on_probe(config), train_on_probe(config, Corrupt())) != reads_reward


def test_a_seed_fixes_the_run():
    first, again, other = (train_on_probe(probe_config(TRIVIAL, seed=seed, **SHORT)) for seed in (3, 3, 4))
    assert same_weights(first, again) and not same_weights(first, other)
    assert [report.row | {"wall_s": 0} for report in first] == [
        report.row | {"wall_s": 0} for report in again
    ]


def test_schedules_count_frames_and_updates_exactly():
    config = probe_config(
        TRIVIAL, total_frames=1000, eval_every_frames=300, action_repeat=2, updates_per_agent_step=0.1
    )
    rows = [report.row for report in train_on_probe(config) if report.episodes]
    assert [row["env_frames"] for row in rows] == [304, 608, 912, 1008]
    assert [row["updates"] for row in rows] == [0, 10, 25, 30]


@pytest.mark.parametrize(("ratio", "block"), [(0.5, 4), (0.3125, 1), (0.05, 1)])
def test_the_host_queues_exactly_the_updates_that_are_earned(ratio, block):
    learner = probe_learner(probe_config(TRIVIAL, updates_per_agent_step=ratio, warmup_frames=16))
    state, made = learner.start(), []
    iterate = learner.compile(state, None)
    for _ in range(12):
        state, totals = iterate(state, None)
        made.append(learner.devices.first(totals)[learner.total_names.index("updates")])
    earned = [int(ratio * 8 * max(0, step - 2)) for step in range(1, 13)]
    assert np.cumsum(made).tolist() == earned and learner.devices.first(state.updates) == earned[-1]
    assert learner.block_updates == block


def test_updates_are_queued_unasked_only_for_a_state_that_has_just_earned_them():
    learner = probe_learner(probe_config(TRIVIAL, updates_per_agent_step=0.5, warmup_frames=16))
    state, fresh = learner.start(), learner.start()
    iterate = learner.compile(state, None)
    for _ in range(5):
        state, _ = iterate(state, None)
    assert learner.devices.first(iterate(fresh, None)[0].updates) == 0
    state, _ = iterate(state, None)
    assert learner.devices.first(state.updates) == 16


def test_updates_pause_while_diverged_steps_have_emptied_replay():
    config = probe_config(TRIVIAL, updates_per_agent_step=0.5, warmup_frames=0, replay_agent_steps=80)
    learner, counted = probe_learner(config), []
    state = learner.start()
    iterate = learner.compile(state, None)
    for step in range(30):
        if 5 <= step < 25:
            state = state._replace(env=state.env._replace(physics=state.env.physics * np.nan))
        state, totals = iterate(state, None)
        counted.append(learner.devices.first(totals)[learner.total_names.index("updates")])
    assert [counted[4], counted[24], counted[29]] == [4, 0, 4]
    assert learner.devices.first(state.updates) == sum(counted)


def test_runs_of_different_lengths_share_their_programs_and_keep_their_own_schedules():
    def program_and_progress(total_frames):
        learner = probe_learner(probe_config("drqv2", total_frames=total_frames, replay_agent_steps=800))
        state = learner.devices.first(learner.start())._replace(agent_steps=np.int32(400))
        return jax.jit(iteration(learner)).lower(state, None).as_text(), learner._clock(state).progress

    (short, half), (long, tenth) = program_and_progress(800), program_and_progress(4000)
    assert short == long and [half, tenth] == pytest.approx([0.5, 0.1])


def test_a_reward_that_is_not_finite_stops_the_run():
    class Broken(Probe):
        def step(self, x, action):
            return super().step(x, action)[0], jnp.nan

    with pytest.raises(UserError, match="reward or hint was not finite"):
        train_on_probe(probe_config(TRIVIAL, **SHORT), Broken())


class Fragile(Probe):
    """Blows up whenever it goes left of `edge`."""

    def __init__(self, edge):
        self.edge = edge

    def step(self, x, action):
        x, reward = super().step(x, action)
        return jnp.where(x < self.edge, jnp.nan, x), jnp.where(x < self.edge, jnp.nan, reward)

    def observe(self, x):
        return x[None]


@pytest.mark.parametrize(("edge", "learns"), [(-0.5, True), (2, False)])
def test_diverged_environments_are_counted_and_reach_no_weight(edge, learns):
    config = probe_config("drqv2", observation="state", shift_pad=0, num_devices=2, **SHORT)
    reports = train_on_probe(config, Fragile(edge))
    diverged = sum(report.row.get("diverged", 0) for report in reports)
    assert (0 < diverged < 800) if learns else diverged == 800
    assert (reports[-1].row["updates"] > 0) == learns and reports[-1].row["eval_diverged"] > 0
    assert all(np.isfinite(weights).all() for weights in jax.tree.leaves(reports[-1].agent))


def test_the_host_steps_while_the_devices_update(monkeypatch):
    """The updates wait for the next step of the physics, so a host that waited for them would time out."""
    config = run_config(TRIVIAL, "cartpole_swingup", "paper", EXPERT, {"num_devices": 2, "warmup_frames": 0})
    learner, stepped, waits = (
        make_learner(config, MujocoEnvironment(TASKS["cartpole_swingup"], None)),
        threading.Event(),
        [],
    )
    learn = learner.learn

    def slow_learn(*args):
        jax.debug.callback(lambda: waits.append(stepped.wait(20)))
        return learn(*args)

    monkeypatch.setattr(learner, "learn", slow_learn)
    state = learner.start()
    iterate, step = learner.compile(state, None), learner.source.physics[0].step
    state, _ = iterate(state, None)
    monkeypatch.setattr(learner.source.physics[0], "step", lambda action: (step(action), stepped.set())[0])
    state, _ = jax.block_until_ready(iterate(state, None))
    assert waits == [True] * 4 and np.ravel(state.updates).tolist() == [16, 16]


@pytest.fixture(scope="module")
def on_four_devices():
    learner = probe_learner(probe_config(num_devices=4, warmup_frames=40, total_frames=400_000))
    return learner, learner.devices.replicate(probe_expert())


def test_iterations_compile_nothing_more_and_keep_devices_in_step(on_four_devices):
    learner, expert = on_four_devices
    state, compiled = learner.start(), []
    iterate = learner.compile(state, expert)
    assert sorted(np.ravel(state.env.elapsed)) == [i * FRAMES // 8 for i in range(8)]
    assert len(np.unique(state.env.physics)) == 8

    def listen(event, duration, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for _ in range(2 * FRAMES):
            old = state
            with jax.transfer_guard_host_to_device("disallow"):
                state, _ = jax.block_until_ready(iterate(state, expert))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled
    assert old.replay.images.is_deleted()
    assert np.ravel(state.updates).tolist() == [70] * 4
    for on_each in jax.tree.leaves(jax.device_get(state.agent)):
        assert (on_each == on_each[0]).all()


def test_the_iteration_neither_calls_the_host_nor_copies_replay(on_four_devices):
    learner, expert = on_four_devices
    state, iterate = learner.start(), learner.devices.map(iteration(learner), donate=(0,))
    program = compile_for(iterate, state, expert)
    assert "callback" not in iterate.lower(state, expert).as_text()
    assert program.memory_analysis().temp_size_in_bytes < state.replay.images.nbytes / 4 / 2


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator compiles first")
def test_other_work_goes_on_while_a_program_compiles_and_its_error_is_raised():
    both = threading.Barrier(2, timeout=60)
    function = mock.Mock()
    function.lower.return_value.compile.side_effect = lambda options: (both.wait(), "program")[1]
    assert compile_for(function, meanwhile=both.wait) == "program"
    with pytest.raises(ZeroDivisionError):
        compile_for(jax.jit(jnp.sin), 1.0, meanwhile=lambda: 1 / 0)
