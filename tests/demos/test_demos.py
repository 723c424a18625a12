import dataclasses
import io
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cail_jax.config.fields import changed
from cail_jax.config.presets import PRESETS
from cail_jax.demos import drawing
from cail_jax.demos import format as demos_module
from cail_jax.demos.drawing import draw_cached, with_frames
from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.errors import UserError
from cail_jax.methods.configs import make_config
from cail_jax.render.camera import Camera
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.dataset import as_expert, check_fit, make_dataset


def arrays(**changes):
    """Two episodes of 4 and 2 steps. The padding is NaN."""
    qpos, action, reward = np.arange(20.0).reshape(2, 5, 2) / 20, np.zeros((2, 4, 1)), np.ones((2, 4))
    qpos[1, 3:] = action[1, 2:] = reward[1, 2:] = np.nan
    fields = {"version": 1, "task": "cartpole_swingup", "action_repeat": 2, "length": [4, 2]}
    fields |= {"qpos": qpos, "action": action, "reward": reward} | changes
    return {name: value for name, value in fields.items() if value is not None}


def read(folder, **changes):
    np.savez(folder / "demos.npz", **arrays(**changes))
    return load_demos(str(folder / "demos.npz"))


def test_a_file_round_trips_and_its_padding_is_ignored(tmp_path):
    save_demos(read(tmp_path), tmp_path / "déjà vu" / "Copy.NPZ")
    (tmp_path / "déjà vu" / "._Copy.NPZ").write_text("what macOS leaves behind")
    demos = load_demos(str(tmp_path / "déjà vu"))
    np.testing.assert_equal({"version": 1} | demos.stored(), arrays())
    assert demos.returns().tolist() == [4, 2] and len(demos.rows("qpos")) == 8


@pytest.mark.parametrize(
    "changes",
    [
        {"task": b"cartpole_swingup"},
        {"task": ["cartpole_swingup"], "version": [1]},
        {"action_repeat": 2.0, "length": [4.0, 2.0]},
        {"length": np.uint8([4, 2])},
        {"qpos": np.asfortranarray(arrays()["qpos"].astype(">f8"))},
        {"notes": np.array({"written by": "other code"})},
    ],
)
def test_other_spellings_read_the_same(tmp_path, changes):
    np.testing.assert_equal(read(tmp_path, **changes).stored(), read(tmp_path).stored())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "upgrade"),
        ({"version": None}, "'version' is missing"),
        ({"task": 3}, "'task' must be one string"),
        ({"action_repeat": 1.5}, "'action_repeat' must be whole"),
        ({"length": []}, "'length' must list"),
        ({"length": [4, 0]}, "'length' must be whole and at least 1"),
        ({"length": [5, 2]}, "'length' reaches 5"),
        ({"length": [4, 3]}, "'qpos' must hold finite"),
        ({"qpos": None}, "add 'qpos' or 'frames'"),
        ({"qpos": np.zeros((5, 2))}, "'qpos' must have shape"),
        ({"qpos": np.array([None])}, "plain arrays"),
        ({"action": np.zeros((2, 5, 1))}, "'action' must have shape .* T = 4"),
        ({"action": np.full((2, 4, 1), 2)}, "'action' leaves"),
        ({"frames": np.zeros((2, 5, 4, 4, 3), np.uint8)}, "'renderer' is missing"),
        ({"frames": np.zeros((2, 5, 4, 4, 3)), "renderer": "raycast"}, "'frames' must be uint8"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, changes, message):
    with pytest.raises(UserError, match=f"demos.npz: .*{message}"):
        read(tmp_path, **changes)


def test_only_whole_episodes_count_toward_the_experts_return(tmp_path):
    environment = make_environment(make_config())
    assert expert_return(read(tmp_path), environment) == {}
    assert expert_return(read(tmp_path, action_repeat=250), environment) == {"expert_return": 4}


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(demos_module, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="limit"):
        read(tmp_path)


@settings(max_examples=400)
@given(
    st.sampled_from([np.savez, np.savez_compressed]), st.floats(0, 1, exclude_max=True), st.integers(0, 256)
)
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, save, place, byte):
    file, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "damaged.npz"
    save(file, **arrays())
    data, at = file.getvalue(), int(place * len(file.getvalue()))
    path.write_bytes(data[:at] if byte == 256 else data[:at] + bytes([byte]) + data[at + 1 :])
    try:
        demos = load_demos(str(path))
    except UserError as error:
        assert "damaged.npz" in str(error)
    else:
        np.testing.assert_equal(demos.qpos, arrays()["qpos"])


