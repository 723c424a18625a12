"""Reads MP4, MOV and GIF files, one an episode."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from cail_jax.demos.episodes import Episode, check_length
from cail_jax.demos.reading import Budget, reading
from cail_jax.errors import UserError

_GIF_END = b"\0;"


def read_videos(paths: list[Path], limit: int) -> list[Episode]:
    budget = Budget(limit)
    repeats = [_survey(path, budget) for path in paths]
    return list(map(_episode, paths, repeats))


@contextlib.contextmanager
def _video(path: Path) -> Iterator[Any]:
    # The format is given, or else FFmpeg would follow a playlist under a video's name to other files.
    kind = path.suffix.lower()[1:]
    with (
        reading(path, f"{kind.upper()} video", "encode it again"),
        path.open("rb") as file,
        av.open(file, "r", format=kind, metadata_errors="replace") as container,
    ):
        if not container.streams.video:
            raise ValueError("it has no pictures")
        yield container.streams.video[0]


def _survey(path: Path, budget: Budget) -> list[int]:
    """Counts the rows that each stored picture fills, before any is decoded."""
    with _video(path) as stream:
        packets = [(p.duration, p.is_discard) for p in stream.container.demux(stream) if p.size]
        if len(packets) < stream.frames:
            raise ValueError(f"it has {len(packets)} of its {stream.frames} frames")
        repeats = [1 for _, is_trimmed in packets if not is_trimmed]
        if path.suffix.lower() == ".gif":
            if not path.read_bytes().rstrip(b"\0\r\n").endswith(_GIF_END):
                raise ValueError("its end is missing")
            repeats = _merged_frames([delay for delay, _ in packets])
        check_length(sum(repeats))
        budget.spend(sum(repeats) * stream.height * stream.width * 3)
        return repeats


def _episode(path: Path, repeats: list[int]) -> Episode:
    with contextlib.closing(_decode(path, repeats)) as images:
        return Episode(str(path), (sum(repeats), *next(images).shape), _decode(path, repeats))


def _merged_frames(delays: list[int]) -> list[int]:
    """Writers of GIFs merge equal frames into one that is shown for longer, and round delays to 10 ms."""
    if not delays or max(delays) - (shortest := max(1, min(delays))) <= 1:
        return [1] * len(delays)
    is_merged = not any(delay % shortest for delay in delays) and max(delays[1:-1], default=0) > shortest
    if not is_merged or delays.count(shortest) < max(map(delays.count, set(delays))):
        raise UserError(
            f"its frames last from {10 * shortest} to {10 * max(delays)} ms, which may be pauses or merged "
            "frames; give them one delay, or save the episode as an MP4 or PNG frames"
        )
    return [delay // shortest for delay in delays]


def _decode(path: Path, repeats: list[int]) -> Generator[np.ndarray, None, None]:
    with _video(path) as stream:
        size, count = (stream.height, stream.width), 0
        stream.codec_context.options = {"err_detect": "explode"}
        for frame in stream.container.decode(stream):
            if frame.is_corrupt or (frame.height, frame.width) != size or count == len(repeats):
                raise ValueError(f"frame {count} is damaged or of another size")
            image = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            yield from itertools.repeat(image, repeats[count])
            count += 1
        if count != len(repeats):
            raise ValueError(f"{count} of its {len(repeats)} frames can be decoded")
