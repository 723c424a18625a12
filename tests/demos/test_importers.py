"""Demonstrations that other programs wrote: what reads the same, and what is refused."""

import json
import os
import pickle
from pathlib import Path

import av
import foreign
import numpy as np
import pytest
from foreign import WRITERS, assert_holds, noise
from PIL import Image

from cail_jax.cli import main
from cail_jax.demos import format as demos_module
from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.render.camera import Camera

FIXTURES = Path(__file__).parent.parent / "fixtures"
EXACT = ["rot", "drqv2", "png"]


@pytest.fixture(scope="module")
def shipped():
    """The starts of three of the finger's demonstrations, of unequal lengths."""
    demos, renderer = (
        load_demos("finger_spin"),
        open_environment("finger_spin", Camera(84), "raycast").renderer,
    )
    return [
        (renderer.draw_all(demos.qpos[e, : steps + 1]), demos.action[e, :steps], demos.reward[e, :steps])
        for e, steps in enumerate([24, 11, 17])
    ]


def read(folder, kind, episodes):
    WRITERS[kind](folder, episodes)
    return load_demos(str(folder))


def with_images(episodes, change):
    return [(change(images), *rest) for images, *rest in episodes]


def refusal(capsys, source):
    assert main(["demos", "info", str(source)]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("kind", WRITERS)
def test_shipped_demonstrations_come_back_from_each_format(tmp_path, shipped, kind):
    folder = tmp_path / "mes démos: 1"
    (folder / "__MACOSX/episode 1").mkdir(parents=True)
    WRITERS[kind](folder, shipped)
    for path in [path for path in folder.rglob("*") if path.is_file()][::2]:
        path.rename(path.with_suffix(path.suffix.upper()))
        for stray in (".DS_Store", "Thumbs.db", "notes.txt", f"._{path.name}"):
            path.with_name(stray).write_text("stray")
    assert main(["demos", "info", str(folder), "--sheet", str(folder / "sheet.png")]) == 0
    assert main(["demos", "convert", str(folder), str(tmp_path / "a.npz"), "--task", "finger_spin"]) == 0
    demos, has_actions = load_demos(str(tmp_path / "a.npz")), kind in ("rot", "drqv2")
    assert (demos.task, demos.action_repeat, demos.length.tolist()) == ("finger_spin", 2, [24, 11, 17])
    assert demos.renderer == ("opengl" if has_actions else "unknown")
    assert (demos.action is not None) == (demos.reward is not None) == has_actions
    if kind in EXACT:
        assert_holds(demos, shipped)
        return
    for found, (images, *_) in zip(demos.frames, shipped, strict=True):
        errors = np.abs(found[: len(images), None].astype(int) - images).mean(axis=(2, 3, 4))
        assert errors.diagonal().max() < 7
        assert errors.diagonal().mean() < min(errors.diagonal(1).mean(), errors.diagonal(-1).mean())


@pytest.mark.parametrize("kind", EXACT)
def test_grey_and_rgba_read_as_rgb(tmp_path, kind):
    grey = with_images(noise(), lambda images: images[..., 0])
    rgba = with_images(noise(), lambda images: np.insert(images, 3, 255, axis=-1))
    as_rgb = with_images(grey, lambda images: np.stack([images] * 3, axis=-1))
    for name, written, expected in [("grey", grey, as_rgb), ("rgba", rgba, noise())]:
        (tmp_path / name).mkdir()
        assert_holds(read(tmp_path / name, kind, written), expected)


@pytest.mark.parametrize("kind", EXACT)
def test_larger_images_convert_to_the_clean_ones(tmp_path, kind):
    def enlarged(images):
        return images.repeat(3, axis=1).repeat(3, axis=2)

    large = with_images(noise(), enlarged)
    for name, episodes in [("large", large), ("mixed", [large[0], noise()[1]])]:
        (tmp_path / name).mkdir()
        WRITERS[kind](tmp_path / name, episodes)
        assert main(["demos", "convert", str(tmp_path / name), f"{tmp_path}/{name}.npz", "--size", "16"]) == 0
        assert_holds(load_demos(f"{tmp_path}/{name}.npz"), noise())


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "spell",
    [
        foreign.as_numpy,
        tuple,
        lambda part: [list(episode) for episode in part],
        lambda part: [episode.tolist() if episode.ndim < 3 else episode for episode in part],
        lambda part: [np.asfortranarray(episode, episode.dtype.newbyteorder(">")) for episode in part],
        lambda part: [np.moveaxis(np.moveaxis(episode, 0, -1).copy(), -1, 0) for episode in part],
    ],
)
def test_each_way_of_pickling_reads_the_same(tmp_path, spell, protocol):
    for episodes in (noise((4, 2), actions=2), noise((3, 3))):
        parts = [spell(part) for part in foreign.rot_parts(episodes)]
        parts[1] = [{"position": np.zeros(2), "name": np.str_("ignored"), "none": np.zeros(0)}]
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(parts, protocol))
        assert_holds(load_demos(str(tmp_path / "a.pkl")), episodes)


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_pickle_of_numpy_1(protocol):
    path = FIXTURES / f"rot_numpy1_protocol{protocol}.pkl"
    assert b"numpy.core." in path.read_bytes()
    pixels = np.arange(2 * 3 * 9 * 4 * 4).astype(np.uint8).reshape(2, 3, 9, 4, 4)
    demos = load_demos(str(path))
    np.testing.assert_array_equal(demos.frames, np.moveaxis(pixels[:, :, 6:], 2, -1))
    assert demos.action[..., 0].tolist() == [[0, 0.125], [0.375, 0.5]]
    assert demos.reward.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("channels", "observe"),
    [
        (slice(None), lambda images: foreign.stacked(images, 1)),
        (slice(None), lambda images: foreign.stacked(images, 4).astype(np.int64)),
        (slice(None), lambda images: foreign.stacked(images).transpose(0, 2, 3, 1)),
        ([0, 0, 0], lambda images: foreign.stacked(images[..., 0], 1)),
        ([0, 0, 0], lambda images: foreign.stacked(images[..., 0], 4)),
    ],
)
def test_other_stacks_in_a_single_drqv2_file(tmp_path, channels, observe):
    (episode,) = noise([5], size=20)
    np.savez(tmp_path / "a.npz", **foreign.drqv2_arrays(*episode) | {"observation": observe(episode[0])})
    assert_holds(load_demos(str(tmp_path / "a.npz")), with_images([episode], lambda x: x[..., channels]))


