"""Draws a scene in another look: other colours, light, floor and sky, from a camera that stands elsewhere.

A `Look` is data, so one compiled program draws them all.
"""

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.spatial.transform import Rotation

from cail_jax.fusion import unfused
from cail_jax.render.scene import Light, Pose, Scene
from cail_jax.render.vectors import Vec
from cail_jax.types import Array

_ORBIT_DEGREES = 12.0
"""The most that the camera moves round what it looks at, sideways and up or down."""
_AIM_DEGREES = np.array([4.0, 4.0, 3.0], np.float32)
"""The greatest deviations of the camera's own tilt, pan and roll."""
_DISTANCE_SHARE = 0.2
"""The most that the camera moves nearer or farther, as a share of its distance."""
_WAVES = 3


class Pattern(NamedTuple):
    """Two colours, mixed by waves: a checker, blotches or a blend of the two."""

    first: Array
    second: Array
    waves: Array
    """Each wave's periods per unit of x, y and z, and then its phase, (3, 4)."""
    checked: Array
    """The checker's share, from 0 to 1."""
    sharpness: Array

    def mixed(self, point: Vec, blur: Any) -> Array:
        """Returns the share of the second colour at R points, where a pixel spans `blur` units, (R,)."""
        values = []
        for x, y, z, phase in self.waves:
            place = point.x * x + point.y * y + point.z * z + phase
            triangle = 1 - 4 * jnp.abs(place - jnp.floor(place) - 0.5)
            periods = blur * jnp.sqrt(x * x + y * y + z * z) + 1e-6
            steepness = jnp.minimum(self.sharpness, 0.5 / periods)
            values.append(jnp.clip(triangle * steepness, -1, 1) * jnp.clip(2 - 3 * periods, 0, 1))
        both = self.checked * values[0] * values[1] + (1 - self.checked) * sum(values) / _WAVES
        return unfused(lambda x: (1 + x) / 2, both)  # Fused, it would be computed for each colour channel.

    def colour(self, point: Vec, across: Vec, down: Vec) -> Array:
        """Returns the colours of a plane, (3, R), in place of `Checker.colour`."""
        blur = jnp.sqrt(jnp.maximum(across.dot(across), down.dot(down)))
        return self.first[:, None] + self.mixed(point, blur) * (self.second - self.first)[:, None]


class Backdrop(NamedTuple):
    """A sky that fades from the horizon up, under a pattern."""

    pattern: Pattern
    rise: Array
    """The change of colour from the horizon to the zenith."""

    def colour(self, ray: Vec, spacing: float, xp: Any = jnp) -> Array:
        """Returns the colours along R rays, (3, R), in place of `Sky.colour`."""
        first, second = self.pattern.first[:, None], self.pattern.second[:, None]
        mixed = first + self.pattern.mixed(ray, spacing) * (second - first)
        return jnp.clip(mixed + self.rise[:, None] * ray.z, 0, 1)


class Look(NamedTuple):
    """All that a picture depends on beside the scene's shapes and their pose."""

    colours: Array
    """The colour of each solid, (solids, 3)."""
    floor: Pattern
    sky: Backdrop
    reflectance: Array
    """The multiple of the model's own."""
    sun: Array
    """The direction of the light that casts shadows, (3,)."""
    light: Array
    """The RGB strengths of the ambient light, the sun and the headlight, (3, 3)."""
    orbit: Array
    """The angles by which the camera moves round its subject, upward and sideways, in radians."""
    aim: Array
    """The camera's own turn about its right, up and back axes, in radians."""
    distance: Array
    """The multiple of the camera's distance from its subject."""


