"""Reads videos and animated images as a player shows them."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps, ImageSequence

from cail_jax.demos.episodes import Episode, check_length, image_size, nearest, rows_at
from cail_jax.demos.reading import Damaged, ReadOptions, naming, reading
from cail_jax.demos.sources import ANIMATIONS
from cail_jax.errors import UserError

_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, which has no such option, PyAV refuses a title or other tag that is not UTF-8."""
_log = logging.getLogger(__name__)

_GIF_END = b"\0;"
_USUAL_SIZE = 84


def read_videos(paths: list[Path], wanted: ReadOptions) -> list[Episode]:
    """Returns an episode for each video, resampled to the rate in `wanted`. Frames decode lazily."""
    return [_episode(path, wanted) for path in paths]


def limit_size(episodes: list[Episode], wanted: ReadOptions) -> ReadOptions:
    """Returns `wanted`, with `size` set if the videos would otherwise exceed `most_video_bytes`."""
    height, width = image_size(episodes, wanted)
    size = len(episodes) * max(episode.shape[0] for episode in episodes) * height * width * 3
    if wanted.size or not 0 < wanted.most_video_bytes < size or min(height, width) <= _USUAL_SIZE:
        return wanted
    _log.info(
        f"at {width}x{height} the images would take {size / 1e9:.1f} GB, so they are shrunk to "
        f"{_USUAL_SIZE}x{_USUAL_SIZE}; `demos convert --size` sets another side"
    )
    return dataclasses.replace(wanted, size=_USUAL_SIZE)


def clips(path: Path, spans: Sequence[tuple[float, int]], fps: float) -> list[Iterator[np.ndarray]]:
    """Returns the frames of each episode in a video, given its starting time and its number of rows.

    The clips share one pass of the decoder, so they must be read in order.
    """
    times, _ = _timing(path)
    starts, counts = map(np.array, zip(*spans, strict=True))
    if counts.sum() == len(times):
        # Each frame is a row, even if the video's own rate is not quite `fps`.
        order = np.argsort(starts, kind="stable")
        firsts = (np.cumsum(counts[order]) - counts[order])[np.argsort(order)]
        numbers = np.concatenate([first + np.arange(n) for first, n in zip(firsts, counts, strict=True)])
    else:
        due = np.concatenate([start + np.arange(count) / fps for start, count in spans])
        if (lost := due[np.abs(times[numbers := nearest(times, due)] - due) > 0.6 / fps]).size:
            raise UserError(f"{path}: the frame at {lost[0]:.2f} s is missing; download it again")
    passes = np.split(numbers, np.flatnonzero(np.diff(numbers) < 0) + 1)
    frames = itertools.chain.from_iterable(_decode(path, part, len(times), times) for part in passes)
    return [itertools.islice(frames, count) for count in counts]


def picture_shape(path: Path) -> tuple[int, ...]:
    """Returns the shape of a video's first image, (H, W, 3)."""
    with contextlib.closing(_decode(path, np.zeros(1, int), 1)) as images:
        return next(images).shape


def _episode(path: Path, wanted: ReadOptions) -> Episode:
    times, numbers = _timing(path)
    count, rate = numbers[-1] + 1, (len(times) - 1) / seconds if (seconds := times[-1] - times[0]) else None
    if wanted.video_rate:
        with naming(path):
            numbers, rate = numbers[rows_at(path.name, times - times[0], wanted.video_rate)], None
    return Episode(str(path), (len(numbers), *picture_shape(path)), _decode(path, numbers, count), rate=rate)


@contextlib.contextmanager
def _video(path: Path) -> Iterator[Any]:
    # The format is given, or else FFmpeg would follow a playlist under a video's name to other files.
    kind = path.suffix.lower()[1:]
    with (
        reading(path, f"{kind.upper()} video", "encode it again"),
        path.open("rb") as file,
        av.open(file, "r", format=kind, **_ANY_TAGS) as container,
    ):
        if not (container.streams.video and container.streams.video[0].codec_context):
            raise Damaged("it has no pictures of a known kind")
        yield container.streams.video[0]


