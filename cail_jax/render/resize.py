"""Resizes the pictures of environments and of demonstrations, by one rule for both."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from cail_jax.render.camera import Camera, to_grey

Images = np.ndarray | Sequence[np.ndarray]


def resized(images: Images, height: int, width: int) -> np.ndarray:
    """Returns N RGB images as (N, height, width, 3) uint8. Each is stretched whole, never cropped."""
    return _scaled(images, height, width, crops=False)


def as_seen(images: Images, camera: Camera) -> np.ndarray:
    """Returns N RGB images resized for a camera, and grey if it is, as (N, *camera.shape) uint8."""
    colour = _scaled(images, camera.size, camera.size, crops=camera.crops)
    return to_grey(colour) if camera.grey else colour


def _scaled(images: Images, height: int, width: int, *, crops: bool) -> np.ndarray:
    result = np.empty((len(images), height, width, 3), np.uint8)
    for target, image in zip(result, images, strict=True):
        if image.shape == target.shape:
            target[:] = image
            continue
        # A mean over whole blocks is what the cameras' own anti-aliasing takes.
        ratios = image.shape[0] / height, image.shape[1] / width
        has_blocks = all(ratio.is_integer() for ratio in ([min(ratios)] if crops else ratios))
        method = Image.Resampling.BOX if has_blocks else Image.Resampling.HAMMING
        scale = ImageOps.fit if crops else Image.Image.resize
        target[:] = np.asarray(scale(Image.fromarray(image), (width, height), method))
    return result
