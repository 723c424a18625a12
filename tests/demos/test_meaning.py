"""Datasets keep their meaning: units of actions and of time, every column and row, and upright pictures."""

import dataclasses
import json
from fractions import Fraction
from pathlib import Path

import av
import gymnasium
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.spaces import Box, Dict, Text
from minari.data_collector import EpisodeBuffer

from cail_jax.cli import main
from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import load_demos, read_demos, save_demos
from cail_jax.demos.reading import AS_STORED, ReadOptions
from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.configure import new_config
from cail_jax.runs.dataset import run_demos

h5py = pytest.importorskip("h5py")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
STATES = np.arange(10, dtype="f4").reshape(5, 2)
IMAGES = RNG.integers(256, size=(7, 20, 24, 3), dtype="u1")
CONTROLS = np.float32([[0.5], [-4], [10], [2], [0]])
TASK = ReadOptions(action_range=ActionRange.between(-10, 10), frame_seconds=0.025)


def write_minari(folder, seen=STATES, space=None, actions=CONTROLS[:4], bound=10, spec=None):
    ends = {"terminations": np.zeros(4, bool), "truncations": np.arange(4) == 3}
    episode = EpisodeBuffer(observations=seen, actions=actions, rewards=np.ones(4), **ends)
    space = space or Box(0, 255, seen.shape[1:], seen.dtype.type)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        dataset = minari.create_dataset_from_buffers(
            "a-v0", [episode], observation_space=space, action_space=Box(-bound, bound), jpeg_encoding=False
        )
    if spec:
        path = Path(dataset.spec.data_path, "metadata.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"env_spec": spec.to_json()}))
    return str(folder / "a-v0")


def write_arrays(folder, seen=STATES, **more):
    arrays = {"observations": seen, "actions": CONTROLS, "terminals": np.arange(5) == 4}
    np.savez(folder / "a.npz", **arrays | more)
    return str(folder / "a.npz")


def write_robomimic(folder, seen=STATES, attributes=(), **more):
    with h5py.File(folder / "a.hdf5", "w") as file:
        for key, array in ({"obs/seen": seen, "actions": CONTROLS} | more).items():
            file[f"data/demo_0/{key}"] = array
        file["data"].attrs.update({"env_args": '{"env_kwargs": {"control_freq": 10}}', **dict(attributes)})
    return str(folder / "a.hdf5")


def write_lerobot(folder, columns=None, lengths=(5,), order="frame_index", starts=(), fps=10):
    """Writes version 3 with its rows reversed. Given `starts`, the episodes are in `v.mp4` at those times."""
    columns = {"observation.state": STATES, "action": CONTROLS} if columns is None else columns
    counters = {"episode_index": np.repeat(range(len(lengths)), lengths)}
    counters[order] = np.concatenate([np.arange(n) for n in lengths]) / (fps if order == "timestamp" else 1)
    pq.write_table(
        pa.table({k: list(x[::-1]) for k, x in (columns | counters).items()}), folder / "d.parquet"
    )
    entries = {"episode_index": range(len(lengths)), "length": lengths}
    features = {name: {"dtype": "float32"} for name in columns | counters}
    if len(starts):
        entries["videos/top/from_timestamp"], features["top"] = starts, {"dtype": "video"}
    (folder / "meta/episodes/0").mkdir(parents=True)
    pq.write_table(pa.table(entries), folder / "meta/episodes/0/0.parquet")
    info = {"codebase_version": "v3.0", "fps": fps, "total_episodes": len(lengths), "features": features}
    (folder / "meta/info.json").write_text(
        json.dumps(info | {"data_path": "d.parquet", "video_path": "v.mp4"})
    )
    return str(folder)


def converted(source, wanted=AS_STORED):
    save_demos(read_demos(source, wanted), path := Path(f"{source}.npz"))
    return str(path)


WRITERS = [write_minari, write_arrays, write_robomimic, write_lerobot]


@pytest.mark.parametrize("write", WRITERS)
def test_a_task_scales_actions_once_whenever_it_is_named(tmp_path, write):
    source = write(tmp_path, spec=recorded()) if write is write_minari else write(tmp_path)
    later = converted(source)
    for path in (source, later, converted(later, TASK)):
        demos = read_demos(path, TASK)
        np.testing.assert_allclose(demos.action[0], CONTROLS[:4] / 10, atol=1e-7)
        assert demos.action_repeat == (4 if write in (write_robomimic, write_lerobot) else 1)
    for limits, message in [((-2, 2), "leave the task's range"), (([-10] * 2, [10] * 2), "2 actuators")]:
        narrow = ReadOptions(action_range=ActionRange.between(*limits))
        with pytest.raises(UserError, match=f"{message}.*--no-actions"):
            read_demos(later, narrow)
        assert read_demos(later, dataclasses.replace(narrow, needs_actions=False)).action is None


@pytest.mark.parametrize("bound", [1, np.inf])
def test_actions_outside_minaris_space_are_not_clipped(tmp_path, bound):
    source = converted(write_minari(tmp_path, bound=bound))
    np.testing.assert_array_equal(load_demos(source).action[0], CONTROLS[:4])
    config = new_config({"method": "bc", "demos": source, "observation": "state"})
    with pytest.raises(UserError, match=r"reach 10, .* give the --task"):
        run_demos(config, make_environment(config))


@pytest.mark.parametrize("bound", [1, 10, 40])
def test_minaris_bounds_stand_for_the_tasks_if_it_records_no_environment(tmp_path, bound):
    source = write_minari(tmp_path, actions=CONTROLS[:4] / 10 * bound, bound=bound)
    for path in (source, converted(source)):
        np.testing.assert_allclose(read_demos(path, TASK).action[0], CONTROLS[:4] / 10, atol=1e-7)


def test_actions_that_do_not_fit_stop_only_what_needs_them(tmp_path):
    source, task = write_arrays(tmp_path, STATES[:, [0, 1, 1]]), "gym:Pendulum-v1"
    words = ["demos", "convert", source, str(tmp_path / "b.npz"), "--task", task]
    assert (main(words), main([*words, "--no-actions"])) == (2, 0)
    config = new_config({"method": "gail", "task": task, "demos": source, "observation": "state"})
    assert run_demos(config, make_environment(config)).action is None


def test_a_file_of_version_3_opens():
    path = str(Path(__file__).parents[1] / "fixtures/demos_v3.npz")
    assert load_demos(path).returns().tolist() == [3, 7]
    demos = read_demos(path, dataclasses.replace(TASK, count=1))
    assert demos.action_repeat == 4 and demos.action.ravel().tolist() == pytest.approx([0.1, 0.6])


def test_an_earlier_version_may_use_the_later_keys_for_itself(tmp_path):
    with np.load(Path(__file__).parents[1] / "fixtures/demos_v2.npz") as stored:
        np.savez(tmp_path / "a.npz", **stored, rate="fast", action_range=3, extra_reward=[1, 1])
    assert not load_demos(str(tmp_path / "a.npz")).stored().keys() & {"rate", "action_range", "extra_reward"}


@pytest.mark.parametrize(
    ("write", "steps"),
    [
        (lambda folder, x: write_arrays(folder, rewards=x), 4),
        (lambda folder, x: write_arrays(folder, reward=x[:, None], next_observations=STATES + 2), 5),
        (lambda folder, x: write_robomimic(folder, rewards=x), 4),
        (lambda folder, x: write_robomimic(folder, rewards=x, **{"next_obs/seen": STATES + 2}), 5),
        (lambda folder, x: write_lerobot(folder, {"state": STATES, "next.reward": x}), 4),
        (lambda folder, x: write_lerobot(folder, {"state": STATES, "reward": x}), 4),
    ],
)
def test_the_last_steps_reward_counts(tmp_path, write, steps):
    demos = load_demos(converted(write(tmp_path, np.float32([0, 0, 0, 0, 1]))))
    assert demos.state[0, :, 0].tolist() == list(range(0, 2 * steps + 1, 2))
    five_frames = type("Task", (), {"episode_frames": 5, "terminates": False})
    assert expert_return(demos, five_frames) == {"expert_return": 1}


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ({"state": STATES, "actions": CONTROLS}, "index"),
        ({"observation.state.arm": STATES[:, :1], "observation.state.hand": STATES[:, 1]}, "timestamp"),
        ({"state": -STATES, "observation.state": STATES, "action.arm": CONTROLS}, "frame_index"),
    ],
)
def test_lerobots_columns_under_other_names(tmp_path, columns, order):
    demos = load_demos(write_lerobot(tmp_path, {"action.hand": CONTROLS} | columns, order=order))
    np.testing.assert_array_equal(demos.state[0], STATES)
    np.testing.assert_array_equal(demos.action[0], np.tile(CONTROLS[:4], 1 + ("action.arm" in columns)))


