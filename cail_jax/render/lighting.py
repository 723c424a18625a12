"""OpenGL's fixed-function lighting, in the passes that MuJoCo makes."""

import jax.numpy as jnp
from jax import lax

from cail_jax.render.scene import Light, Pose, Scene
from cail_jax.render.shadows import Shadows
from cail_jax.render.shapes import MISS
from cail_jax.render.solids import Placed, Surface
from cail_jax.render.vectors import Vec
from cail_jax.types import Array


def light_up(scene: Scene, pose: Pose, surface: Surface, ray: Vec) -> list[Array]:
    """What each light adds to a surface seen along unit rays, (3, R)."""
    point, normal, material, _ = surface
    colour, specular, shininess = material[:3], material[3], material[4]

    def add(light: Light, position: Array, direction: Array) -> Array:
        to_light, _, strength = _incoming(light, Vec(*position), Vec(*direction), point)
        facing = jnp.maximum(normal.dot(to_light), 0)
        highlight = (facing > 0) * specular * _power(normal.dot((to_light - ray).unit()), shininess)
        matt = colour * (facing * light.diffuse[:, None] + light.ambient[:, None])
        return strength * (matt + highlight * light.specular[:, None])

    return list(map(add, scene.lights, pose.light_positions, pose.light_directions))


def light_up_plane(scene: Scene, pose: Pose, index: int, plane: Placed, at: Vec) -> list[Array]:
    """Lights points in a plane's own frame. OpenGL lights its grid's corners and blends between."""

    def sides(position: Array, half: float, cell: float) -> tuple[Array, Array, Array]:
        low, edge = jnp.floor(position / cell) * cell, half or MISS
        low, high = jnp.maximum(low, -edge), jnp.minimum(low + cell, edge)
        return low, high, jnp.clip((position - low) / jnp.maximum(high - low, 1e-6), 0, 1)

    cells = scene.planes[index].cell
    (left, right, u), (near, far, v) = map(sides, (at.x, at.y), scene.sizes[index], cells)
    # The cell's triangle that holds the point has the two ends of a diagonal, and one more corner.
    is_beyond = u + v > 1
    xs = jnp.stack([left, right, jnp.where(is_beyond, right, left)])
    ys = jnp.stack([far, near, jnp.where(is_beyond, far, near)])
    weights = jnp.stack([jnp.minimum(1 - u, v), jnp.minimum(u, 1 - v), jnp.abs(u + v - 1)])

    def add_corner(totals: list[Array], corner: tuple[Array, Array, Array]) -> tuple[list[Array], None]:
        x, y, weight = corner
        point = plane.position + plane.turn_back(Vec(x, y, 0))
        surface = Surface(point, plane.axes[2], scene.materials[index][:, None])
        lit = light_up(scene, pose, surface, (point - Vec(*pose.camera_position)).unit())
        return [total + weight * each for total, each in zip(totals, lit, strict=True)], None

    return lax.scan(add_corner, [jnp.zeros((3, len(u)))] * len(scene.lights), (xs, ys, weights))[0]


def mix(scene: Scene, pose: Pose, lit: list[Array], surface: Surface, shadows: Shadows | None) -> Array:
    """Sums the lights, (3, R). Each that casts `shadows` is a pass of its own, and passes clip at 1."""
    shared = passes = jnp.zeros_like(lit[0])
    if scene.emits:
        shared = surface.material[:3] * surface.material[5]
    for index, (light, colour) in enumerate(zip(scene.lights, lit, strict=True)):
        if shadows and light.casts_shadow:
            position, direction = Vec(*pose.light_positions[index]), Vec(*pose.light_directions[index])
            to_light, reach, _ = _incoming(light, position, direction, surface.point)
            passes += jnp.where(shadows.is_lit(index, surface, to_light, reach), jnp.minimum(colour, 1), 0)
        else:
            shared += colour
    return jnp.minimum(shared, 1) + passes


def mix_in_the_open(scene: Scene, lit: list[Array], material: Array, *, shadows: bool) -> Array:
    """Does `mix` where nothing casts a shadow."""
    shared, passes = material[:3] * material[5] if scene.emits else 0, jnp.zeros_like(lit[0])
    for light, colour in zip(scene.lights, lit, strict=True):
        if shadows and light.casts_shadow:
            passes += jnp.minimum(colour, 1)
        else:
            shared += colour
    return jnp.minimum(shared, 1) + passes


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
    distance, strength = offset.dot(to_light), jnp.where(aim > cutoff, _power(aim, exponent), 0)
    if light.attenuation != (1, 0, 0):
        strength /= sum(factor * distance**power for power, factor in enumerate(light.attenuation))
    return to_light, distance, strength


def _power(cosine: Array, exponent: Array | float) -> Array:
    """Computes max(cosine, 0) ** exponent through exp and log, which a CPU vectorises and `pow` not."""
    return jnp.exp(exponent * jnp.log(jnp.maximum(cosine, 1e-6)))