def random_look(key: Array, scene: Scene) -> Look:
    """Draws a look. Solids that share a colour in the model mostly share one here too."""
    own = scene.materials[:, :3]
    kinds = np.unique(own, axis=0, return_inverse=True)[1].ravel()
    numbers = iter(jax.random.uniform(key, (64 + 2 * len(own), 3)))

    def between(low: Any, high: Any) -> Array:
        return low + (high - low) * next(numbers)

    def chance(share: float) -> Array:
        return next(numbers)[0] < share

    def colour() -> Array:
        vivid, saturation = next(numbers), next(numbers)[0] ** 0.5
        return vivid[1] + saturation * (vivid - vivid[1])

    def pattern(fewest: float, most: float, *, is_flat: bool) -> Pattern:
        first, periods = colour(), fewest * (most / fewest) ** next(numbers)[0]
        second = first + jnp.where(chance(0.2), 0, next(numbers)[0] * 0.6) * (colour() - first)
        waves = jnp.stack([between(-1, 1) for _ in range(_WAVES)])
        is_checked, angle = chance(0.5 if is_flat else 0.15), jnp.where(chance(0.7), 0, between(0, np.pi)[0])
        if is_flat:
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            waves = waves.at[:2, :2].set(
                jnp.where(is_checked, jnp.array([[cos, sin], [-sin, cos]]), waves[:2, :2])
            )
            waves = waves.at[:, 2].set(0)
        waves = jnp.hstack([periods * waves, next(numbers)[:, None]])
        return Pattern(first, second, waves, jnp.float32(is_checked), 30 ** next(numbers)[0])

    shared = jnp.stack([colour() for _ in range(kinds.max() + 1)])
    colours = jnp.where(chance(0.15), own, jnp.where(chance(0.15), shared[0], shared[kinds]))
    colours += chance(0.25) * jnp.stack([between(-0.3, 0.3) for _ in own])
    sky = pattern(0.5, 8, is_flat=False)
    sky = sky._replace(second=jnp.where(chance(0.3), sky.first, sky.second))
    strengths = between(np.array([0.15, 0, 0.1]), np.array([0.5, 0.7, 0.7]))
    orbit, aim = (
        between(-1, 1)[:2] * _ORBIT_DEGREES,
        (between(-1, 1) + between(-1, 1)) * 1.5**0.5 * _AIM_DEGREES,
    )
    # A subject that moves about the picture is far harder to learn, so most looks move it little.
    extent = next(numbers)[0] ** 2
    return Look(
        colours=jnp.clip(colours, 0, 1),
        floor=pattern(0.4 / scene.extent, 8 / scene.extent, is_flat=True),
        sky=Backdrop(sky, between(-0.4, 0.4) + between(-0.8, 0.8)[0]),
        reflectance=jnp.where(chance(0.4), 0, between(0, 2)[0]),
        sun=between(-1, 1).at[2].set(-1),
        light=strengths[:, None] * between(0.85, 1.15),
        orbit=jnp.radians(orbit),
        aim=jnp.radians(aim) * extent,
        distance=1 + between(-1, 1)[0] * _DISTANCE_SHARE * extent,
    )


def restyled_scene(scene: Scene, look: Look) -> Scene:
    """Returns a copy of the scene with the look's colours, lights, floor and sky, and without textures."""
    new: Any = copy.copy(scene)
    is_plane = np.isin(np.arange(len(scene.shapes)), list(scene.planes))[:, None]
    new.materials = jnp.hstack([jnp.where(is_plane, 1, look.colours), scene.materials[:, 3:]])
    new.planes = {
        index: plane._replace(checker=look.floor, reflectance=plane.reflectance * look.reflectance)
        for index, plane in scene.planes.items()
    }
    (ambient, sun, headlight), none = look.light, np.zeros(3, np.float32)
    new.lights = [Light(none, sun, sun / 3, casts_shadow=True), Light(ambient, headlight, none)]
    new.sky, new.atlas, new.fixed_rotation = look.sky, None, None
    return new


def restyled_poses(scene: Scene, poses: Pose, look: Look) -> Pose:
    """Returns K poses of one episode with the look's camera and lights. Each array has K as its first axis.

    The camera's subject is the point on its axis at the solids' mean depth in the first pose.
    """
    eyes, axes = poses.camera_position, poses.camera_rotation
    solids = poses.positions[0, np.array(scene.shapes) != "plane"]
    depth = jnp.mean((eyes[0] - solids) @ axes[0, :, 2])
    orbit, aim = (Rotation.from_rotvec(x).as_matrix() for x in (jnp.append(look.orbit, 0), look.aim))
    subjects, moved = eyes - depth * axes[..., 2], axes @ orbit
    eyes, axes = subjects + depth * look.distance * moved[..., 2], moved @ aim
    sun = jnp.broadcast_to(look.sun / jnp.linalg.norm(look.sun), eyes.shape)
    return poses._replace(
        camera_position=eyes,
        camera_rotation=axes,
        light_positions=jnp.stack([subjects - scene.extent * sun, eyes], axis=1),
        light_directions=jnp.stack([sun, -axes[..., 2]], axis=1),
    )