@pytest.mark.parametrize("change", [{"fps": None}, {"features": []}, {"data_path": "{other}"}])
def test_lerobots_wrong_metadata_is_named(tmp_path, change):
    path = Path(write_lerobot(tmp_path), "meta/info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=next(iter(change))):
        load_demos(str(tmp_path))


def write_film(path, levels, rate, codec="libx264", options=None):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate, options or {"preset": "ultrafast"}, width=32, height=32)
        for level in levels:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, "u1"))))
        file.mux(stream.encode())


@pytest.mark.parametrize(
    ("lengths", "rate", "spare", "codec", "options"),
    [
        ([7, 4, 9, 5], 30, 0, "libx265", {"g": "2", "x265-params": "log-level=none"}),
        ([7, 4, 9, 5], 30, 3, "libx264", {"x264-params": "open-gop=1:keyint=4:scenecut=0:b-adapt=0"}),
        ([520, 30], Fraction(30000, 1001), 0, "libx264", None),
    ],
)
def test_lerobots_episodes_are_found_in_one_pass(tmp_path, monkeypatch, lengths, rate, spare, codec, options):
    levels, starts = 20 + 14 * np.arange(spare + sum(lengths)) % 210, spare + np.cumsum([0, *lengths[:-1]])
    write_film(tmp_path / "v.mp4", levels, rate, codec, options)
    source, opened = write_lerobot(tmp_path, {}, lengths, starts=starts / 30, fps=30), []
    for module, name in [(av, "open"), (pq, "read_table")]:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, real=real, **y: opened.append(x) or real(*x, **y))
    np.testing.assert_allclose(load_demos(source).rows("frames").mean(axis=(1, 2, 3)), levels[spare:], atol=5)
    assert len(opened) == 5


