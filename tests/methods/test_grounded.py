"""What `grounded` may read, what it computes, and how a run that reads its own state is labelled."""

import csv
import dataclasses
import json

import jax
import mujoco
import numpy as np
import pytest
import toy
from probe import SIZE, first_weights, probe_agent, probe_config, probe_expert, segments
from records import tables_of, write_run

import cail_jax
from cail_jax.cli import main
from cail_jax.demos.drawing import with_frames
from cail_jax.demos.format import Demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.snapshot import Snapshot
from cail_jax.parallel import Devices, compile_for
from cail_jax.render.camera import Camera
from cail_jax.types import Batch, Clock

KEY, ROWS = jax.random.PRNGKey(0), 16
TRUE_REWARD = "reward=lambda model, data: data.qpos[0]"


def train(folder, demos, task_words=TRUE_REWARD):
    folder.mkdir()
    toy.write_puck(folder)
    task = folder / "puck.py"
    task.write_text(task.read_text().replace(TRUE_REWARD, task_words))
    save_demos(demos, folder / "demos.npz")
    settings = {"encoder_widths": (4, 4, 8), "total_frames": 4000, "eval_every_frames": 4000}
    config = toy.read_by("grounded", toy.CONFIG) | settings
    config |= {"method": "grounded", "task": task, "demos": str(folder / "demos.npz")}
    cail_jax.train(config | {"encoder": "patch", "out": folder / "run"}, allow_renderer_gap=True)
    return folder / "run"


@pytest.fixture(scope="module")
def demos():
    rng = np.random.default_rng(0)
    qpos, qvel = rng.uniform(-1, 1, (2, 2, 21, 1))
    action, reward = rng.uniform(-1, 1, (2, 20, 1)), rng.uniform(size=(2, 20))
    return Demos("puck", 50, np.array([20, 20]), qpos, qvel, action=action, reward=reward)


@pytest.fixture(scope="module")
def run(tmp_path_factory, demos):
    return train(tmp_path_factory.mktemp("grounded") / "clean", demos)


def is_same(first, second):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, toy.agent(first), toy.agent(second))))


def test_the_experts_actions_states_and_rewards_and_the_true_reward_change_no_weight(run, demos, tmp_path):
    environment = open_environment(str(run.parent / "puck.py"), Camera(12, 1, False, False), "raycast")
    wrong = {"qpos": None, "qvel": None, "action": -demos.action, "reward": -demos.reward}
    frames = dataclasses.replace(with_frames(demos, environment), **wrong)
    other = train(tmp_path / "corrupt", frames, "reward=lambda model, data: 7 - data.qvel[0]")
    assert is_same(run, other) and toy.rows(run)[-1]["eval_return"] != toy.rows(other)[-1]["eval_return"]
    assert toy.rows(run)[-1]["updates"] == 15


def test_the_agents_own_state_does_change_the_weights(run, demos, tmp_path):
    state = "visible_state=lambda model, data: jax.numpy.hstack([data.qvel, data.qvel])"
    assert not is_same(run, train(tmp_path / "blind", demos, f"{TRUE_REWARD}, {state}"))


def test_its_policy_takes_pixels_alone_and_its_records_say_what_it_read(run, capsys):
    seen = np.random.default_rng(0).integers(0, 256, (4, 3, 12, 12, 3), np.uint8)
    assert np.ptp(jax.vmap(cail_jax.load_policy(run))(seen)) > 0
    summary = json.loads((run / "summary.json").read_text())
    assert main(["eval", str(run), "--json"]) == 0
    played = json.loads(capsys.readouterr().out)
    assert summary["reads_own_state"] is played["reads_own_state"] is True
    assert played["return_mean"] == pytest.approx(summary["eval_return"], rel=1e-3)


