"""A ray caster that draws what MuJoCo's OpenGL renderer draws.

As with OpenGL's multisampling, several rays find what covers a pixel, but it is shaded less often: once for
the nearest solid that they hit, once for the farthest, and once for the floor's reflection.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from cail_jax.render.bounds import Reach
from cail_jax.render.camera import Camera, to_grey
from cail_jax.render.lighting import shade, shade_plane, sum_lights, sum_lights_unoccluded
from cail_jax.render.meshes import MeshHits
from cail_jax.render.raster import Grid
from cail_jax.render.scene import Pose, Scene
from cail_jax.render.shadows import Shadows
from cail_jax.render.shapes import MISS
from cail_jax.render.solids import Placed, Solids, Surface
from cail_jax.render.vectors import Vec, where
from cail_jax.types import Array

_MOST_TRANSPARENT_LAYERS = 3
"""How many transparent surfaces a pixel shows, from the nearest."""


def render(scene: Scene, pose: Pose, camera: Camera) -> Array:
    """Returns a uint8 image of `camera.shape`, by testing every ray against every solid."""
    places = scene.frustum.places(camera.size, *np.indices((camera.size,) * 2, np.float32).reshape(2, -1))
    picture = Picture(scene, pose, camera, *places, Solids(scene, pose))
    return as_image(picture.colours(sky_at(scene, pose, camera, *places)), camera)


def sky_at(scene: Scene, pose: Pose, camera: Camera, below: np.ndarray, beside: np.ndarray) -> Array:
    """Returns the sky's colour at R pixels, (3, R). It is a constant if the camera never rotates.

    `below` and `beside` locate the pixels, as `Frustum.places` returns them.
    """
    spacing, xp = scene.frustum.spacing(camera.size)[1], jnp if scene.fixed_rotation is None else np
    return scene.sky.colour(scene.rays(pose, below, beside), spacing, xp)


def as_image(colours: Array, camera: Camera) -> Array:
    """Converts (3, size x size) colours in [0, 1] to a uint8 image of `camera.shape`."""
    image = jnp.round(colours * 255).astype(jnp.uint8).T.reshape(camera.size, camera.size, 3)
    return to_grey(image) if camera.grey else image


class Picture:
    """Shades R pixels of S samples each.

    Rays are scaled to one unit along the camera's axis, so a distance along a ray is a depth.
    """

    def __init__(
        self,
        scene: Scene,
        pose: Pose,
        camera: Camera,
        below: Any,
        beside: Any,
        solids: Solids,
        only: Reach | None = None,
    ) -> None:
        """Sets up the rays of the pixels at `below` and `beside`, as `Frustum.places` returns them.

        `only` masks the solids that can affect these pixels, and the others are skipped.
        """
        self._scene, self._pose, self._camera, self._solids = scene, pose, camera, solids
        self._spacing = wide, tall = scene.frustum.spacing(camera.size)
        self._only, self._axes = only or Reach(), scene.axes(pose)
        right, up, _ = (Vec(*axis) for axis in self._axes.T)
        self._centre, self._across, self._down = scene.rays(pose, below, beside), right * wide, up * -tall
        self._offsets = offsets = _sample_offsets(camera.supersample)
        self._rays = self._centre + self._across * offsets[0, :, None] + self._down * offsets[1, :, None]
        self._eye, self._view = Vec(*pose.camera_position), self._centre.unit()
        self._footprints = {
            i: _footprint(self._solids.placed(i), self._eye, self._centre, self._across, self._down)
            for i in scene.planes
        }

    def colours(self, sky: Array) -> Array:
        """Returns the pixels' colours, (3, R), given those of the sky behind them, (3, R)."""
        total, depth = self._opaque(sky)
        return total if self._scene.is_opaque.all() else self._blend_transparent(total, depth)

    def plane_colours(self, sky: Array) -> Array:
        """Returns what `colours` does, faster, for pixels that show only the sky and planes.

        No shadow or reflection may fall on them.
        """
        scene, solids = self._scene, self._solids
        hits = solids.cast(self._eye, self._rays, ~solids.is_bounded, scene.near)
        is_solid = solids.distance(hits) < scene.sky_distance
        total = (1 - is_solid.mean(axis=0)) * sky
        for i, (at, *steps) in self._footprints.items():
            lit = shade_plane(scene, self._pose, i, solids.placed(i), at)
            colour = sum_lights_unoccluded(
                scene, lit, scene.materials[i][:, None], shadows=self._camera.shadows
            )
            if checker := scene.planes[i].checker:
                colour *= checker.colour(at, *steps)
            elif scene.atlas:
                colour *= scene.atlas.colour(jnp.full(len(at.x), i), at, None, _longer(*steps))
            total += (is_solid & (solids.index(hits) == i)).mean(axis=0) * jnp.minimum(colour, 1)
        return total

    def _opaque(self, sky: Array) -> tuple[Array, Array]:
        """Returns the colours without the transparent solids, (3, R), and each sample's depth."""
        scene, pose, camera, solids, eye = self._scene, self._pose, self._camera, self._solids, self._eye
        hits = solids.cast(eye, self._rays, scene.is_opaque, scene.near, only=self._only.seen)
        seen = self._meshes(scene.is_opaque)
        if seen:
            hits = jnp.minimum(hits, solids.hit(seen.depth, seen.solid))
        depth, index = solids.distance(hits), solids.index(hits)
        is_solid = depth < scene.sky_distance
        nearest, farthest = (
            solids.index(hits.min(axis=0)),
            solids.index(jnp.where(is_solid, hits, 0).max(axis=0)),
        )
        footprints = self._footprints
        plane_lights = {
            i: shade_plane(scene, pose, i, solids.placed(i), at[0]) for i, at in footprints.items()
        }
        checkers = {
            i: plane.checker.colour(*footprints[i]) for i, plane in scene.planes.items() if plane.checker
        }
        reflects = camera.reflections and scene.mirror is not None
        mirrored = self._reflection() if reflects else 0
        shadows = Shadows(scene, pose, solids, camera.size, self._only.shading) if camera.shadows else None

        def add_layer(total: Array, layer: tuple[Array, ...]) -> tuple[Array, None]:
            solid, share = layer
            surface, texture = self._surface(solid, is_solid & (index == solid), depth, seen)
            lit = shade(scene, pose, surface, self._view)
            for plane, lights in plane_lights.items():
                lit = [jnp.where(solid == plane, *pair) for pair in zip(lights, lit, strict=True)]
            colour = sum_lights(scene, pose, lit, surface, shadows)
            for plane, checker in checkers.items():
                colour = jnp.where(solid == plane, colour * checker, colour)
            colour = colour if texture is None else colour * texture
            if reflects:
                colour += jnp.where(solid == scene.mirror, mirrored, 0)
            return total + share * jnp.minimum(colour, 1), None

        covered, in_front = is_solid.mean(axis=0), (is_solid & (index == nearest)).mean(axis=0)
        layers = jnp.stack([nearest, farthest]), jnp.stack([in_front, covered - in_front])
        count = 2 if camera.supersample > 1 else 1
        return lax.scan(add_layer, (1 - covered) * sky, tuple(part[:count] for part in layers))[0], depth

    def _blend_transparent(self, total: Array, behind: Array) -> Array:
        """Blends the transparent solids over `total`, (3, R), whose samples have the depths `behind`.

        Like MuJoCo, it blends them from front to back, and again from back to front.
        """
        scene, solids, seen = self._scene, self._solids, self._meshes(~self._scene.is_opaque)

        def peel(beyond: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
            hits = solids.cast(self._eye, self._rays, ~scene.is_opaque, scene.near, beyond, self._only.seen)
            if seen:
                hits = jnp.minimum(
                    hits, jnp.where((own := solids.hit(seen.depth, seen.solid)) > beyond, own, hits)
                )
            depth = solids.distance(hits)
            is_seen = depth < jnp.minimum(behind, scene.sky_distance)
            solid = solids.index(jnp.where(is_seen, hits, jnp.float32(MISS).view(jnp.int32)).min(axis=0))
            surface, texture = self._surface(solid, is_seen & (solids.index(hits) == solid), depth, seen)
            colour = self._unshadowed(surface, texture, self._view)
            return hits, (
                jnp.where(is_seen.any(axis=0), colour, 0),
                jnp.asarray(scene.alphas)[solid],
                is_seen,
            )

        count = min(_MOST_TRANSPARENT_LAYERS, int(np.sum(~scene.is_opaque)))
        colours, alphas, is_seen = lax.scan(peel, jnp.zeros(behind.shape, jnp.int32), length=count)[1]
        samples = total[:, None]
        for layer in (*range(count), *reversed(range(count))):
            samples = samples + alphas[layer] * is_seen[layer] * (colours[layer][:, None] - samples)
        return samples.mean(axis=1)

    def _meshes(self, among: np.ndarray, mirror: Placed | None = None) -> MeshHits | None:
        """Rasterises the selected meshes, if any. Their image in a `mirror` has one sample a pixel."""
        scene, pose, (wide, tall), size = self._scene, self._pose, self._spacing, self._camera.size
        if not (scene.meshes and scene.meshes.has_any(among)):
            return None
        middle, frustum = (size - 1) / 2, scene.frustum
        to_pixels = [
            [1 / wide, 0, frustum.right / wide - middle],
            [0, -1 / tall, -frustum.up / tall - middle],
            [0, 0, -1],
        ]
        eye, axes = pose.camera_position, jnp.array(to_pixels, np.float32) @ jnp.asarray(self._axes).T
        if mirror:
            up = jnp.stack(list(mirror.axes[2]))
            eye, axes = jnp.stack(list(mirror.mirror(self._eye))), axes - 2 * jnp.outer(axes @ up, up)
        grid = Grid(size, _sample_offsets(1) if mirror else self._offsets, scene.near)
        corners = scene.meshes.corners(pose.positions, pose.rotations, among, eye, axes)
        return scene.meshes.rasterise(corners, among, grid, -1 if mirror else 1)

    def _surface(
        self, solid: Array, is_own: Array, depth: Array, seen: MeshHits | None
    ) -> tuple[Surface, Any]:
        """Returns each pixel's surface point on `solid`, and its texture colour or None.

        The point is at the mean depth of the samples that hit the solid, which `is_own` marks, (S, R).
        """
        own = jnp.float32(is_own)
        mean_depth = (own * depth).sum(0) / jnp.maximum(own.sum(0), 1)
        normal = seen and Vec(*((own * part).sum(0) for part in seen.normal))
        surface = self._solids.surface(solid, self._eye + self._centre * mean_depth, normal)
        # A mean of texture coordinates would be wrong across a seam.
        uv = seen and jnp.sum(seen.uv * (own * (own.cumsum(0) == 1)), axis=1)
        if not (atlas := self._scene.atlas):
            return surface, None
        local, span = surface.local, self._span(surface, mean_depth, self._view)
        for plane, (at, *steps) in self._footprints.items():
            local, span = where(solid == plane, at, local), jnp.where(solid == plane, _longer(*steps), span)
        return surface, atlas.colour(solid, local, uv, span)

    def _span(self, surface: Surface, depth: Array, ray: Vec) -> Array:
        """Returns how many metres of a surface a pixel covers."""
        return depth * self._spacing[1] / jnp.maximum(jnp.abs(surface.normal.dot(ray)), 0.05)

    def _unshadowed(self, surface: Surface, texture: Any, ray: Vec) -> Array:
        colour = sum_lights(
            self._scene, self._pose, shade(self._scene, self._pose, surface, ray), surface, None
        )
        return colour if texture is None else colour * texture

    def _reflection(self) -> Array:
        """Returns what the mirror adds where it is seen: the solids above it, dimmed and unshadowed."""
        scene, solids = self._scene, self._solids
        assert scene.mirror is not None
        plane = solids.placed(scene.mirror)
        up, among = plane.axes[2], scene.is_opaque & solids.is_bounded
        eye, ray = plane.mirror(self._eye), self._view - up * (2 * up.dot(self._view))
        hit, normal, uv = solids.cast(eye, ray, among, only=self._only.mirrored), None, None
        if seen := self._meshes(among, plane):
            hit = jnp.minimum(hit, solids.hit(seen.depth[0] * self._centre.dot(self._view), seen.solid[0]))
            normal, uv = Vec(*(part[0] for part in seen.normal)), seen.uv[:, 0]
        solid, distance = solids.index(hit), solids.distance(hit)
        surface = solids.surface(solid, eye + ray * distance, normal)
        is_colour = np.arange(len(surface.material))[:, None] < 3
        dimming = jnp.where(is_colour, jnp.float32(scene.planes[scene.mirror].reflectance), 1)
        is_seen = (distance < scene.sky_distance) & (up.dot(surface.point - plane.position) > 0)
        texture = scene.atlas and scene.atlas.colour(
            solid, surface.local, uv, self._span(surface, distance, ray)
        )
        return jnp.where(
            is_seen, self._unshadowed(surface._replace(material=surface.material * dimming), texture, ray), 0
        )


def _longer(across: Vec, down: Vec) -> Array:
    return jnp.sqrt(jnp.maximum(across.dot(across), down.dot(down)))


def _sample_offsets(side: int) -> np.ndarray:
    """Returns the samples' offsets right and down from a pixel's centre, (2, side²).

    They form a rotated grid, which for a `side` of 2 is OpenGL's.
    """
    a, b = (grid.ravel() - (side - 1) / 2 for grid in np.indices((side, side), np.float32))
    return np.stack([a * side + b, b * side - a]) / side**2


def _footprint(plane: Placed, eye: Vec, ray: Vec, across: Vec, down: Vec) -> tuple[Vec, Vec, Vec]:
    """Returns where rays hit a plane, in its frame, and the steps to the next pixels across and down."""
    origin, ray = plane.to_local(eye - plane.position), plane.to_local(ray)
    slope = ray * (1 / jnp.minimum(ray.z, -1e-6))
    depth = -origin.z / jnp.minimum(ray.z, -1e-6)
    steps = ((turn - slope * turn.z) * depth for turn in map(plane.to_local, (across, down)))
    return origin + ray * depth, next(steps), next(steps)
