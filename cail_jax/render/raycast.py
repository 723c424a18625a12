"""A ray caster with OpenGL's fixed-function lighting.

The solids are visited by compiled loops rather than unrolled. That keeps compile time independent of their
number, and it stops XLA from fusing the whole picture into one kernel that recomputes every intersection
for each channel.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from cail_jax.render.scene import Checker, Light, Pose, Scene
from cail_jax.render.shapes import MISS, SHAPES, Shape
from cail_jax.render.vectors import Vec, where
from cail_jax.types import Array, PyTree

_Pixels = TypeVar("_Pixels", Array, np.ndarray)


class Camera(NamedTuple):
    size: int
    supersample: int = 2
    """Rays along each side of a pixel."""
    shadows: bool = True
    grey: bool = False


class _Placed(NamedTuple):
    """One solid at one moment."""

    id: Array
    size: Vec
    position: Vec
    axes: tuple[Vec, ...]
    material: Array

    def turn(self, direction: Vec) -> Vec:
        """From the world's frame to the solid's."""
        return Vec(*(direction.dot(axis) for axis in self.axes))


def render(scene: Scene, pose: Pose, camera: Camera) -> Array:
    """Draws a (size, size, 3) uint8 image, or (size, size, 1) if grey."""
    size, samples = camera.size, camera.supersample
    across = scene.half_height * (
        (np.arange(size * samples, dtype=np.float32) + 0.5) / (size * samples) * 2 - 1
    )
    down, right = (
        grid.reshape(size, samples, size, samples).transpose(1, 3, 0, 2).reshape(samples**2, -1)
        for grid in np.meshgrid(across, across, indexing="ij")
    )
    views = Vec(right, -down, -1) * (right**2 + down**2 + 1) ** -0.5
    spacing = 2 * scene.half_height / (size * samples)

    def add_sample(total: Array, view: Vec) -> tuple[Array, None]:
        ray = Vec(*(view.dot(Vec(*row)) for row in pose.camera_rotation))
        return total + _colour(scene, pose, ray, spacing, camera.shadows), None

    total, _ = lax.scan(add_sample, jnp.zeros((3, size**2)), views)
    image = jnp.clip(jnp.round(total * (255 / samples**2)), 0, 255).astype(jnp.uint8).T.reshape(size, size, 3)
    return to_grey(image) if camera.grey else image


def to_grey(image: _Pixels) -> _Pixels:
    """Luma (BT.601) in integers, so that stored frames and fresh ones round alike on any device."""
    luma = (image.astype(np.int32) * np.array([77, 150, 29], np.int32)).sum(axis=-1, keepdims=True)
    return ((luma + 128) >> 8).astype(np.uint8)


def _colour(scene: Scene, pose: Pose, ray: Vec, spacing: float, shadows: bool) -> Array:
    """What each of R unit rays from the camera sees, (3, R)."""
    eye = Vec(*pose.camera_position)
    depth, nearest = _cast(scene, pose, eye, ray)
    point = eye + ray * depth

    def describe(shape: Shape, solid: _Placed, surface: tuple[Vec, Array]) -> tuple[Vec, Array]:
        x, y, z = shape.normal(solid.size, solid.turn(point - solid.position))
        normal, here = solid.axes[0] * x + solid.axes[1] * y + solid.axes[2] * z, nearest == solid.id
        return where(here, normal, surface[0]), jnp.where(here, solid.material[:, None], surface[1])

    zeros = jnp.zeros_like(depth)
    normal, material = _fold(scene, pose, describe, (Vec(zeros, zeros, zeros), jnp.zeros((5, len(depth)))))
    colour = _shade(scene, pose, point, normal.unit(), ray, material, shadows)
    for index, checker in scene.checkers.items():
        plane = _place(scene, pose, index)
        texel = _checker(checker, plane.turn(point - plane.position), plane.turn(ray), depth * spacing)
        colour = jnp.where(nearest == index, colour * texel, colour)
    sky = functools.reduce(lambda total, term: total * ray.z + term, scene.sky[..., None])
    return jnp.where(depth < MISS / 2, colour, sky)


def _place(scene: Scene, pose: Pose, index: int | np.ndarray) -> _Placed:
    """One solid, or several along each part's leading axis."""
    axes = tuple(Vec(*pose.rotations[index, :, axis].T) for axis in range(3))
    size, position = Vec(*scene.sizes[index].T), Vec(*pose.positions[index].T)
    return _Placed(jnp.asarray(index, jnp.int32), size, position, axes, jnp.asarray(scene.materials[index]))