def test_a_gif_keeps_the_frames_that_its_writer_merged(tmp_path):
    episodes = with_images(noise([3]), lambda images: images[[0, 1, 1, 1, 2, 3, 3]] // 128 * 255)
    assert_holds(read(tmp_path, "gif", episodes), episodes)
    with Image.open(tmp_path / "9.gif") as gif:
        assert gif.n_frames == 4


def test_one_folder_of_frames_in_other_modes(tmp_path):
    grey, turned = noise()[0][0][0, ..., 0], Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(grey).convert("P").save(tmp_path / "cam2_frame1.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "cam2_frame02.png")
    Image.fromarray(grey).convert("LA").save(tmp_path / "CAM2_frame3.png")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "cam2_frame10.png", exif=turned)
    np.testing.assert_array_equal(load_demos(str(tmp_path)).frames, np.tile(grey[..., None], (1, 4, 1, 1, 3)))


def write_video(path, images, first_time=0, rotation=0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264rgb", 20, {"qp": "0"}, pix_fmt="rgb24")
        stream.height, stream.width = images.shape[1:3]
        stream.set_display_rotation(rotation)
        for time, image in enumerate(images, first_time):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_a_turned_and_trimmed_video_reads_as_a_player_shows_it(tmp_path):
    images = noise([6])[0][0][:, :8]
    write_video(tmp_path / "a.mp4", np.rot90(images, -1, (1, 2)), first_time=-2, rotation=90)
    np.testing.assert_array_equal(load_demos(str(tmp_path)).frames[0], images[2:])


def test_a_video_whose_tags_are_not_utf_8_is_read(tmp_path):
    images, path = noise()[0][0], tmp_path / "a.mp4"
    write_video(path, images)
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    np.testing.assert_array_equal(load_demos(str(tmp_path)).frames[0], images)


def test_a_streamable_video_that_was_cut_between_frames_is_refused(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", noise()[0][0], movflags="faststart")
    with av.open(tmp_path / "a.mp4") as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    os.truncate(tmp_path / "a.mp4", starts[3])
    assert "3 of its 5 frames" in refusal(capsys, tmp_path)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("action", lambda x: x + 2, "'action' leaves [-1, 1]; rescale"),
        ("action", lambda x: x * np.nan, "'action' must hold finite"),
        ("action", lambda x: x[1:], "'action' has shape (2, 1); store a row for each of the 3"),
        ("action", lambda x: np.hstack([x, x]), "'action' has 2 columns, but 1 in"),
        ("action", None, "the key 'action' of a DrQ-v2 episode is missing"),
        ("reward", lambda x: x + np.inf, "'reward' must hold finite"),
        ("reward", lambda x: np.hstack([x, x]), "'reward' has 2 columns"),
        ("observation", lambda x: x / 255, "'observation' must hold integers from 0 to 255"),
        ("observation", lambda x: x[:, 0, 0], "'observation' has shape (3, 16)"),
        ("observation", lambda x: x[:, :5], "'observation' has 5 channels"),
        ("observation", lambda x: x[:1], "'observation': an episode needs at least 2"),
    ],
)
def test_a_wrong_drqv2_episode_is_named_with_its_key(tmp_path, capsys, key, change, message):
    good, bad = (foreign.drqv2_arrays(*episode) for episode in noise())
    value = bad.pop(key)
    np.savez(tmp_path / "1.npz", **good)
    np.savez(tmp_path / "2.npz", **bad | ({key: change(value)} if change else {}))
    assert f"2.npz: {message}" in refusal(capsys, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p, s, a, r: {"pixels": p}, "it must hold a list of four arrays"),
        (lambda p, s, a, r: [[], [], [], []], "0, 0 and 0 episodes"),
        (lambda p, s, a, r: [p, s, a[:1], r], "2, 1 and 2 episodes"),
        (lambda p, s, a, r: [s, p, a, r], "episode 0: 'pixels' has shape (5, 5)"),
        (lambda p, s, a, r: [p, s, None, r], "'actions' must be an array or a list"),
        (lambda p, s, a, r: [p, s, [a[0], a[1] + 2], r], "episode 1: 'actions' leaves"),
        (lambda p, s, a, r: [p, s, [[[0], [0, 0]]] * 2, r], "the rows of 'actions' differ"),
        (lambda p, s, a, r: [p, s, a, [r[0], [0, None, 1]]], "episode 1: 'rewards' holds something other"),
    ],
)
def test_a_wrong_pickle_is_named_with_its_key(tmp_path, capsys, change, message):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(change(*foreign.rot_parts(noise()))))
    error = refusal(capsys, tmp_path)
    assert "a.pkl: " in error and message in error


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("", "holds no demonstrations"),
        ("1.png", "holds no demonstrations"),
        ("a.pkl b.pkl", "2 .pkl files, not one"),
        ("a.pkl b.mp4", "more than one kind, such as a.pkl and b.mp4"),
        ("1.png 2.png a/1.png a/2.png", "more than one kind"),
        ("1.png 01.png 2.png", "whether 1.png is the frame after 01.png"),
        ("1.png 1.jpg", "whether 1.png is the frame after 1.jpg"),
        ("1.png 2.png cover.png", "whether cover.png is"),
        ("e1_1.png e1_2.png e2_1.png", "whether e2_1.png is"),
        ("a/1.png a/2.png b/1.png", "b: an episode needs at least 2 images, but this has 1"),
        ("a/1.png a/2.png b/.DS_Store", "b: an episode needs at least 2 images, but this has 0"),
        ("1.png 2.png", "1.png: not a readable PNG or JPEG image"),
        ("a.mp4", "a.mp4: not a readable MP4 video"),
        ("a.gif", "a.gif: not a readable GIF video"),
        ("a.pkl", "a.pkl: not a readable pickle"),
    ],
)
def test_what_is_ambiguous_or_empty_is_refused(tmp_path, capsys, names, message):
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert message in refusal(capsys, tmp_path)


