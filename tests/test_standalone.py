"""`make_agent`, as a loop of the user's own calls it."""

import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy
from probe import probe_config, probe_learner

import cail_jax
from cail_jax.demos.expert import Expert
from cail_jax.methods import METHODS
from cail_jax.replay import Replay, Transition
from cail_jax.types import Clock

KEY, ROWS, SHAPE = jax.random.PRNGKey(0), 8, (2, 12, 12, 1)
SMALL = toy.NETWORKS | {
    "batch_size": ROWS,
    "patch_channels": 2,
    "encoder_widths": (2, 2, 4),
    "goal_hidden_layers": 1,
}
ROOT = Path(__file__).parent.parent


def make(method="cail", shape=SHAPE, **fields):
    small = toy.read_by(str(method), SMALL)
    return cail_jax.make_agent(method, observation_shape=shape, action_dim=1, **small | fields)


def rows(shape=SHAPE, seed=0):
    rng = np.random.default_rng(seed)

    def seen(shape):
        if isinstance(shape, dict):
            return {name: seen(each) for name, each in shape.items()}
        return rng.integers(0, 256, (ROWS, *shape)).astype(np.uint8 if len(shape) == 4 else np.float32)

    numbers = {"action": (ROWS, 1), "reward": ROWS, "state": (ROWS, 3), "next_state": (ROWS, 3)}
    found = {name: np.float32(rng.uniform(-1, 1, size)) for name, size in numbers.items()}
    return found | {
        "observation": seen(shape),
        "next_observation": seen(shape),
        "discount": np.full(ROWS, 0.5, "f4"),
    }


def made_up(agent):
    """Returns a first state with random weights, without compiling."""
    rng = np.random.default_rng(0)

    def fill(path, like):
        name = jax.tree_util.keystr(path)
        if re.search(r"\.[mn]u\b", name):  # Adam's moments.
            return np.zeros(like.shape, like.dtype)
        # All but the kernels are positive, since they include variances.
        drawn = rng.normal(0, 0.2, like.shape) if "kernel" in name else rng.uniform(0.1, 0.5, like.shape)
        return np.asarray(drawn, like.dtype)

    return jax.tree.map_with_path(fill, jax.eval_shape(agent.init, KEY))


def assert_close(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.linalg.norm(ours - theirs) <= 2e-3 * np.linalg.norm(theirs) + 1e-6


def test_the_manuals_example():
    code, scope = (
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)[3],
        {},
    )
    exec(code.replace("batch_size=32", "batch_size=32, **toy.NETWORKS"), {"toy": toy}, scope)
    assert (
        scope["actions"].shape == (32, 2)
        and scope["state"].updates == 1
        and np.isfinite(scope["metrics"]["q"])
    )


@pytest.mark.parametrize(
    "method", [*METHODS, ROOT / "examples/own_method.py"], ids=lambda name: Path(name).stem
)
def test_every_method_keeps_its_states_type_under_jit_and_vmap(method):
    shape = (2, 12, 12, 3)
    agent, batch = make(method, shape, state_dim=3), rows(shape)
    goals = batch["observation"][:, :1] if method in cail_jax.methods.GOAL_METHODS else None
    states = jax.eval_shape(jax.vmap(agent.init), jax.random.split(KEY))
    update = functools.partial(agent.update, key=KEY, batch=batch | {"future_goal": goals}, expert=batch)
    after, metrics = jax.eval_shape(jax.vmap(update), states)
    assert after == states and {value.shape for value in metrics.values()} == {(2,)}
    assert jax.eval_shape(
        jax.vmap(lambda state: agent.act(state, batch["observation"], goals)), states
    ).shape == (2, ROWS, 1)


def test_no_weights_come_from_a_batched_qr_which_can_deadlock():
    text = jax.jit(jax.vmap(make("bc").init)).lower(jax.random.split(jax.random.key(0), 3)).as_text()
    assert set(re.findall(r'@lapack_\w+.*num_batch_dims = "(\d)"', text)) == {"0"}


