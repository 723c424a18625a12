"""Minari, robomimic, LeRobot and OGBench's arrays, each written by its library or to its specification."""

import io
import json
from pathlib import Path

import gymnasium
import gyms
import imageio.v3 as iio
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minari.data_collector import EpisodeBuffer
from PIL import Image

from cail_jax.cli import main
from cail_jax.demos.format import load_demos
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.configure import configure
from cail_jax.runs.dataset import run_demos

h5py = pytest.importorskip("h5py")

RNG, LENGTHS = np.random.default_rng(0), [3, 5, 2, *[1] * 8, 4]
EPISODES = [
    {
        "state": (x := RNG.uniform(-1, 1, (steps + 1, 2)).astype("f4")),
        "front": np.array([gyms.picture(row[0], 32, 32) for row in x]),
        "wrist": np.array([gyms.picture(row[1], 32, 32) for row in x]),
        "action": RNG.uniform(-1, 1, (steps, 2)).astype("f4"),
        "reward": RNG.random(steps, "f4"),
    }
    for steps in LENGTHS
]


def padded(rows):
    """Formats that store a row for each observation have a last action that leads nowhere."""
    return np.concatenate([rows, -rows[-1:]])


def write_minari(folder, data_format="hdf5"):
    image, box = gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8), gymnasium.spaces.Box(-1, 1, (2,))
    buffers = [
        EpisodeBuffer(
            observations={name: each[name] for name in ("state", "front", "wrist")},
            actions=3 + 2 * each["action"],
            rewards=each["reward"],
            terminations=np.arange(steps) == 2 if steps == 3 else np.zeros(steps, bool),
            truncations=np.arange(steps) == steps - 1,
        )
        for each, steps in zip(EPISODES, LENGTHS, strict=True)
    ]
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        minari.create_dataset_from_buffers(
            "mine/slide-v0",
            buffers,
            observation_space=gymnasium.spaces.Dict(state=box, front=image, wrist=image),
            action_space=gymnasium.spaces.Box(1, 5, (2,)),
            data_format=data_format,
            jpeg_encoding=False,
        )
    return folder / "mine/slide-v0"


