"""Reads MP4 and GIF files, one an episode."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from cail_jax.demos.episodes import Episode, check_length
from cail_jax.demos.reading import Budget, reading

_GIF_END = b"\0;"


def read_videos(paths: list[Path], limit: int) -> list[Episode]:
    budget = Budget(limit)
    repeats = [_survey(path, budget) for path in paths]
    return [Episode(str(path), _decode(path, counts)) for path, counts in zip(paths, repeats, strict=True)]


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
    """How many rows each stored picture fills, without decoding any."""
    with _video(path) as stream:
        packets = [(p.duration, p.is_discard) for p in stream.container.demux(stream) if p.size]
        if len(packets) < stream.frames:
            raise ValueError(f"it has {len(packets)} of its {stream.frames} frames")
        repeats = [1 for _, is_trimmed in packets if not is_trimmed]
        if path.suffix.lower() == ".gif":
            if not path.read_bytes().rstrip(b"\0\r\n").endswith(_GIF_END):
                raise ValueError("its end is missing")
            # Writers merge equal frames into one that is shown for longer.
            shortest = min((duration for duration, _ in packets), default=1)
            repeats = [duration // shortest for duration, _ in packets]
        check_length(sum(repeats))
        budget.spend(sum(repeats) * stream.height * stream.width * 3)
        return repeats


def _decode(path: Path, repeats: list[int]) -> np.ndarray:
    with _video(path) as stream:
        images: list[np.ndarray] = []
        size = stream.height, stream.width
        stream.codec_context.options = {"err_detect": "explode"}
        for frame in stream.container.decode(stream):
            if frame.is_corrupt or (frame.height, frame.width) != size:
                raise ValueError(f"frame {len(images)} is damaged or of another size")
            images.append(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
        if len(images) != len(repeats):
            raise ValueError(f"{len(images)} of its {len(repeats)} frames can be decoded")
        return np.stack([image for image, count in zip(images, repeats, strict=True) for _ in range(count)])