@pytest.mark.parametrize(("method", "count"), [("rot", 4), ("td_infonce", 2)])
def test_the_number_of_devices_does_not_change_an_update(method, count):
    """These two gather an expert's rows and goals. test_agents.py has the methods that need no more.

    Adam would blow the rounding of a gradient of 0 up to a whole step.
    """
    build = functools.partial(make, method, optimiser=optax.sgd(0.1))
    state, data = made_up(build()), (rows(), rows(seed=1))
    expected = jax.jit(build().update)(state, KEY, *data)
    update = jax.pmap(build(axis_name="mine").update, "mine", in_axes=(None, None, 0, 0))
    shards = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), data)
    found = jax.device_get(update(state, KEY, *shards))
    assert all((x == x[0]).all() for x in jax.tree.leaves(found))
    assert_close(jax.tree.map(lambda x: x[0], found), expected)


def test_an_update_is_the_learners_on_the_same_batch_as_a_dict_or_from_replay():
    config = probe_config(**SMALL, warmup_frames=0, reward_standardize=True)
    learner, data = probe_learner(config), rows()
    replay = Replay(rows=10, frame_stack=2, n_step=3, discount=config.discount, image_shape=SHAPE[1:])
    stored, add = replay.init(data["observation"][:, 0], 1), jax.jit(replay.add)
    for seed in range(3):
        step = rows(seed=seed)
        stored = add(
            stored,
            Transition(
                step["action"],
                step["reward"],
                step["observation"],
                np.zeros(ROWS, bool),
                data["observation"][:, 0],
            ),
        )
    batch = jax.jit(replay.read)(stored, np.arange(ROWS), np.zeros(ROWS, int))
    fields = {name: value for name, value in config.items() if name not in ("method", "preset")}
    agent = cail_jax.make_agent("cail", SHAPE, 1, **fields)
    state, expert = agent.init(KEY), Expert(data["observation"], np.arange(ROWS))
    jax.tree.map(np.testing.assert_array_equal, state.weights, learner.init_agent(KEY))
    expected = jax.jit(learner.agent.update)(state.weights, KEY, batch, expert, Clock(0, 0, 0.0))
    plain = {
        "observation": batch.observation,
        "action": batch.action,
        "next_observation": batch.last_observation,
    }
    after, metrics = jax.jit(agent.update)(state, KEY, plain | {"discount": batch.discount}, data)
    assert_close((after.weights, metrics), expected)
    # Replay's batch reaches the same update as it is.
    with mock.patch.object(type(learner.agent), "update", return_value=expected) as update:
        agent.update(state, KEY, batch, data)
    jax.tree.map(np.testing.assert_array_equal, update.call_args.args[:3], (state.weights, KEY, batch))


def test_two_cameras_and_proprioception_go_through_replay_and_all_reach_the_action():
    shape = {"front": (2, 12, 12, 3), "wrist": (2, 8, 10, 1), "joints": (2, 3)}
    agent, data = make(shape=shape, optimiser=optax.sgd(0.1), disc_every_updates=1), rows(shape)
    replay = Replay(
        rows=5,
        frame_stack=2,
        n_step=1,
        discount=0.9,
        image_shape={name: each[1:] for name, each in shape.items()},
    )
    first = {name: x[:, 0] for name, x in data["observation"].items()}
    step = Transition(data["action"], data["reward"], data["next_observation"], np.ones(ROWS, bool), first)
    stored = jax.jit(replay.add)(replay.init(first, 1), step)
    batch = jax.jit(replay.read)(stored, np.arange(ROWS), np.zeros(ROWS, int))
    for name in shape:
        np.testing.assert_array_equal(
            batch.last_observation[name], np.stack([first[name], data["next_observation"][name][:, -1]], 1)
        )
    before = made_up(agent)
    state, _ = jax.jit(agent.update)(before, KEY, batch, data)
    assert not jax.tree.leaves(state.weights.ddpg.actor_moments), "plain descent keeps no moments"
    assert all(
        np.any(a != b)
        for a, b in zip(*(jax.tree.leaves(x.weights.ddpg.encoder) for x in (before, state)), strict=True)
    )
    act = jax.jit(agent.act)
    for name in shape:
        other = data["observation"] | {name: data["next_observation"][name]}
        assert np.any(act(state, other) != act(state, data["observation"]))