def _fold(
    scene: Scene, pose: Pose, visit: Callable[[Shape, _Placed, PyTree], PyTree], start: PyTree
) -> PyTree:
    """Passes a value through `visit` once for each solid."""
    names, kinds = np.unique(scene.shapes, return_inverse=True)
    branches = [functools.partial(visit, SHAPES[name]) for name in names]
    solids = kinds, _place(scene, pose, np.arange(len(kinds)))
    return lax.scan(
        lambda value, solid: (lax.switch(solid[0], branches, solid[1], value), None), start, solids
    )[0]


def _cast(scene: Scene, pose: Pose, origin: Vec, direction: Vec) -> tuple[Array, Array]:
    """The distance to the nearest solid along each ray, about `MISS` if there is none, and which it is."""
    # Positive floats sort like their bits. With the solid's number in the lowest, one minimum finds both.
    mask = 2 ** (len(scene.shapes) - 1).bit_length() - 1

    def closer(shape: Shape, solid: _Placed, best: Array) -> Array:
        t = shape.enter(solid.size, solid.turn(origin - solid.position), solid.turn(direction))
        return jnp.minimum(best, jnp.where(t > 0, t, MISS).view(jnp.int32) & ~mask | solid.id)

    shape = jnp.broadcast_shapes(jnp.shape(origin.x), jnp.shape(direction.x))
    best = _fold(scene, pose, closer, jnp.full(shape, MISS, jnp.float32).view(jnp.int32))
    return best.view(jnp.float32), best & mask


def _checker(checker: Checker, point: Vec, ray: Vec, beam: Array) -> Array:
    """The checker's mean over the patch under a beam of the given width, so that it does not shimmer."""

    def wave(position: Array, heading: Array, axis: int) -> Array:
        # A square wave of period 2, box-filtered: a triangle wave, steepened and clipped.
        sharpness = (
            jnp.abs(ray.z) * lax.rsqrt(ray.z**2 + heading**2 + 1e-12) / (beam * checker.cells_per_metre[axis])
        )
        phase = ((position - checker.corner[axis]) * checker.cells_per_metre[axis] + 0.5) / 2
        triangle = 0.5 - 2 * jnp.abs(phase - jnp.floor(phase) - 0.5)
        return jnp.clip(2 * triangle * sharpness, -1, 1) * jnp.minimum(1, sharpness)

    odd = (1 + wave(point.x, ray.x, 0) * wave(point.y, ray.y, 1)) / 2
    return odd * (checker.odd - checker.even)[:, None] + checker.even[:, None]


def _shade(
    scene: Scene, pose: Pose, point: Vec, normal: Vec, ray: Vec, material: Array, shadows: bool
) -> Array:
    colour, specular, shininess = material[:3], material[3], material[4]
    total = jnp.zeros_like(colour)
    for light, position, direction in zip(
        scene.lights, pose.light_positions, pose.light_directions, strict=True
    ):
        to_light, reach, strength = _incoming(light, Vec(*position), Vec(*direction), point)
        facing = normal.dot(to_light)
        lit = facing > 0
        if shadows and light.casts_shadow:
            lit &= _cast(scene, pose, point + normal * 1e-3, to_light)[0] > reach
        strength = jnp.where(lit, strength, 0)
        highlight = specular * _power(normal.dot((to_light - ray).unit()), shininess)
        total += colour * (facing * strength * light.diffuse[:, None] + light.ambient[:, None])
        total += highlight * strength * light.specular[:, None]
    return jnp.minimum(total, 1)


def _incoming(
    light: Light, position: Vec, direction: Vec, point: Vec
) -> tuple[Vec, Array | float, Array | float]:
    """The direction to a light, its distance and its strength."""
    if light.spot is None:
        return direction * -1, MISS / 2, 1.0
    offset = position - point
    to_light = offset.unit()
    cutoff, exponent = light.spot
    aim = -to_light.dot(direction)
    return to_light, offset.dot(to_light), jnp.where(aim > cutoff, _power(aim, exponent), 0)


def _power(cosine: Array, exponent: Array | float) -> Array:
    """max(cosine, 0) ** exponent through exp and log, which a CPU vectorises and `pow` not."""
    return jnp.exp(exponent * jnp.log(jnp.maximum(cosine, 1e-6)))
