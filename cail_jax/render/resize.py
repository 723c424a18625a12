"""Brings stored images to another size."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from cail_jax.render.camera import Camera, to_grey


def resized(images: np.ndarray | Sequence[np.ndarray], height: int, width: int) -> np.ndarray:
    """The middle of each RGB image, unstretched. That of a wide picture is what a square camera sees."""
    result = np.empty((len(images), height, width, 3), np.uint8)
    for target, image in zip(result, images, strict=True):
        if image.shape == target.shape:
            target[:] = image
            continue
        # A mean over whole blocks is what the cameras' own anti-aliasing takes.
        has_blocks = min(image.shape[0] / height, image.shape[1] / width).is_integer()
        method = Image.Resampling.BOX if has_blocks else Image.Resampling.HAMMING
        target[:] = np.asarray(ImageOps.fit(Image.fromarray(image), (width, height), method))
    return result


def as_seen(images: np.ndarray | Sequence[np.ndarray], camera: Camera) -> np.ndarray:
    """Returns RGB images in the camera's shape."""
    colour = resized(images, camera.size, camera.size)
    return to_grey(colour) if camera.grey else colour
