"""Image settings that all renderers share."""

from typing import NamedTuple, TypeVar

import numpy as np

from cail_jax.types import Array

_Pixels = TypeVar("_Pixels", Array, np.ndarray)


class Camera(NamedTuple):
    """How to draw a square image: its side in pixels, its anti-aliasing, its effects and its colours."""

    size: int
    supersample: int = 2
    """Each pixel is sampled by `supersample` x `supersample` rays."""
    shadows: bool = True
    reflections: bool = True
    grey: bool = False
    crops: bool = False
    """Whether a stored picture that is not square is cropped to its centre, in place of being stretched."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The image's shape, (H, W, C)."""
        return self.size, self.size, 1 if self.grey else 3


def to_grey(image: _Pixels) -> _Pixels:
    """Converts (..., 3) uint8 RGB to (..., 1) luma, by BT.601.

    The arithmetic is in integers, so stored and newly drawn frames round alike on any device.
    """
    luma = (image.astype(np.int32) * np.array([77, 150, 29], np.int32)).sum(axis=-1, keepdims=True)
    return ((luma + 128) >> 8).astype(np.uint8)