def write_robomimic(folder):
    with h5py.File(folder / "image.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for number, each in enumerate(EPISODES):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"], demo["actions"], demo["rewards"] = (
                len(each["action"]),
                each["action"],
                each["reward"],
            )
            for key, name in [("object", "state"), ("front_image", "front"), ("wrist_image", "wrist")]:
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = each[name][:-1], each[name][1:]
    return folder / "image.hdf5"


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def write_lerobot(folder, version, kind):
    def place(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    def film(name, images):
        iio.imwrite(place(name), images, plugin="pyav", codec="libx264", fps=10)

    cameras, tables, entries = {f"observation.images.{x}": x for x in ("front", "wrist")}, [], []
    for number, each in enumerate(EPISODES):
        rows, start = len(each["state"]), sum(entry["length"] for entry in entries)
        columns = {"episode_index": [number] * rows, "frame_index": range(rows)}
        columns |= {"observation.state": list(each["state"]), "action": list(padded(each["action"]))}
        columns |= {"next.reward": padded(each["reward"])}
        entries.append({"episode_index": number, "length": rows})
        for key, name in cameras.items():
            if kind == "image":
                columns[key] = list(map(png, each[name]))
            elif version == "v2.1":
                film(f"videos/chunk-000/{key}/episode_{number:06d}.mp4", each[name])
            else:
                own = {"chunk_index": 0, "file_index": 0, "from_timestamp": start / 10}
                entries[-1] |= {f"videos/{key}/{field}": value for field, value in own.items()}
        tables.append(pa.table(columns))
    if version == "v2.1":
        data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        videos = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        place("meta/episodes.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        for number, table in enumerate(tables):
            pq.write_table(table, place(data.format(episode_chunk=0, episode_index=number)))
    else:
        data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        videos = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        entries = [entry | {"data/chunk_index": 0, "data/file_index": 0} for entry in entries]
        pq.write_table(pa.Table.from_pylist(entries), place("meta/episodes/chunk-000/file-000.parquet"))
        pq.write_table(pa.concat_tables(tables), place("data/chunk-000/file-000.parquet"))
        for key, name in cameras.items():
            film(f"videos/{key}/chunk-000/file-000.mp4", np.concatenate([each[name] for each in EPISODES]))
    features = {name: {"dtype": "float32"} for name in columns} | {key: {"dtype": kind} for key in cameras}
    info = {"codebase_version": version, "fps": 10, "total_episodes": len(entries), "chunks_size": 1000}
    place("meta/info.json").write_text(
        json.dumps(info | {"data_path": data, "video_path": videos, "features": features})
    )
    return folder


def write_arrays(folder, seen="wrist"):
    arrays = {f"{x}s": np.concatenate([padded(each[x]) for each in EPISODES]) for x in ("action", "reward")}
    terminals = np.concatenate([np.arange(steps + 1) == steps for steps in LENGTHS])
    observations = np.concatenate([each[seen] for each in EPISODES])
    np.savez_compressed(folder / "play.npz", observations=observations, terminals=terminals, **arrays)
    return folder / "play.npz"


WRITERS = {
    "minari": write_minari,
    "minari in arrow": lambda folder: write_minari(folder, "arrow"),
    "robomimic": write_robomimic,
    "lerobot 2 of images": lambda folder: write_lerobot(folder, "v2.1", "image"),
    "lerobot 2 of videos": lambda folder: write_lerobot(folder, "v2.1", "video"),
    "lerobot 3 of videos": lambda folder: write_lerobot(folder, "v3.0", "video"),
    "arrays": write_arrays,
}


def convert(source, out, *flags):
    return main(["demos", "convert", str(source), str(out), *map(str, flags)])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("count", [len(EPISODES), 2])
def test_a_dataset_gives_the_demonstrations_that_went_into_it(tmp_path, name, count):
    camera = [] if name == "arrays" else ["--camera", "wrist"]
    assert convert(WRITERS[name](tmp_path), tmp_path / "out.npz", "--num-demos", count, *camera) == 0
    demos = load_demos(str(tmp_path / "out.npz"))
    wanted = {key: np.concatenate([each[key] for each in EPISODES[:count]]) for key in EPISODES[0]}
    assert demos.length.tolist() == LENGTHS[:count] and demos.action_repeat == 1
    assert np.abs(demos.rows("frames") - wanted["wrist"].astype(int)).mean(axis=(1, 2, 3)).max() <= 4 * (
        "videos" in name
    )
    for key in ("action", "reward", *(["state"] if camera else [])):
        np.testing.assert_allclose(demos.rows(key), wanted[key], atol=1e-6)
    if "minari" in name:
        assert demos.terminated.tolist() == [steps == 3 for steps in LENGTHS[:count]]


def test_minari_is_found_by_its_id_and_a_camera_must_be_chosen(tmp_path, monkeypatch, capsys):
    write_minari(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for words, message in [
        ("minari:mine/slide-v0", "choose one with --camera: front, wrist"),
        ("minari:mine/slide-v0 --camera writs", "Did you mean wrist?"),
        ("minari:mine/slide-v0 --camera wrist --num-demos 13", "there are 12 episodes, not 13"),
        ("minari:mine/other-v0", "`minari download mine/other-v0`"),
    ]:
        assert main(["demos", "info", *words.split()]) == 2 and message in capsys.readouterr().err
    assert main(["demos", "info", "minari:mine/slide-v0", "--camera", "front", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["episodes"] == 12


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("damage", ["cut short", "removed"])
def test_a_damaged_dataset_is_refused_by_name(tmp_path, capsys, name, damage):
    source = WRITERS[name](tmp_path)
    parts = [path for path in tmp_path.rglob("*.*") if path.is_file() and "front" not in str(path)]
    victim = max(parts, key=lambda path: (path.suffix == ".mp4", path.suffix != ".json", path.stat().st_size))
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    if damage == "removed":
        victim.unlink()
    assert convert(source, tmp_path / "out.npz", *([] if name == "arrays" else ["--camera", "wrist"])) == 2
    assert str(source) in capsys.readouterr().err and not (tmp_path / "out.npz").exists()


def test_robomimics_states_are_the_tasks_joints(tmp_path, capsys):
    qpos, qvel = RNG.normal(size=(2, 4, 2))
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_0/states"], file["data/demo_0/actions"] = (
            np.c_[np.arange(4), qpos, qvel],
            np.zeros((4, 1)),
        )
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    assert (
        convert(tmp_path / "demo.hdf5", tmp_path / "out.npz") == 2
        and "give the --task" in capsys.readouterr().err
    )
    assert convert(tmp_path / "demo.hdf5", tmp_path / "out.npz", "--task", "cartpole_swingup") == 0
    demos = load_demos(str(tmp_path / "out.npz"))
    np.testing.assert_allclose([demos.qpos[0], demos.qvel[0]], [qpos, qvel], rtol=1e-6)
    assert demos.action_repeat == 5


def test_a_file_of_version_2_opens():
    demos = load_demos(str(Path(__file__).parents[1] / "fixtures/demos_v2.npz"))
    assert (demos.task, demos.length.tolist(), demos.terminated.tolist()) == ("mine", [2, 1], [False, True])
    assert demos.rows("scene")[:, 0].tolist() == [0, 7, 14, 21, 28] and demos.goal_size == 1
    assert demos.rows("state")[-1].tolist() == [8, 9]


@pytest.mark.parametrize(
    ("flags", "numbers", "repeat"),
    [
        ("", range(60), 2),
        ("--fps 10", range(0, 60, 6), 2),
        ("--task cheetah_run", np.round(np.arange(50) * 1.2), 2),
        ("--task walker_walk", range(0, 60, 3), 2),
        ("--task walker_walk --action-repeat 1", range(60), 1),
    ],
)
def test_a_videos_rate_is_matched_to_the_task_and_its_box_is_cut_out(
    tmp_path, capsys, flags, numbers, repeat
):
    """The box at 32, 16 shows each frame's number."""
    frames = np.zeros((60, 48, 96, 3), np.uint8)
    frames[:, 16:, 32:64] = 4 * np.arange(60)[:, None, None, None] + 10
    iio.imwrite(tmp_path / "a.mp4", frames, plugin="pyav", codec="libx264", fps=60)
    assert (
        convert(tmp_path / "a.mp4", tmp_path / "a.npz", *f"--crop 32 16 32 32 --size 8 {flags}".split()) == 0
    )
    demos = load_demos(str(tmp_path / "a.npz"))
    assert ("whatever the source's rate" in capsys.readouterr().err) == (not flags)
    assert demos.frames.shape == (1, len(numbers), 8, 8, 3) and demos.action_repeat == repeat
    np.testing.assert_allclose((demos.frames[0].mean(axis=(1, 2, 3)) - 10) / 4, numbers, atol=0.6)
    assert convert(tmp_path / "a.mp4", tmp_path / "b.npz", "--crop", 80, 0, 32, 32) == 2


def test_a_run_draws_robomimics_states_unless_a_camera_is_asked_for(tmp_path):
    with h5py.File(path := tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_0/states"], file["data/demo_0/actions"] = np.zeros((4, 5)), np.zeros((4, 1))
        for name in ("front", "wrist"):
            file[f"data/demo_0/obs/{name}_image"] = np.full((4, 42, 42, 3), 255, np.uint8)
    for camera in ("", "wrist"):
        asked = {"method": "cail", "task": "cartpole_swingup", "demos": str(path), "demo_camera": camera}
        config = configure(asked, tmp_path / "run", allow_gap=bool(camera))
        demos = run_demos(config, make_environment(config))
        assert (demos.qpos is None, demos.frames is None) == (bool(camera), not camera)


def test_plain_arrays_hold_the_tasks_own_controls_and_tell_terminals_from_timeouts(tmp_path):
    ends = {"terminals": [0, 1, 0, 0], "timeouts": [0, 0, 0, 1]}
    for name, controls, status in [("good", [2.5, 3, 4, 3], 0), ("bad", [0.5, 3, 4, 3], 2)]:
        np.savez(tmp_path / f"{name}.npz", observations=np.zeros((4, 1)), actions=np.c_[controls], **ends)
        assert (
            convert(tmp_path / f"{name}.npz", tmp_path / f"{name}2.npz", "--task", "gym:gyms:Slide-v0")
            == status
        )
    demos = load_demos(str(tmp_path / "good2.npz"))
    assert demos.action.ravel().tolist() == [-0.5, 1] and demos.terminated.tolist() == [True, False]