@pytest.mark.parametrize(
    ("method", "shape", "fields", "message"),
    [
        ("cial", SHAPE, {}, "Did you mean cail"),
        ("cail", SHAPE, {"batchsize": 3}, "Did you mean batch_size"),
        ("cail", (9, 84, 84), {}, "observation_shape must be"),
        ("cail", (3, 3, 84, 84), {}, "observation_shape must be"),
        ("cail", (2, 3, 3, 1), {}, "too small"),
        ("cail", SHAPE, {"image_size": 84}, "contradicts image_size"),
        ("patchail", (5,), {}, "pixels only"),
        ("grounded", SHAPE, {}, "state_dim"),
    ],
)
def test_a_wrong_argument_is_named(method, shape, fields, message):
    with pytest.raises(cail_jax.UserError, match=message):
        make(method, shape, **fields)


@pytest.mark.parametrize(
    ("method", "batch", "expert", "message"),
    [
        ("drqv2", {"reward": None}, {}, r"needs batch\['reward'\]"),
        ("bc", {}, {"action": None}, r"needs expert\['action'\]"),
        ("mc_infonce", {}, {}, "future_goal"),
        ("cail", {"discount": np.ones((ROWS, 1))}, {}, r"must have shape \(8,\)"),
        ("cail", {"observation": np.zeros((ROWS, *SHAPE))}, {}, "batch of uint8.* not float32"),
        ("cail", {"next_observation": np.zeros((3, *SHAPE), np.uint8)}, {}, "as many rows"),
    ],
)
def test_a_wrong_batch_is_named(method, batch, expert, message):
    agent = make(method)
    given = (
        {name: x for name, x in (rows() | changes).items() if x is not None} for changes in (batch, expert)
    )
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(agent.update, jax.eval_shape(agent.init, KEY), KEY, *given)


def test_the_importable_parts_load_no_simulator_and_importing_changes_nothing(tmp_path):
    code = """
import importlib, logging, os, pkgutil, sys
import cail_jax, cail_jax.augment, cail_jax.demos, cail_jax.networks, cail_jax.replay
cail_jax.make_agent("cail", (3, 42, 42, 3), 2), cail_jax.train, cail_jax.load_policy
assert not {"mujoco", "dm_control"} & set(sys.modules)
import jax, mujoco
def globals_():
    logs = [(x.level, list(x.handlers), list(x.filters)) for x in map(logging.getLogger, (None, "absl"))]
    return logs, sys.unraisablehook, list(sys.path), dict(jax.config.values)
before = globals_()
for module in pkgutil.walk_packages(cail_jax.__path__, "cail_jax."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert globals_() == before and not logging.root.handlers and not os.listdir()
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_example_loop_runs(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", "100"])
    scope = runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert (
        scope["state"].updates == 75
        and jnp.isfinite(scope["metrics"]["disc_loss"])
        and len(scope["returns"]) == 10
    )
    assert [
        len((ROOT / f"examples/own_{name}.py").read_text().splitlines()) < most
        for name, most in [("loop", 60), ("method", 40)]
    ] == [True] * 2


def test_a_given_optimiser_replaces_adam_for_a_goal_methods_actor_too():
    agent = cail_jax.make_agent("td_infonce", (4,), 2, goal_shape=(2,), optimiser=optax.sgd(0.1))
    state = jax.eval_shape(agent.init, jax.random.key(0))
    assert not [path for path, _ in jax.tree.leaves_with_path(state) if ".mu" in jax.tree_util.keystr(path)]
