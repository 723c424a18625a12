"""The floor's checker and the sky, filtered as OpenGL's mipmaps filter them."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import lax

from cail_jax.render.vectors import Vec
from cail_jax.types import Array

_MIPMAP_BLUR = 1.25
"""The width, in pixels, of the box filter that comes closest to a mipmap."""
_MOST_CHECKER_CONTRAST = 0.35


def texels(model: mujoco.MjModel, index: int) -> np.ndarray:
    """Returns a texture's colours in [0, 1], (rows, columns, 3)."""
    return _bytes(model, index) / np.float32(255)


def _bytes(model: mujoco.MjModel, index: int) -> np.ndarray:
    shape = model.tex_height[index], model.tex_width[index], model.tex_nchannel[index]
    stored = model.tex_data[model.tex_adr[index] :][: math.prod(shape)].reshape(shape)
    return np.broadcast_to(stored[..., :3], (*shape[:2], 3))


def is_checker(model: mujoco.MjModel, index: int) -> bool:
    """Returns whether a texture is a built-in 2x2 checker of low contrast, which `Checker` can draw.

    At high contrast, the edges from `Checker`'s box filter differ too much from a mipmap's.
    """
    if index < 0 or model.tex_pathadr[index] >= 0 or model.tex_type[index] != mujoco.mjtTexture.mjTEXTURE_2D:
        return False
    image = texels(model, index)
    rows, columns = np.indices(image.shape[:2])
    is_odd = (rows >= len(image) // 2) != (columns >= image.shape[1] // 2)
    even, odd = image[len(image) // 4, image.shape[1] // 4], image[len(image) // 4, -1 - image.shape[1] // 4]
    return np.abs(even - odd).max() < _MOST_CHECKER_CONTRAST and bool(
        np.mean((image == np.where(is_odd[..., None], odd, even)).all(axis=2)) > 0.98
    )


def cube_face(x: Any, y: Any, z: Any, xp: Any = jnp) -> tuple[Any, Any, Any, Any]:
    """Returns (face, right, down, major) for the direction (x, y, z) on a cube map.

    `right / major` and `down / major` are the coordinates on that face, in [-1, 1].
    """
    major = xp.maximum(xp.maximum(abs(x), abs(y)), abs(z))
    on_x, on_y = abs(x) == major, (abs(y) == major) & (abs(x) < major)
    face = xp.where(on_x, x < 0, xp.where(on_y, 2 + (y < 0), 4 + (z < 0)))
    right = xp.where(on_x, -z * xp.sign(x), xp.where(on_y, x, x * xp.sign(z)))
    return face, right, xp.where(on_y, z * xp.sign(y), -y), major


class Checker(NamedTuple):
    """A checker pattern on a plane, computed in closed form instead of sampled from a texture."""

    even: np.ndarray
    odd: np.ndarray
    corner: np.ndarray
    cells_per_metre: np.ndarray

    @staticmethod
    def on_plane(model: mujoco.MjModel, material: int, texture: int, half: np.ndarray) -> "Checker":
        """Returns the checker of a built-in texture, on a plane with the half sizes `half`."""
        image = texels(model, texture)
        rows, columns = image.shape[0] // 2 or 1, image.shape[1] // 2 or 1
        even, odd = image[:rows, :columns].mean(axis=(0, 1)), image[:rows, -columns:].mean(axis=(0, 1))
        span = np.where(model.mat_texuniform[material] | (half == 0), 1, half)
        return Checker(even, odd, half * (-1, 1), model.mat_texrepeat[material] / span)

    def colour(self, point: Vec, across: Vec, down: Vec) -> Array:
        """Returns the mean colour over each of R pixels, (3, R).

        `point` is the pixel's centre on the plane, and `across` and `down` are the steps to its neighbours.
        """
        u, v = self.cells_per_metre
        steps = [(step.x * u) ** 2 + (step.y * v) ** 2 for step in (across, down)]
        sharpness = lax.rsqrt(jnp.maximum(*steps) + 1e-12) / _MIPMAP_BLUR

        def wave(position: Array, axis: int) -> Array:
            # A square wave of period 2, box-filtered: a triangle wave, steepened and clipped.
            phase = ((position - self.corner[axis]) * self.cells_per_metre[axis] + 0.5) / 2
            triangle = 0.5 - 2 * jnp.abs(phase - jnp.floor(phase) - 0.5)
            return jnp.clip(2 * triangle * sharpness, -1, 1) * jnp.clip(2 * sharpness - 1, 0, 1)

        odd = (1 + wave(point.x, 0) * wave(point.y, 1)) / 2
        return odd * (self.odd - self.even)[:, None] + self.even[:, None]


class Sky:
    """A model's skybox, or black."""

    def __init__(self, model: mujoco.MjModel) -> None:
        boxes = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        image = _bytes(model, boxes[0]).copy() if boxes.size else np.zeros((1, 1, 3), np.uint8)
        width, self.is_drawn = image.shape[1], bool(boxes.size)
        self._faces = np.broadcast_to(image.reshape(-1, width, width, 3), (6, width, width, 3))

    def colour(self, ray: Vec, spacing: float, xp: Any = jnp) -> Array:
        """Returns (3, R) colours, for rays that are `spacing` radians apart.

        `xp` is the array module to compute with.
        """
        width = self._faces.shape[1]
        shrink = min(width, 2 ** round(math.log2(max(1, width * spacing / 2))))
        width //= shrink
        # The suite's sky has 4 million texels. Summing their bytes by whole rows is many times faster.
        rows = self._faces[:, : width * shrink, : width * shrink].reshape(6, width, shrink, -1)
        blocks = rows.sum(axis=2, dtype=np.uint32).reshape(6, width, width, shrink, 3)
        faces = xp.asarray(np.float32(blocks.sum(axis=3) / (255 * shrink**2)))
        # A cube map's y is the world's z.
        face, right, down, major = cube_face(ray.x, ray.z, -ray.y, xp)

        def neighbours(along: Array) -> list[tuple[Array, Array]]:
            position = xp.clip((along / major + 1) / 2 * width - 0.5, 0, width - 1)
            low = position.astype(np.int32)
            return [(low, 1 - position + low), (xp.minimum(low + 1, width - 1), position - low)]

        corners = [(row, column, a * b) for row, a in neighbours(down) for column, b in neighbours(right)]
        return xp.stack([faces[face, row, column].T * weight for row, column, weight in corners]).sum(axis=0)
