"""Videos, animations and folders of frames are read as a person sees them."""

import datetime
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import toy
from PIL import Image

from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.format import load_demos, read_demos
from cail_jax.demos.reading import ReadOptions
from cail_jax.errors import UserError
from cail_jax.methods.configs import run_config
from cail_jax.render.resize import as_seen, resized
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.dataset import run_demos

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 12, 3), dtype="u1")


def write_video(path, matrix=(1, 0, 0, 1), aspect=1):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264rgb", 20, {"qp": "0"}, pix_fmt="rgb24", width=12, height=8)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for image in IMAGES[:3]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode())
    data, (a, b, c, d) = bytearray(path.read_bytes()), (int(x * 2**16) for x in matrix)
    struct.pack_into(">5i", data, data.find(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    return str(path)


def write_frames(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, IMAGES, strict=False):
        Image.fromarray(image).save(folder / f"{name}.png")
    return str(folder)


def write_animation(path, images, **options):
    first, *rest = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=rest, lossless=True, **{"duration": 50} | options)
    return str(path)


@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
@pytest.mark.parametrize("is_turned", [False, True])
def test_every_turn_and_mirror_moves_the_pixels_as_its_matrix_says(tmp_path, across, down, is_turned):
    matrix = (0, down, across, 0) if is_turned else (across, 0, 0, down)
    (frames,) = load_demos(write_video(tmp_path / "a.mp4", matrix)).frames
    places = np.moveaxis(np.mgrid[:8, :12][::-1], 0, -1) @ np.reshape(matrix, (2, 2))
    x, y = np.moveaxis(places - places.min(axis=(0, 1)), -1, 0)
    np.testing.assert_array_equal(frames[:, y, x], IMAGES[:3])


def test_a_slanted_video_is_refused(tmp_path):
    with pytest.raises(UserError, match="at a slant"):
        load_demos(write_video(tmp_path / "a.mp4", (0.707, 0.707, -0.707, 0.707)))


@pytest.mark.parametrize(("matrix", "shape"), [((1, 0, 0, 1), (8, 16)), ((0, 1, -1, 0), (16, 8))])
def test_pixels_become_square(tmp_path, matrix, shape):
    assert load_demos(write_video(tmp_path / "a.mp4", matrix, "4/3")).frames.shape[2:4] == shape


def test_a_wide_picture_is_resized_whole_by_the_agents_own_rule(tmp_path):
    demos = read_demos(write_video(tmp_path / "a.mp4"), ReadOptions(size=4))
    np.testing.assert_array_equal(demos.frames[0], resized(IMAGES[:3], 4, 4))


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_an_animation_is_an_episode(tmp_path, suffix):
    held = IMAGES[[0, 1, 1, 1, 2, 3]]
    alone = write_animation(tmp_path / f"2.{suffix}", held, duration=33)
    write_animation(tmp_path / f"10.{suffix}", IMAGES[:3])
    write_frames(tmp_path, ["sheet"])
    np.testing.assert_array_equal(load_demos(alone).frames[0], held)
    np.testing.assert_array_equal(load_demos(str(tmp_path)).rows("frames"), [*held, *IMAGES[:3]])
    assert load_demos(str(tmp_path)).rate.tolist() == pytest.approx([1000 / 33, 20])
    (cut := tmp_path / f"10.{suffix}").write_bytes(cut.read_bytes()[:-200])
    with pytest.raises(UserError, match=cut.name):
        load_demos(str(tmp_path))


@pytest.mark.parametrize("suffix", ["png", "webp", "gif"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3, 3, 3], [0, 0, 1, 2]])
def test_an_animation_may_begin_or_end_still(tmp_path, suffix, order):
    held = IMAGES[order] // 128 * 255
    np.testing.assert_array_equal(load_demos(write_animation(tmp_path / f"a.{suffix}", held)).frames[0], held)


def test_an_animations_poster_is_no_frame_and_a_frame_is_no_animation(tmp_path):
    source = write_animation(tmp_path / "4.png", IMAGES[:4], default_image=True)
    np.testing.assert_array_equal(load_demos(source).frames[0], IMAGES[1:4])
    with pytest.raises(UserError, match=r"4\.png: it is animated"):
        load_demos(write_frames(tmp_path, "123"))