def test_lerobots_video_may_hold_its_episodes_in_any_order_but_must_hold_them_all(tmp_path):
    write_film(tmp_path / "v.mp4", [20, 60, 100, 140, 180], 10)
    source = write_lerobot(tmp_path, {}, [2, 3], starts=[0.3, 0])
    np.testing.assert_allclose(load_demos(source).rows("frames")[:, 0, 0, 0], [140, 180, 20, 60, 100], atol=5)
    write_film(tmp_path / "v.mp4", [20, 60, 100, 140], 10)
    with pytest.raises(UserError, match=r"the frame at 0\.40 s is missing"):
        load_demos(source)


@pytest.mark.parametrize("clock", [30, 30000 / 1001])
def test_lerobots_rows_take_consecutive_pictures_at_nearly_its_rate(tmp_path, clock):
    write_film(tmp_path / "v.mp4", levels := 20 + 14 * np.arange(611) % 210, Fraction(30000, 1001))
    source = write_lerobot(tmp_path, {}, [600, 10], starts=[0, 600 / clock], fps=30)
    np.testing.assert_allclose(load_demos(source).rows("frames")[:, 0, 0, 0], levels[:610], atol=5)


def test_a_video_meets_the_tasks_rate_whenever_the_task_is_named(tmp_path):
    write_film(path := tmp_path / "a.mp4", range(0, 240, 20), 60)
    direct, later = (read_demos(source, TASK) for source in (str(path), converted(str(path))))
    np.testing.assert_allclose(direct.frames[0, :, 0, 0, 0], [0, 60, 120, 180], atol=5)
    np.testing.assert_equal(later.stored(), direct.stored())


