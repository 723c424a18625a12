"""A ray caster that draws what MuJoCo's OpenGL renderer draws.

As with OpenGL's multisampling, several rays find what covers a pixel, but it is shaded less often: once for
the nearest solid that they hit, once for the farthest, and once for the floor's reflection.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from cail_jax.render.camera import Camera, to_grey
from cail_jax.render.lighting import light_up, light_up_plane, mix
from cail_jax.render.scene import Pose, Scene
from cail_jax.render.solids import Placed, Solids
from cail_jax.render.vectors import Vec
from cail_jax.types import Array


def render(scene: Scene, pose: Pose, camera: Camera) -> Array:
    """Draws a uint8 image of the camera's shape."""
    spacing = 2 * scene.half_height / camera.size
    line = (np.arange(camera.size, dtype=np.float32) - (camera.size - 1) / 2) * spacing
    rows, columns = (grid.ravel() for grid in np.meshgrid(line, line, indexing="ij"))
    axes = pose.camera_rotation if scene.fixed_rotation is None else scene.fixed_rotation
    right, up, back = (Vec(*axis) for axis in axes.T)
    # Rays reach one unit along the camera's axis, so a distance along them is a depth.
    centre, across, down = right * columns - up * rows - back, right * spacing, up * -spacing
    offsets = _sample_offsets(camera.supersample)
    rays = centre + across * offsets[0, :, None] + down * offsets[1, :, None]

    solids, eye, view = Solids(scene, pose), Vec(*pose.camera_position), centre.unit()
    hits = solids.cast(eye, rays)
    depth, index = solids.distance(hits), solids.index(hits)
    is_solid = depth < scene.sky_distance
    nearest, farthest = solids.index(hits.min(axis=0)), solids.index(jnp.where(is_solid, hits, 0).max(axis=0))
    footprints = {
        plane: _footprint(solids.placed(plane), eye, centre, across, down) for plane in scene.planes
    }
    plane_lights = {
        plane: light_up_plane(scene, pose, plane, solids.placed(plane), footprint[0])
        for plane, footprint in footprints.items()
    }
    textures = {
        index: plane.checker.colour(*footprints[index])
        for index, plane in scene.planes.items()
        if plane.checker
    }
    reflects = camera.reflections and scene.mirror is not None
    mirrored = _reflection(scene, pose, solids, view) if reflects else 0

    def add_layer(total: Array, layer: tuple[Array, ...]) -> tuple[Array, None]:
        solid, share = layer
        own = jnp.float32(is_solid & (index == solid))
        surface = solids.surface(solid, eye + centre * ((own * depth).sum(0) / jnp.maximum(own.sum(0), 1)))
        lit = light_up(scene, pose, surface, view)
        for plane, lights in plane_lights.items():
            lit = jnp.where(solid == plane, lights, lit)
        colour = mix(scene, pose, lit, surface, solids if camera.shadows else None)
        for plane, texture in textures.items():
            colour = jnp.where(solid == plane, colour * texture, colour)
        if reflects:
            colour += jnp.where(solid == scene.mirror, mirrored, 0)
        return total + share * jnp.minimum(colour, 1), None

    covered, in_front = is_solid.mean(axis=0), (is_solid & (index == nearest)).mean(axis=0)
    layers = jnp.stack([nearest, farthest]), jnp.stack([in_front, covered - in_front])
    sky = scene.sky.colour(centre, spacing, jnp if scene.fixed_rotation is None else np)
    count = 2 if camera.supersample > 1 else 1
    total, _ = lax.scan(add_layer, (1 - covered) * sky, tuple(part[:count] for part in layers))
    image = jnp.round(total * 255).astype(jnp.uint8).T.reshape(camera.size, camera.size, 3)
    return to_grey(image) if camera.grey else image


def _sample_offsets(side: int) -> np.ndarray:
    """Right and down from a pixel's centre, (2, side²): a rotated grid, which at 2 is OpenGL's."""
    a, b = (grid.ravel() - (side - 1) / 2 for grid in np.indices((side, side), np.float32))
    return np.stack([a * side + b, b * side - a]) / side**2


def _footprint(plane: Placed, eye: Vec, ray: Vec, across: Vec, down: Vec) -> tuple[Vec, Vec, Vec]:
    """Finds where rays meet a plane, in its frame, and how far that moves when they turn by `across` and
    `down`.
    """
    origin, ray = plane.turn(eye - plane.position), plane.turn(ray)
    slope = ray * (1 / jnp.minimum(ray.z, -1e-6))
    depth = -origin.z / jnp.minimum(ray.z, -1e-6)
    steps = ((turn - slope * turn.z) * depth for turn in map(plane.turn, (across, down)))
    return origin + ray * depth, next(steps), next(steps)


def _reflection(scene: Scene, pose: Pose, solids: Solids, view: Vec) -> Array:
    """What the mirror adds where it is seen: the solids above it, dimmed, without shadows or sky."""
    assert scene.mirror is not None
    plane, eye = solids.placed(scene.mirror), Vec(*pose.camera_position)
    up = plane.axes[2]
    eye, ray = eye - up * (2 * up.dot(eye - plane.position)), view - up * (2 * up.dot(view))
    hit = solids.cast(eye, ray, planes=False)
    surface = solids.surface(solids.index(hit), eye + ray * solids.distance(hit))
    dimmed = surface.material * np.array([*[scene.planes[scene.mirror].reflectance] * 3, 1, 1], "f4")[:, None]
    is_seen = (solids.distance(hit) < scene.sky_distance) & (up.dot(surface.point - plane.position) > 0)
    lit = light_up(scene, pose, surface._replace(material=dimmed), ray)
    return jnp.where(is_seen, mix(scene, pose, lit, surface, None), 0)