def test_expert_observations_are_spaced_like_the_agents_and_equal_from_states_or_frames(tmp_path):
    config, demos = make_config(PRESETS["quick"], {"action_repeat": 4}), read(tmp_path)
    config = changed(config, early_expert_share=0.0)
    environment, drawn = (
        make_environment(config),
        with_frames(demos, make_environment(changed(config, grey=False))),
    )
    pixels_only = dataclasses.replace(drawn, qpos=None)
    check_fit(pixels_only, config, environment)
    from_states, from_frames = (make_dataset(source, config, environment) for source in (demos, pixels_only))
    np.testing.assert_equal(from_states, from_frames)
    first, second = [[0, 0, 0], [0, 0, 1], [0, 0, 2], [0, 1, 3], [0, 2, 4]], [[5, 5, 5], [5, 5, 6], [5, 5, 7]]
    assert from_states.stacks.tolist() == first + second
    assert len(np.unique(from_states.images, axis=0)) == 8 and not drawn.frames[1, 3:].any()


def test_pairs_and_actions_span_one_whole_agent_step(tmp_path):
    action = np.arange(8.0).reshape(2, 4, 1) / 10
    demos, settings = read(tmp_path, action=action), {"action_repeat": 4, "frame_stack": 2}
    seen, pairs, cloned = (
        as_expert(np.arange(8), demos, make_config(settings, {"method": method}))
        for method in ("cail", "patchail", "bc")
    )
    assert seen.actions is None and pairs.actions is None
    assert np.hstack([pairs.stacks, pairs.next_stacks]).tolist() == [
        [0, 0, 0, 2],
        [0, 1, 1, 3],
        [0, 2, 2, 4],
        [5, 5, 5, 7],
    ]
    assert seen.next_stacks is None and seen.times.tolist() == [0, 0, 1, 1, 2, 0, 0, 1]
    assert (pairs.episodes.tolist(), pairs.lengths.tolist()) == ([[0, 2], [3, 3]], [2, 1])
    assert cloned.stacks.tolist() == [[0, 0], [0, 1], [0, 2], [5, 5]]
    np.testing.assert_allclose(cloned.actions, [[0.05], [0.15], [0.25], [0.45]], rtol=1e-6)


@pytest.mark.parametrize(("share", "expected"), [(0, 12 / 122), (0.05, 12 / 122), (0.3, 0.3), (0.9, 0.9)])
def test_early_moments_are_repeated_up_to_their_share(share, expected):
    demos, config = Demos("", 2, np.array([96, 24])), make_config({"early_expert_share": share})
    newest = as_expert(np.arange(122), demos, config).stacks[:, -1]
    assert newest[:122].tolist() == list(range(122))
    assert np.isin(newest, [*range(9), 97, 98, 99]).mean() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"task": "walker_walk"}, {}, "walker_walk"),
        ({"action_repeat": 4}, {}, "no multiple .* set --config.action_repeat=4"),
        ({"action_repeat": 3}, {}, "file's 3; record"),
        ({"action": None}, {"method": "bc"}, "no 'action'"),
        ({"action": np.zeros((2, 4, 3))}, {"method": "bc"}, "'action' has 3 columns"),
        ({}, {"method": "patchail", "action_repeat": 10}, "no demonstration lasts 10 frames"),
        ({"qpos": np.zeros((2, 5, 5))}, {}, "5 columns"),
    ],
)
def test_demonstrations_that_do_not_fit_the_run_are_refused(tmp_path, changes, settings, message):
    config = make_config(settings)
    with pytest.raises(UserError, match=message):
        check_fit(read(tmp_path, **changes), config, make_environment(config))


def test_a_file_of_version_1_opens():
    demos = load_demos(str(Path(__file__).parent.parent / "fixtures/demos_v1.npz"))
    assert (demos.task, demos.action_repeat, demos.renderer) == ("cartpole_swingup", 2, "raycast")
    assert demos.length.tolist() == [4, 2] and demos.rows("frames").shape == (8, 16, 16, 3)
    assert demos.qpos[0, 4] == pytest.approx([-0.01891902, 3.1080604]) and demos.qvel.shape == (2, 5, 2)
    assert (demos.action[0, 3, 0], demos.reward[0, 3]) == pytest.approx((-0.9988967, 3.1626609e-04))


def test_drawn_demonstrations_are_kept_until_the_scene_or_the_file_changes(tmp_path, monkeypatch):
    environment, drawn = make_environment(make_config()), []
    rig, qpos = environment.rig, np.random.default_rng(0).normal(size=(1000, 2))
    renderer = types.SimpleNamespace(
        camera=Camera(4), lens=0, draw_all=lambda rows, scenes: drawn.append(rows) or np.uint8(rows > 0)
    )
    values = jax.config.values | {"jax_compilation_cache_dir": str(tmp_path)}
    monkeypatch.setattr(drawing.jax, "config", types.SimpleNamespace(values=values))

    def count_after(qpos):
        np.testing.assert_array_equal(draw_cached(rig, renderer, qpos), qpos > 0)
        return len(drawn)

    assert [count_after(qpos), count_after(qpos), count_after(-qpos)] == [1, 1, 2]
    rig.model.geom_rgba[0, 0] += 0.1
    assert count_after(qpos) == 3
    path = tmp_path / f"drawn-{drawing._key(rig, renderer, qpos)}.npz"
    path.write_bytes(path.read_bytes().replace(b"\0\1\1\0", b"\1\1\1\0", 1))
    assert [count_after(qpos), count_after(qpos)] == [4, 4]