def test_files_that_are_no_episode_are_refused(tmp_path, capsys):
    Image.new("RGB", (8, 8)).save(tmp_path / "1.png")
    Image.new("RGB", (6, 4)).save(tmp_path / "2.png")
    assert "2.png: it is 6x4 but 1.png is 8x8" in refusal(capsys, tmp_path)
    assert "give the folder" in refusal(capsys, tmp_path / "1.png")
    (tmp_path / "a.avi").write_text("a video")
    assert "is not a .npz, .pkl, .hdf5, .mp4, .mov or .gif" in refusal(capsys, tmp_path / "a.avi")
    os.mkfifo(tmp_path / "3.png")
    assert "3.png: not a regular file" in refusal(capsys, tmp_path)


@pytest.mark.parametrize(
    ("kind", "decoder"),
    [
        ("rot", "cail_jax.demos.stacks.unpickle"),
        ("drqv2", "numpy.lib.format.read_array"),
        # Of these one picture is decoded first, for its size.
        *((kind, "cail_jax.demos.episodes.resized") for kind in ("mp4", "gif", "png")),
    ],
)
def test_the_size_limit_holds_before_decoding(tmp_path, capsys, monkeypatch, kind, decoder):
    WRITERS[kind](tmp_path, noise())
    monkeypatch.setattr(demos_module, "MAX_BYTES", 5000)
    monkeypatch.setattr(decoder, None)
    assert "more than the limit" in refusal(capsys, tmp_path)


