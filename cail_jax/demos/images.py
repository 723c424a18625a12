"""Reads folders of PNG or JPEG frames, one an episode."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from cail_jax.demos.episodes import Episode, check_length
from cail_jax.demos.reading import naming, reading
from cail_jax.demos.sources import frame_files
from cail_jax.errors import UserError

_DIMMEST_PEAK = 2**14
"""Below this, 16-bit images may as well be from a camera of 10, 12 or 14 bits."""


def read_frames(folders: list[Path]) -> list[Episode]:
    """Returns an episode for each folder. Every image is verified now, and decoded when it is used."""
    files = {folder: frame_files(folder) for folder in folders}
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
    return [_episode(folder, paths) for folder, paths in files.items()]


@contextlib.contextmanager
def _image(path: Path) -> Iterator[Image.Image]:
    with (
        reading(path, "PNG or JPEG image", "save it again"),
        Image.open(path, formats=["PNG", "JPEG"]) as image,
    ):
        yield image


def _episode(folder: Path, paths: list[Path]) -> Episode:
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
            return np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., :3]
        # Pillow keeps only the high byte of 16-bit colours.
        (frame,) = av.CodecContext.create("png", "r").decode(av.Packet(path.read_bytes()))
        channels = frame.to_ndarray(format="rgba64le")[..., :3].transpose(2, 0, 1)
        planes = [Image.fromarray(np.ascontiguousarray(channel)) for channel in channels]
        for plane in planes:
            plane.info = image.info
        return np.stack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes], axis=2)
