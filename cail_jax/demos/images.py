"""Reads folders of PNG or JPEG frames, one an episode."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cail_jax.demos.episodes import Episode, check_length
from cail_jax.demos.reading import Budget, naming, reading
from cail_jax.demos.sources import frame_files
from cail_jax.errors import UserError


def read_frames(folders: list[Path], limit: int) -> list[Episode]:
    budget = Budget(limit)
    files = {folder: frame_files(folder) for folder in folders}
    for folder, paths in files.items():
        with naming(folder):
            check_length(len(paths))
    for paths in files.values():
        for path in paths:
            with _image(path) as image:
                budget.spend(image.height * image.width * 3)
                image.verify()
    return [Episode(str(folder), _stack(paths)) for folder, paths in files.items()]


@contextlib.contextmanager
def _image(path: Path) -> Iterator[Image.Image]:
    with (
        reading(path, "PNG or JPEG image", "save it again"),
        Image.open(path, formats=["PNG", "JPEG"]) as image,
    ):
        yield image


def _stack(paths: list[Path]) -> np.ndarray:
    images: list[np.ndarray] = []
    for path in paths:
        with _image(path) as image:
            images.append(_rgb(ImageOps.exif_transpose(image)))
            if images[-1].shape != images[0].shape:
                sizes = ("{1}x{0}".format(*images[index].shape) for index in (-1, 0))
                raise UserError(
                    "it is {} but {name} is {}; remove the one that is no frame of this episode, "
                    "or resize it".format(*sizes, name=paths[0].name)
                )
    return np.stack(images)


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Grey in 16 bits, which `convert` would clip.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGBA"))[..., :3]