@pytest.mark.parametrize(
    ("flags", "numbers"), [([], [0, 2, 4, 6, 8, 8, 9, 9, 10]), (["--fps", "10"], [0, 4, 8, 9, 10])]
)
def test_an_uneven_video_converts_alike_in_one_step_and_in_two(tmp_path, monkeypatch, flags, numbers):
    monkeypatch.chdir(tmp_path)
    with av.open("a.mp4", "w") as file:
        stream = file.add_stream("libx264", 40, {"preset": "ultrafast"}, width=32, height=32)
        for number, tick in enumerate([*range(9), 12, 16]):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 20 * number, "u1"))
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    task = ["--task", "gym:Pendulum-v1"]
    for words in (["a.mp4", "1.npz", *flags, *task], ["a.mp4", "b.npz", *flags], ["b.npz", "2.npz", *task]):
        assert main(["demos", "convert", *words]) == 0
    direct, later = load_demos("1.npz"), load_demos("2.npz")
    assert np.round(direct.frames[0, :, 0, 0, 0] / 20).tolist() == numbers and direct.action_repeat == 1
    np.testing.assert_equal(later.stored(), direct.stored())


def test_a_runs_own_repeat_does_not_change_what_fps_stored(tmp_path):
    write_film(path := tmp_path / "a.mp4", range(0, 240, 20), 60)
    source = converted(str(path), ReadOptions(fps=20))
    assert read_demos(source, dataclasses.replace(TASK, usual_repeat=2, video_repeat=4)).action_repeat == 2


GREY = IMAGES[..., 0]


@pytest.mark.parametrize("write", WRITERS[:3])
@pytest.mark.parametrize(
    ("images", "stack", "axis"),
    [(GREY, np.stack, 1), (GREY, np.stack, 3), (IMAGES, np.stack, 1), (IMAGES, np.concatenate, 3)],
)
def test_a_stack_gives_its_newest_picture(tmp_path, write, images, stack, axis):
    demos = load_demos(write(tmp_path, stack([images[:-2], images[1:-1], images[2:]], axis)))
    np.testing.assert_array_equal(
        demos.frames[0], IMAGES[2:, ..., [0, 0, 0] if images is GREY else [0, 1, 2]]
    )
    assert demos.state is None


def test_pictures_that_do_not_move_on_are_no_stack(tmp_path):
    with pytest.raises(UserError, match="a stack of images or several cameras"):
        load_demos(write_arrays(tmp_path, np.stack([IMAGES[:5], IMAGES[2:]], 1)))


def test_minaris_text_is_left_out(tmp_path):
    space = Dict(mission=Text(9), position=Box(0, 9, (2,)))
    source = write_minari(tmp_path, {"mission": ["go"] * 5, "position": STATES}, space)
    np.testing.assert_array_equal(load_demos(source).state[0], STATES)


@pytest.fixture
def registered(monkeypatch):
    spec = EnvSpec("Paced-v0", lambda frame_skip=2, mass=1, box=(1, 2): None)
    monkeypatch.setitem(gymnasium.registry, "Paced-v0", spec)


def recorded(*wrappers, **arguments):
    wrappers = tuple(WrapperSpec(name, "unread:unread", kwargs) for name, kwargs in wrappers)
    return EnvSpec("Paced-v0", "unread:unread", kwargs=arguments, additional_wrappers=wrappers)


@pytest.mark.parametrize(
    ("wrappers", "arguments", "task", "repeat"),
    [
        ([], {"frame_skip": 6, "mass": 1, "box": [1, 2], "render_mode": "rgb_array"}, "gym:Paced-v0", 3),
        ([("MaxAndSkipObservation", {"skip": 4})], {"frame_skip": 2}, "gym:Paced-v0", 4),
        ([("NormalizeObservation", {})], {"mass": 2}, "Paced-v0(mass=2, NormalizeObservation)", 1),
        ([], {"frame_skip": 3}, "Paced-v0(frame_skip=3)", 1),
    ],
)
def test_minaris_recorded_arguments_count(tmp_path, registered, wrappers, arguments, task, repeat):
    demos = load_demos(source := write_minari(tmp_path, spec=recorded(*wrappers, **arguments)))
    assert (demos.task, demos.action_repeat) == (task, repeat)
    if "frame_skip" in task:
        with pytest.raises(UserError, match=r"frame_skip=3, .* --action-repeat"):
            read_demos(source, TASK)


def test_minaris_wrappers_are_undone(tmp_path):
    spec = recorded(("FrameStackObservation", {"stack_size": 2}), ("RescaleAction", {}))
    source = write_minari(tmp_path, np.stack([STATES - 2, STATES], 1), bound=20, spec=spec)
    demos = read_demos(source, TASK)
    np.testing.assert_array_equal(demos.state[0], STATES)
    np.testing.assert_allclose(demos.action[0], CONTROLS[:4] / 20)