def test_a_report_marks_runs_that_read_their_state_and_pools_them_with_no_others(tmp_path, capsys):
    returns = {500_000: 100, 1_000_000: 200}
    write_run(tmp_path / "a", returns)
    write_run(tmp_path / "b", {500_000: 700, 1_000_000: 900}, seed=1, critic_input="state")
    write_run(tmp_path / "c", returns, "grounded")
    assert main(["report", str(tmp_path)]) == 0
    tables, labels = tables_of(tmp_path / "report"), ["cail", "cail [own state] †", "grounded [own state] †"]
    for title, column in [("Returns", 1), ("Share of the expert's return", 0), ("Time and memory", 1)]:
        assert [row[column].replace("\\", "") for row in tables[title][1:]] == labels
    assert [row[5:7] for row in tables["Returns"][1:3]] == [
        ["837 ± 23", "200 (1 seed)"],
        ["\N{EN DASH}", "900 (1 seed)"],
    ]
    records = csv.DictReader((tmp_path / "report/returns.csv").read_text("utf-8").splitlines())
    assert {(row["label"], row["reads_own_state"]) for row in records} == {
        ("cail", "false"),
        ("cail [own state]", "true"),
        ("grounded [own state]", "true"),
    }
    assert "[own state] Trained on the agent's own state" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method grounded --config.critic_input=observation", "critics of grounded read the state"),
        ("--method bc --config.critic_input=state", "drqv2, not by bc"),
        (
            "--method drqv2 --config.critic_input=state --config.observation=state --config.shift_pad=0",
            "pixels",
        ),
        ("--method grounded --config.encoder_widths=8,8", "three layers"),
        ("--method grounded --config.early_expert_share=1", "up to 0.9"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused(tmp_path, capsys, flags, message):
    assert main(["train", "--task", "walker_walk", "--out", str(tmp_path / "run"), *flags.split()]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_the_fingers_visible_state_changes_as_its_picture_does():
    environment = open_environment("finger_spin", Camera(24, 1, False, False), "raycast")
    qpos, data = (
        np.array([[0.3, -0.5, 0.4 + turn] for turn in (0, np.pi, np.pi / 2)]),
        mujoco.MjData(environment.model),
    )
    states = np.array([environment.state(Snapshot.of(data)._replace(qpos=each)) for each in qpos])
    for first, same, other in (states, environment.renderer.draw_all(qpos).astype(float)):
        assert np.abs(first - same).mean() < 0.05 * np.abs(first - other).mean()


def visible_state(task, qpos):
    environment = open_environment(task, None, "raycast")
    data = mujoco.MjData(environment.model)
    data.qpos = qpos
    mujoco.mj_forward(environment.model, data)
    return np.asarray(environment.state(Snapshot.of(data)))


def test_the_quadrupeds_visible_state_says_which_way_it_has_tipped():
    left, right = (
        visible_state("quadruped_run", [3, 4, 2, np.cos(roll / 2), np.sin(roll / 2), 0, 0, *np.zeros(16)])
        for roll in (1, -1)
    )
    np.testing.assert_allclose(left[28:34], [0, np.sin(1), np.cos(1), 1, 0, 2], atol=1e-6)
    np.testing.assert_allclose(right[28:34], [0, -np.sin(1), np.cos(1), 1, 0, 2], atol=1e-6)


def batch():
    rng = np.random.default_rng(0)
    seen = rng.integers(0, 256, (2, ROWS, 2, SIZE, SIZE, 1), np.uint8)
    action, states = np.float32(rng.uniform(-1, 1, (ROWS, 1))), np.float32(rng.normal(3, 2, (2, ROWS, 1)))
    rewards, weights = np.ones((2, ROWS), "f4"), np.float32([[1], [0.5]]).repeat(ROWS, 1)
    discount, never = np.full(ROWS, 0.25, "f4"), np.zeros(ROWS, bool)
    return Batch(segments(seen, action) * 2, rewards, weights, discount, never, None, states)


def make_agent(method="grounded", devices=1, **settings):
    config = probe_config(method, "paper", encoder="patch", encoder_widths=(4, 4, 16), **settings)
    return probe_agent(config, 1, devices)


def dense(params, x):
    for i in range(len(params["params"])):
        layer = params["params"][f"Dense_{i}"]
        x = (np.maximum(x, 0) if i else x) @ layer["kernel"] + layer["bias"]
    return x


def test_an_update_has_the_losses_that_numpy_gives():
    """The discriminator rests in this one, so the reward is that of its first weights."""
    agent = make_agent(
        shift_pad=0, noise_clip=0, reward_form="logit", reward_standardize=True, reward_scale=0.5
    )
    rows = batch()
    state = first_weights(agent, KEY)
    moments = np.float32([[1], [3]])
    state = state._replace(ddpg=state.ddpg._replace(state_moments=moments))
    after, metrics = jax.jit(agent.update)(state, KEY, rows, probe_expert(), Clock(0, 1, 0.0))

    mean = (moments[0] + rows.states[0].mean()) / 2
    variance = (moments[1] + np.mean((rows.states[0] - mean) ** 2)) / 2
    first, last = (rows.states - mean) / (np.sqrt(variance) + 0.05)
    np.testing.assert_allclose(after.ddpg.state_moments, [mean, variance], rtol=1e-5)

    @jax.jit
    def hidden(observation):
        features = agent.actor_critic.encoder.features(state.ddpg.encoder, observation)
        return agent.actor_critic.actor.hidden(state.ddpg.actor, features)

    def q(states, action):
        return np.asarray(jax.jit(agent.actor_critic.critics.apply)(state.ddpg.critics, states, action))

    earlier, later = (np.asarray(hidden(seen)) for seen in (rows.observation, rows.last_observation))
    logits = dense(state.discriminator.params, dense(state.estimator, later))[:, 0]
    reward = 0.5 * (logits - logits.mean()) / logits.std()
    target = 1.5 * reward + 0.25 * q(last, np.tanh(dense(state.ddpg.actor["head"], later))).min(axis=0)
    assert metrics["critic_loss"] == pytest.approx(
        np.sum((q(first, rows.action) - target) ** 2) / ROWS, rel=1e-3
    )
    error = np.mean((dense(state.estimator, earlier) - first) ** 2)
    assert metrics["estimate_error"] == pytest.approx(error, rel=1e-4)


def test_another_imitator_can_give_its_critics_the_state():
    agent = make_agent("gail_se", critic_input="state")
    state, expert = jax.eval_shape(agent.init, KEY), probe_expert()
    after, _ = jax.eval_shape(agent.update, state, KEY, batch(), expert, Clock(0, 0, 0.0))
    assert after == state and state.ddpg.state_moments.shape == (2, 1)


def test_the_number_of_devices_does_not_change_an_update():
    rows, expert = batch(), jax.tree.map(jax.numpy.asarray, probe_expert())
    start = first_weights(make_agent(), KEY)

    def flipped(rows):
        return rows._replace(
            **{name: getattr(rows, name).swapaxes(0, 1) for name in ("rewards", "weights", "states")}
        )

    def update_on(count):
        agent, devices = make_agent(devices=count, reward_standardize=True), Devices(count)
        update = devices.map(
            lambda state, own: agent.update(state, KEY, flipped(own), expert, Clock(0, 0, 0.0))[0]
        )
        return jax.tree.leaves(jax.device_get(update(devices.replicate(start), devices.split(flipped(rows)))))

    for expected, on_each in zip(update_on(1), update_on(2), strict=True):
        assert (on_each == on_each[0]).all()
        assert np.linalg.norm(on_each[0] - expected[0]) <= 2e-3 * np.linalg.norm(expected[0]) + 1e-7


def test_an_update_of_several_seeds_at_once_is_finite():
    agent, rows, expert = make_agent(pessimism=0.3), batch(), jax.tree.map(jax.numpy.asarray, probe_expert())
    states = jax.tree.map(lambda x: np.stack([x, 1.1 * x]).astype(x.dtype), first_weights(agent, KEY))
    update = jax.vmap(lambda state: agent.update(state, KEY, rows, expert, Clock(0, 0, 0.0)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(compile_for(jax.jit(update), states)(states)))
