"""Reads recordings as a player shows them: videos, animated images, and folders of PNG or JPEG frames."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps, ImageSequence

from cail_jax.demos.episodes import Episode, Imported, check_length, evenly, nearest, rows_at
from cail_jax.demos.reading import Damaged, ReadOptions, naming, reading
from cail_jax.demos.sources import ANIMATIONS, frame_files
from cail_jax.errors import UserError

_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, which has no such option, PyAV refuses a title or other tag that is not UTF-8."""
_GIF_END = b"\0;"
_DIMMEST_PEAK = 2**14
"""Below this, 16-bit images may as well be from a camera of 10, 12 or 14 bits."""


def read_videos(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns an episode for each video, resampled to the rate in `wanted`. Frames decode lazily."""
    episodes = [_video_episode(path, wanted) for path in wanted.first(paths)]
    return Imported(episodes, {"action_repeat": wanted.video_repeat})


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
    else:
        firsts = _first_pictures(path, times, starts, counts, fps)
    if firsts is not None:
        numbers = np.concatenate([first + np.arange(n) for first, n in zip(firsts, counts, strict=True)])
    else:
        due = np.concatenate([start + np.arange(count) / fps for start, count in spans])
        if (lost := due[np.abs(times[numbers := nearest(times, due)] - due) > 0.6 / fps]).size:
            raise UserError(f"{path}: the frame at {lost[0]:.2f} s is missing; download it again")
    passes = np.split(numbers, np.flatnonzero(np.diff(numbers) < 0) + 1)
    frames = itertools.chain.from_iterable(_decode(path, part, len(times), times) for part in passes)
    return [itertools.islice(frames, count) for count in counts]


def _first_pictures(path: Path, times: np.ndarray, starts: np.ndarray, counts: np.ndarray, fps: float) -> Any:
    """Returns each episode's first picture, or None unless the video has nearly `fps` and enough pictures."""
    gaps = np.diff(times) * fps
    if abs(gaps.mean() - 1) > 0.01 or gaps.max() > 1.5 or counts.sum() > len(times):
        return None
    # A starting time may count pictures at `fps`, or be on the video's own clock.
    readings = [(starts - times[0]) * fps, (starts - times[0]) * fps / gaps.mean()]
    exact = [x for x in readings if np.abs(x - x.round()).max() < 0.05]
    firsts, *others = np.unique(np.round(exact or readings).astype(int), axis=0)
    if others:
        raise UserError(
            f"{path}: it has {fps / gaps.mean():.4g} pictures a second, not {fps:g}, so its episodes' first "
            f"pictures cannot be told; encode it again at {fps:g}"
        )
    return firsts if firsts.min() >= 0 and (firsts + counts).max() <= len(times) else None


def picture_shape(path: Path) -> tuple[int, ...]:
    """Returns the shape of a video's first image, (H, W, 3)."""
    with contextlib.closing(_decode(path, np.zeros(1, int), 1)) as images:
        return next(images).shape


def as_shown(image: Image.Image) -> np.ndarray:
    """Returns an image turned as its EXIF data says, as (H, W, 3) uint8 without alpha."""
    return np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., :3]


def _video_episode(path: Path, wanted: ReadOptions) -> Episode:
    times, numbers = _timing(path)
    count, times = numbers[-1] + 1, times - times[0]
    with naming(path):
        if times[-1] and (wanted.video_rate or wanted.evens_video):
            numbers = numbers[evenly(times)]
            times = np.linspace(0, times[-1], len(numbers))
        rate = (len(times) - 1) / times[-1] if times[-1] else None
        if wanted.video_rate:
            numbers, rate = numbers[rows_at(path.name, times, wanted.video_rate)], 0 if wanted.fps else None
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
        if not is_whole or np.bincount(repeats).argmax() != 1:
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
                yield from [as_shown(image)] * repeat
        return
    with _video(path) as stream:
        codec = stream.codec_context
        turn: np.ndarray = np.eye(2)
        size, width = (codec.height, codec.width), round(codec.width * (stream.sample_aspect_ratio or 1))
        codec.options = {"err_detect": "explode"}
        for number, frame in enumerate(stream.container.decode(stream)):
            is_odd = frame.is_corrupt or (frame.height, frame.width) != size or number == count
            if is_odd or (times is not None and abs(frame.time - times[number]) > 1e-6):
                raise Damaged(f"frame {number} is damaged or of another size")
            if not number and (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
                turn = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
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


def read_frames(folders: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns an episode for each folder. Every image is verified now, and decoded when it is used."""
    files = {folder: frame_files(folder) for folder in wanted.first(folders)}
    for folder, paths in files.items():
        with naming(folder):
            check_length(len(paths))
    for paths in files.values():
        for path in paths:
            with _image(path) as image:
                if image.format == "PNG" and getattr(image, "n_frames", 1) > 1:
                    raise UserError(
                        "it is animated, so it is no frame; keep animations in a folder of their own"
                    )
                image.verify()
    return Imported([_folder_episode(folder, paths) for folder, paths in files.items()], {})


@contextlib.contextmanager
def _image(path: Path) -> Iterator[Image.Image]:
    with (
        reading(path, "PNG or JPEG image", "save it again"),
        Image.open(path, formats=["PNG", "JPEG"]) as image,
    ):
        yield image


def _folder_episode(folder: Path, paths: list[Path]) -> Episode:
    peak = max((int(_pixels(path).max()) for path in paths if _has_16_bits(path)), default=0)
    if 255 < peak < _DIMMEST_PEAK:
        raise UserError(
            f"{folder}: its 16-bit images reach only {peak}, so they may be dark or have fewer bits; "
            "save them in 8 bits"
        )
    shape = _pixels(paths[0]).shape

    def frames() -> Iterator[np.ndarray]:
        for path in paths:
            if (pixels := _pixels(path)).shape != shape:
                raise UserError(
                    f"{path}: it is {pixels.shape[1]}x{pixels.shape[0]} but {paths[0].name} is "
                    f"{shape[1]}x{shape[0]}; remove the one that is no frame of this episode, or resize it"
                )
            yield (pixels >> 8 if pixels.itemsize > 1 and peak > 255 else pixels).astype(np.uint8)

    return Episode(str(folder), (len(paths), *shape), frames())


def _has_16_bits(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(25)
    return header.startswith(b"\x89PNG") and header[24] == 16


def _pixels(path: Path) -> np.ndarray:
    """Returns an image as (H, W, 3) RGB, in the file's own bit depth."""
    with _image(path) as image:
        if image.mode.startswith("I"):
            return np.asarray(ImageOps.exif_transpose(image), np.uint16)[..., None].repeat(3, axis=2)
        if not _has_16_bits(path):
            return as_shown(image)
        # Pillow keeps only the high byte of 16-bit colours.
        (frame,) = av.CodecContext.create("png", "r").decode(av.Packet(path.read_bytes()))
        channels = frame.to_ndarray(format="rgba64le")[..., :3].transpose(2, 0, 1)
        planes = [Image.fromarray(np.ascontiguousarray(channel)) for channel in channels]
        for plane in planes:
            plane.info = image.info
        return np.stack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes], axis=2)
