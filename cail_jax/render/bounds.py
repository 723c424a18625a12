"""Which solids a narrow cone of rays may meet, directly, in the mirror or by their shadows.

Each solid is held in a capsule. Its mirror image and its shadow on a plane are held in further capsules, so
one test serves all three.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from cail_jax.fusion import unfused
from cail_jax.render.scene import Light, Pose, Scene
from cail_jax.render.shapes import MISS
from cail_jax.render.solids import Placed, Solids
from cail_jax.render.vectors import Vec
from cail_jax.types import Array

_SLACK = 2e-3
"""In metres. It covers rounding, and the lift of a shadow's ray."""


class Reach(NamedTuple):
    """For each of S solids, whether some rays may meet it, its mirror image and its shadow. None is all."""

    seen: Any = None
    mirrored: Any = None
    shading: Any = None


class _Capsules(NamedTuple):
    """One for each solid. Their parts are (S, 1)."""

    start: Vec
    end: Vec
    radius: Array


def reach(scene: Scene, pose: Pose, solids: Solids, rays: Vec, spread: float) -> Reach:
    """Tests T cones round unit `rays`, which widen by `spread` a metre, and returns parts of (S, T)."""
    eye, bounded = Vec(*pose.camera_position), solids.is_bounded[:, None]
    own = _held(scene, pose)

    def met(capsules: _Capsules) -> Array:
        return unfused(lambda x: bounded & x, _meets(capsules, eye, rays, spread))

    direct = met(own)
    shown, mirrored, shading = (jnp.zeros_like(direct) for _ in range(3))
    for index in scene.planes:
        plane = solids.placed(index)
        is_shown = _meets_plane(plane, eye, rays, spread)
        shown = shown | (is_shown & (np.arange(len(bounded))[:, None] == index))
        if index == scene.mirror:
            mirrored = is_shown & met(_Capsules(plane.mirror(own.start), plane.mirror(own.end), own.radius))
        for light, place, aim in zip(scene.lights, pose.light_positions, pose.light_directions, strict=True):
            if light.casts_shadow:
                shading |= is_shown & met(_shadow(own, plane, light, Vec(*place), Vec(*aim)))
    # A solid that is seen may lie in the shadow of any other.
    return Reach(direct | shown, mirrored, (shading | direct.any(axis=0)) & scene.casts_shadow[:, None])


def _held(scene: Scene, pose: Pose) -> _Capsules:
    sizes, shapes = jnp.asarray(pose.sizes), np.array(scene.shapes)
    is_round, is_rod = shapes == "sphere", np.isin(shapes, ["capsule", "cylinder"])
    along = np.eye(3, dtype=np.float32)[np.where(is_round | is_rod, 2, scene.sizes.argmax(axis=1))]
    length = jnp.where(is_rod, sizes[:, 1], ~is_round * (sizes * along).sum(axis=1))
    radius = jnp.where(is_round | is_rod, sizes[:, 0], jnp.linalg.norm(sizes * (1 - along), axis=1))
    half = (pose.rotations * along[:, None]).sum(axis=2) * length[:, None]
    start, end = (Vec(*point.T[..., None]) for point in (pose.positions - half, pose.positions + half))
    return _Capsules(start, end, radius[:, None] + _SLACK)


def _shadow(capsules: _Capsules, plane: Placed, light: Light, place: Vec, aim: Vec) -> _Capsules:
    """Where the light grazes the plane, or is no higher than the solid, the shadow is taken to be endless."""
    up, radius = plane.axes[2], capsules.radius

    def cast(point: Vec) -> tuple[Vec, Array]:
        ray, height = point - place if light.spot else aim, up.dot(point - plane.position)
        drop = jnp.maximum(-up.dot(ray), 1e-6)
        stretch = jnp.sqrt(ray.dot(ray)) / drop
        if light.spot:
            stretch *= (height + drop) / jnp.maximum(drop - radius, 1e-6)
        is_bounded = (drop > 1e-3 + (radius if light.spot else 0)) & (stretch > 0)
        return point + ray * (is_bounded * height / drop), jnp.where(is_bounded, radius * stretch, MISS)

    (start, first), (end, second) = cast(capsules.start), cast(capsules.end)
    return _Capsules(start, end, jnp.maximum(first, second))


def _meets(capsules: _Capsules, eye: Vec, rays: Vec, spread: float) -> Array:
    """Looks along each ray, and measures from it to the nearest point of the capsule's axis."""
    ends = capsules.start - eye, capsules.end - eye
    start, end = (point - rays * rays.dot(point) for point in ends)
    axis = end - start
    nearest = start + axis * jnp.clip(-start.dot(axis) / (axis.dot(axis) + 1e-12), 0, 1)
    farthest = jnp.maximum(jnp.maximum(*map(rays.dot, ends)) + capsules.radius, 0)
    return nearest.dot(nearest) <= (capsules.radius + spread * farthest) ** 2


def _meets_plane(plane: Placed, eye: Vec, rays: Vec, spread: float) -> Array:
    """A cone misses if it lies wholly above the horizon, or beyond an edge as the eye sees it."""
    origin, rays = plane.turn(eye - plane.position), plane.turn(rays)
    meets = (origin.z > 0) & (rays.z < spread)
    for half, place, ray in [(plane.size.x, origin.x, rays.x), (plane.size.y, origin.y, rays.y)]:
        for side in (-1, 1):
            room = half - side * place
            beyond = side * ray * origin.z + rays.z * room
            meets &= (half == 0) | (beyond < spread * jnp.hypot(origin.z, room))
    return meets