@pytest.mark.parametrize(
    ("names", "episodes"),
    [
        ("rgb depth", 1),
        ("ep1_color ep1_depth ep2_color ep2_masks", 2),
        ("cam1_ep1 cam1_ep2", 2),
        ("run_a3f9 run_77c1", 2),
        ("cam0 cam1", 0),
        ("ep1_front ep1_wrist", 0),
        ("seg1 seg2 take3", 3),
        ("pick_mask1 pick_cup1", 2),
        ("IMG_0001 IMG_0002", 2),
        ("hand_1 hand_2", 2),
        ("ep1_pick_front ep2_place_front", 2),
        ("ep0_rgb ep0_depthimage ep0_normal", 1),
        ("pick_mask pick_mask_depth", 1),
        ("rgb0 labels0", 1),
        ("rgb depth16", 1),
        ("cam_high cam_low cam_left_wrist", 0),
        ("ep0 ep0_wrist", 0),
        ("front gripper", 0),
        ("images0 images1", 0),
        ("image_0 image_1", 0),
        ("exterior_1 wrist_1", 0),
        ("ep0_cam_high ep0_cam_low", 0),
        ("take1 depth2", 0),
        ("ep0_front ep0_kinect", 0),
        ("pick_top_shelf_1 open_door_1", 2),
    ],
)
@pytest.mark.parametrize("suffix", ["", ".mp4"])
def test_other_views_of_a_take_are_no_further_episodes(tmp_path, names, episodes, suffix):
    for name in names.split():
        write_video(tmp_path / f"{name}.mp4") if suffix else write_frames(tmp_path / name, "123")
    if episodes:
        assert len(load_demos(str(tmp_path)).length) == episodes
    else:
        with pytest.raises(UserError, match="two views of one"):
            load_demos(str(tmp_path))


@pytest.mark.parametrize("form", ["ep{0}/{1}", "{1}/ep{0}"])
def test_frames_two_folders_deep_are_read_without_their_depth(tmp_path, caplog, form):
    for number, kind, count in [(10, "rgb", 4), (2, "rgb", 3), (10, "depth", 2), (2, "depth", 2)]:
        write_frames(tmp_path / form.format(number, kind), range(count))
    with caplog.at_level("INFO", "cail_jax"):
        np.testing.assert_array_equal(load_demos(str(tmp_path)).rows("frames"), [*IMAGES[:3], *IMAGES[:4]])
    assert form.format(2, "depth") in caplog.text
    for number, kind, message in [(2, "wrist", "two views of one"), (3, "depth", "has no episode")]:
        write_frames(tmp_path / form.format(number, kind), range(2))
        with pytest.raises(UserError, match=message):
            load_demos(str(tmp_path))


TIMES = [round(1700000000.85 + 0.033 * i + 0.004 * (i % 3), 3) for i in range(12)]


@pytest.mark.parametrize(
    "name",
    [
        lambda i, t: t,
        lambda i, t: f"{t:.6f}",
        lambda i, t: f"{TIMES[0] + 0.1 + i / 100:.2f}",
        lambda i, t: f"{int(t)}.{round(t % 1 * 1e9) | 1}",
        lambda i, t: f"frame_{i}_{t}",
        lambda i, t: f"{int(t)}_{round(t % 1 * 1e9)}",
        lambda i, t: f"{int(t)}.{round(t % 1 * 1e3) * 10**6}",
        lambda i, t: f"{int(TIMES[0])}.{i}",
        lambda i, t: f"{datetime.datetime.fromtimestamp(t + 39, datetime.UTC):%Y-%m-%d_%H-%M-%S.%f}",
    ],
)
def test_frames_that_are_named_by_a_clock(tmp_path, name):
    source = write_frames(tmp_path, [name(*pair) for pair in enumerate(TIMES)])
    np.testing.assert_array_equal(load_demos(source).frames[0], IMAGES)


@pytest.mark.parametrize(
    "names",
    [
        [f"cam{i % 2}_{time}" for i, time in enumerate(TIMES)],
        [f"{1700000000 + 60 * (i // 6)}_{i % 6}" for i in range(12)],
    ],
)
def test_a_clock_does_not_join_two_takes(tmp_path, names):
    with pytest.raises(UserError, match="cannot tell"):
        load_demos(write_frames(tmp_path, names))


@pytest.mark.parametrize("picture", ["auto", "plain"])
@pytest.mark.parametrize("kind", ["video", "frames", "frames of two shapes"])
def test_a_run_sees_wide_demonstrations_as_it_sees_a_wide_picture(tmp_path, picture, kind):
    if kind == "video":
        write_video(tmp_path / "a.mp4")
    else:
        write_frames(tmp_path / "1", range(3))
    if kind == "frames of two shapes":
        write_frames(tmp_path / "2", [])
        for number in range(2):
            Image.fromarray(IMAGES[number, :, :8]).save(tmp_path / f"2/{number}.png")
    settings = {"demos": str(tmp_path), "picture": picture, "image_size": 8, "video_repeat": 2}
    config = run_config("cail", "cartpole_swingup", "paper", toy.NETWORKS, settings)
    environment = make_environment(config)
    seen = drawn_rows(run_demos(config, environment), environment)
    np.testing.assert_array_equal(seen[:3], as_seen(IMAGES[:3], environment.camera))