@contextlib.contextmanager
def _animation(path: Path) -> Iterator[Iterator[Image.Image]]:
    with reading(path, "animation", "save it again"), Image.open(path, formats=["PNG", "WEBP"]) as image:
        # A PNG may begin with a still for viewers that cannot play it.
        yield itertools.islice(ImageSequence.Iterator(image), int(image.info.get("default_image", 0)), None)


def _timing(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the time in seconds of each recorded picture, and the number of the frame that shows it."""
    if path.suffix.lower() in ANIMATIONS:
        with _animation(path) as images:
            return _unmerged([image.copy().info.get("duration", 0) for image in images], tick_ms=1)
    with _video(path) as stream:
        packets = [(p.pts, p.duration, p.is_discard) for p in stream.container.demux(stream) if p.size]
        if len(packets) < stream.frames:
            raise Damaged(f"it has {len(packets)} of its {stream.frames} frames")
        if path.suffix.lower() == ".gif":
            if not path.read_bytes().rstrip(b"\0\r\n").endswith(_GIF_END):
                raise Damaged("its end is missing")
            return _unmerged([10 * (delay or 0) for _, delay, _ in packets], tick_ms=10)
        stamps = sorted(pts or 0 for pts, _, is_trimmed in packets if not is_trimmed)
        check_length(len(stamps))
        return np.array(stamps) * float(stream.time_base), np.arange(len(stamps))


def _unmerged(delays_ms: list[float], tick_ms: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `_timing` for an animation, whose writer merges equal frames and rounds delays to a tick."""
    delays = np.array(delays_ms, float)
    shortest, repeats = max(tick_ms, min(delays_ms, default=0)), np.ones(len(delays), int)
    if max(delays_ms, default=0) - shortest > tick_ms:
        repeats = np.round(delays / shortest).astype(int)
        is_whole = np.all(np.abs(delays - repeats * shortest) <= repeats)
        if not is_whole or repeats[1:-1].max(initial=0) < 2 or np.bincount(repeats).argmax() != 1:
            raise UserError(
                f"its frames last from {shortest:g} to {delays.max():g} ms, which may be pauses or merged "
                "frames; give them one delay, or save the episode as an MP4 or PNG frames"
            )
    check_length(repeats.sum())
    times = np.linspace(0, delays.sum() / 1000, repeats.sum(), endpoint=False)
    return times, np.repeat(np.arange(len(delays)), repeats)


def _decode(
    path: Path, numbers: np.ndarray, count: int, times: np.ndarray | None = None
) -> Generator[np.ndarray, None, None]:
    """Yields the frames with the ascending `numbers`, of `count` in all.

    A lost frame shows at the video's end, or at once if the frames' `times` are given.
    """
    repeats, number = np.bincount(numbers, minlength=count), -1
    if path.suffix.lower() in ANIMATIONS:
        with _animation(path) as images:
            for image, repeat in zip(images, repeats, strict=False):
                yield from [np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., :3]] * repeat
        return
    with _video(path) as stream:
        codec = stream.codec_context
        size, width = (codec.height, codec.width), round(codec.width * (stream.sample_aspect_ratio or 1))
        codec.options = {"err_detect": "explode"}
        for number, frame in enumerate(stream.container.decode(stream)):
            is_odd = frame.is_corrupt or (frame.height, frame.width) != size or number == count
            if is_odd or (times is not None and abs(frame.time - times[number]) > 1e-6):
                raise Damaged(f"frame {number} is damaged or of another size")
            if not number:
                matrix = frame.side_data.get("DISPLAYMATRIX")
                turn = (
                    np.eye(2)
                    if matrix is None
                    else np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
                )
            if repeats[number]:
                yield from [_turned(frame.to_ndarray(format="rgb24", width=width), turn)] * repeats[number]
        if number + 1 != count:
            raise Damaged(f"{number + 1} of its {count} frames can be decoded")


def _turned(image: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Rotates and mirrors an image by a display matrix, which moves the pixel (x, y) to (x, y) @ `turn`."""
    (a, b), (c, d) = np.sign(np.round(turn / (np.abs(turn).max() or 1), 1)).astype(int)
    if (a or d) and (b or c):
        raise UserError("it is shown at a slant; encode it again with the rotation applied")
    return image.swapaxes(0, 1)[::b, ::c] if b and c else image[:: d or 1, :: a or 1]