def test_the_size_limit_counts_an_array_each_time_that_a_pickle_names_it(tmp_path, capsys, monkeypatch):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([part * 100 for part in foreign.rot_parts(noise())]))
    monkeypatch.setattr(demos_module, "MAX_BYTES", 2 * (tmp_path / "a.pkl").stat().st_size)
    assert "episode 4: the demonstrations unpack to more" in refusal(capsys, tmp_path)


def test_info_describes_a_foreign_set_and_draws_its_first_and_last_images(tmp_path, capsys):
    episodes, sheet = noise((30, 2), size=84), tmp_path / "new/sheet.png"
    foreign.write_rot(tmp_path, episodes)
    words = ["demos", "info", str(tmp_path / "expert_demos.pkl"), "--json", "--sheet", str(sheet)]
    assert main(words) == 0
    facts, picture = json.loads(capsys.readouterr().out), np.asarray(Image.open(sheet))
    assert (facts["task"], facts["episodes"], facts["agent_steps"]) == (None, 2, 32)
    assert facts["returns"] == pytest.approx([reward.sum() for *_, reward in episodes])
    np.testing.assert_array_equal(picture[:84, -86:-2], episodes[0][0][-1])
    np.testing.assert_array_equal(picture[98:182, :84], episodes[1][0][0])
    assert main(words) == 2 and "already exists" in capsys.readouterr().err


def test_a_sheet_of_states_is_drawn(tmp_path, shipped):
    assert main(["demos", "info", "finger_spin", "--sheet", str(tmp_path / "a.png")]) == 0
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "a.png"))[98:182, :84], shipped[1][0][0])


def test_convert_stores_what_a_foreign_set_leaves_unsaid(tmp_path, capsys):
    def convert(source, *flags):
        return main(["demos", "convert", str(tmp_path / source), str(tmp_path / "out.npz"), *flags])

    foreign.write_gif(tmp_path, noise())
    foreign.write_rot(tmp_path, noise())
    for flags, message in [
        (["--task", "walker_walk"], "'action' has 1 columns but the task has 6"),
        (["--renderer", "raycast"], "the frames are from 'opengl'"),
        (["--pixels"], "no states to draw"),
        (["--action-repeat", "0"], "--action-repeat must be"),
    ]:
        assert convert("expert_demos.pkl", *flags) == 2 and message in capsys.readouterr().err
    assert convert("9.gif", "--renderer", "opengl", "--action-repeat", "4") == 0
    demos = load_demos(str(tmp_path / "out.npz"))
    assert (demos.task, demos.renderer, demos.action_repeat) == ("", "opengl", 4)