def test_minaris_flattened_stack_gives_its_newest_entry(tmp_path):
    spec = recorded(("FrameStackObservation", {"stack_size": 2}), ("FlattenObservation", {}))
    flat = np.hstack([STATES - 2, STATES])
    np.testing.assert_array_equal(load_demos(write_minari(tmp_path / "a", flat, spec=spec)).state[0], STATES)
    with pytest.raises(UserError, match="flattened stacks"):
        load_demos(write_minari(tmp_path / "b", flat[:, [0, 2, 1, 3]], spec=spec))


def test_flags_that_may_mark_a_time_limit_are_named_and_are_no_termination(tmp_path, caplog):
    ends = np.arange(5) == 4
    sources = (
        write_robomimic(tmp_path, dones=ends),
        write_lerobot(tmp_path, {"state": STATES, "next.done": ends}),
    )
    with caplog.at_level("INFO", "cail_jax"):
        assert [load_demos(source).terminated for source in sources] == [None, None]
    assert "'dones'" in caplog.text and "next.done" in caplog.text


@pytest.mark.parametrize("convention", ["opengl", "opencv", None])
def test_liberos_pictures_are_upright_and_follow_their_actions(tmp_path, convention):
    """Without attributes it is a replay, which stores each observation before its action."""
    attributes = {"macros_image_convention": convention, "problem_info": "{}"} if convention else {}
    arrays = {"rewards": np.uint8([0, 0, 0, 0, 1]), "states": np.c_[range(5), STATES], "robot_states": STATES}
    arrays["obs/agentview_rgb"] = IMAGES[:5, :: 1 if convention == "opencv" else -1]
    source = write_robomimic(tmp_path, attributes=attributes, **arrays)
    demos, of_joints = load_demos(source), read_demos(source, ReadOptions(joints=(1, 1, 0)))
    np.testing.assert_array_equal(demos.frames[0], IMAGES[:5])
    np.testing.assert_array_equal(demos.action[0], CONTROLS[1:] if convention else CONTROLS[:-1])
    np.testing.assert_array_equal(of_joints.action[0], CONTROLS[:-1])
    assert demos.returns() == of_joints.returns() == 1


@pytest.mark.parametrize("error", [TypeError, KeyError, ValueError, IndexError, ZeroDivisionError])
@pytest.mark.parametrize(("write", "module"), [(write_robomimic, "robomimic"), (write_lerobot, "lerobot")])
def test_our_own_bug_is_not_blamed_on_the_file(tmp_path, monkeypatch, write, module, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(f"cail_jax.demos.{module}.with_steps", fail)
    with pytest.raises(error):
        load_demos(write(tmp_path))


def test_a_wrong_call_of_a_decoder_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    write_film(tmp_path / "a.mp4", [0, 99], 10)
    monkeypatch.setattr("cail_jax.demos.videos._ANY_TAGS", {"removed_option": 1})
    with pytest.raises(TypeError):
        load_demos(str(tmp_path))


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [("float32", "flot32"), (r"\"skip\": 2", r"\"skip\": null"), (r"\"kwargs\": {}", r"\"kwargs\": 7")],
)
def test_damaged_metadata_of_minari_is_blamed_on_the_file(tmp_path, sound, damaged):
    spec = gymnasium.wrappers.MaxAndSkipObservation(gymnasium.make("Pendulum-v1"), 2).spec
    path = Path(source := write_minari(tmp_path, spec=spec), "data/metadata.json")
    path.write_text(path.read_text().replace(sound, damaged))
    with pytest.raises(UserError, match="not a readable Minari dataset"):
        load_demos(source)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b"demo_0", b"demo_\xff"), (b"\x19\x01\x01\x00", b"\x19\x01\x06\x00")],
    ids=["an episode's name", "the encoding of text"],
)
def test_a_damaged_name_or_type_in_hdf5_is_blamed_on_the_file(tmp_path, sound, damaged):
    path = Path(write_robomimic(tmp_path))
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(UserError, match="not a readable robomimic dataset"):
        load_demos(str(path))
