"""Frames, stacks and videos as people name and save them give the clean result, or name the doubt."""

import subprocess
import sys
import zlib

import foreign
import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cail_jax.demos.format import load_demos
from cail_jax.errors import UserError

IMAGES = foreign.noise([24], size=6)[0][0]


def write_frames(folder, names, images=IMAGES):
    for name, image in zip(names, images, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return str(folder)


def write_16_bit_png(path, pixels):
    def chunk(data):
        return (len(data) - 4).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)

    height, width, channels = pixels.shape
    header = (
        b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + bytes([16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0])
    )
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")
    )


@settings(max_examples=80)
@given(
    st.sampled_from(["{:.0f}", "{:04.0f}", "cam1.{:.0f}", "t_{:g}", "t_{}s", "{:.3f}", "frame ({:.0f})"]),
    st.sampled_from([0, 1, 8, 98]),
    st.sampled_from([1, 5, 0.05, 0.25, 0.01, 0.1]),
    st.integers(2, 25),
)
def test_frames_are_read_in_the_order_of_their_numbers_or_refused(tmp_path_factory, form, first, step, count):
    step = max(step, 1) if ".0f" in form else step
    names = [f"{form.format(round(first + step * i, 3))}.png" for i in range(count)]
    try:
        frames = load_demos(write_frames(tmp_path_factory.mktemp("frames"), names)).frames[0]
    except UserError as error:
        assert "cannot tell" in str(error) and (step < 1 or form.startswith("cam1."))
    else:
        np.testing.assert_array_equal(frames, IMAGES[:count])


@pytest.mark.parametrize(
    "name",
    [
        lambda i: round(0.05 * i, 2),
        lambda i: f"{0.05 * i:.2f}",
        lambda i: i / 4,
        lambda i: f"1.{5 * i + 1:02}",
        lambda i: f"1.{2 * i}",
    ],
)
def test_even_steps_tell_times_from_counts(tmp_path, name):
    names = [f"t_{name(i)}.png" for i in range(25)]
    np.testing.assert_array_equal(load_demos(write_frames(tmp_path, names)).frames[0], IMAGES)


@pytest.mark.parametrize(
    ("stray", "message"),
    [("ep3/rgb/1.png", "lies apart"), ("ep3/1.bmp", "lies apart"), ("ep2/3.bmp", "named like a frame")],
)
def test_no_episode_or_frame_is_passed_over(tmp_path, stray, message):
    with pytest.raises(UserError, match=message):
        load_demos(write_frames(tmp_path, ["ep1/1.png", "ep1/2.png", "ep2/1.png", "ep2/2.png", stray]))


@given(st.sampled_from([1, 3, 4]), st.sampled_from([1, 16, 256, 257]), st.integers(1, 6), st.integers(1, 6))
def test_16_bit_frames_of_any_scale_and_size(tmp_path_factory, channels, scale, height, width):
    folder, images = tmp_path_factory.mktemp("deep"), IMAGES[:3, :height, :width] | 128
    for row, image in enumerate(images):
        write_16_bit_png(folder / f"{row}.png", scale * np.uint16(image[..., [0, 1, 2, 0][:channels]]))
    if scale == 16:
        with pytest.raises(UserError, match="may be dark or have fewer bits"):
            load_demos(str(folder))
    else:
        np.testing.assert_array_equal(
            load_demos(str(folder)).frames[0], images[..., [0, 0, 0] if channels == 1 else [0, 1, 2]]
        )


@given(st.sampled_from([2, 3, 4, 6, 9]), st.integers(2, 5), st.booleans(), st.booleans())
def test_thinned_stacks_of_a_moving_square(tmp_path_factory, depth, every, is_grey, has_start):
    images = np.full((40, 20, 60, 3), (30, 40, 90), np.uint8)
    for time, image in enumerate(images):
        image[5:12, time : time + 7] = 200, 90, 20
    kept, depth = slice(0 if has_start else depth, None, every), depth if is_grey else min(depth, 3)
    stacks, path = (
        foreign.stacked(images[..., 0] if is_grey else images, depth)[kept],
        tmp_path_factory.mktemp("thin") / "a.npz",
    )
    np.savez(path, observation=stacks, action=np.zeros((len(stacks), 1)), reward=np.zeros(len(stacks)))
    try:
        frames = load_demos(str(path)).frames[0]
    except UserError as error:
        assert is_grey and not has_start and "cannot tell" in str(error)
    else:
        np.testing.assert_array_equal(frames, images[kept][..., [0, 0, 0] if is_grey else [0, 1, 2]])


@pytest.mark.parametrize(
    ("delays", "is_clean"),
    [
        ([10, 20, 20, 10, 20], True),
        ([30, 30, 40, 30, 30], True),
        ([50, 50, 50, 50, 120], False),
        ([40, 70, 100, 40, 40], False),
        ([100, 20, 100, 100, 100], False),
    ],
)
def test_a_gifs_delays_are_no_further_frames(tmp_path, delays, is_clean):
    first, *rest = map(Image.fromarray, images := IMAGES[:5] // 128 * 255)
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=delays)
    if is_clean:
        np.testing.assert_array_equal(load_demos(str(tmp_path)).frames[0], images)
    else:
        with pytest.raises(UserError, match="pauses or merged frames"):
            load_demos(str(tmp_path))


def test_a_folder_of_videos_loses_none(tmp_path):
    for name, count in [("1.mp4", 3), ("2.mov", 4), ("3.mp4", 5), ("3.mov", 9)]:
        iio.imwrite(tmp_path / name, IMAGES[:count], plugin="pyav", codec="libx264", fps=20)
    assert load_demos(str(tmp_path)).length.tolist() == [2, 3, 4]
    (tmp_path / "4.webm").touch()
    with pytest.raises(UserError, match=r"4\.webm is a video of a kind that is not read"):
        load_demos(str(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
def test_loading_takes_under_one_and_a_half_times_the_frames(tmp_path):
    episodes = [
        (np.full((60, 256, 256, 3), 7 * i, np.uint8), np.zeros((59, 1)), np.zeros(59)) for i in range(8)
    ]
    for kind in ("png", "mp4"):
        (tmp_path / kind).mkdir()
        foreign.WRITERS[kind](tmp_path / kind, episodes)
    code = """
import sys
from cail_jax.demos import load_demos, videos
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
size = max(load_demos(folder).frames.nbytes for folder in sys.argv[1:])
print((peak() - before) / size)
"""
    assert 0.5 < float(subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()])) < 1.5
