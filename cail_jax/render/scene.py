"""What the ray caster needs of a MuJoCo model, and of its data at one moment."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.render.shapes import SHAPES
from cail_jax.types import Array, UserError

_VISIBLE_GROUPS = (0, 1, 2)
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)


class Checker(NamedTuple):
    even: np.ndarray
    odd: np.ndarray
    corner: np.ndarray
    cells_per_metre: np.ndarray


class Light(NamedTuple):
    ambient: np.ndarray
    diffuse: np.ndarray
    specular: np.ndarray
    casts_shadow: bool = False
    spot: tuple[float, float] | None = None
    """The cosine of a spotlight's cutoff and its exponent; None for a directional light."""


class Pose(NamedTuple):
    """World positions, rotation matrices and directions, in the order of a scene's solids and lights."""

    positions: Array
    rotations: Array
    camera_position: Array
    camera_rotation: Array
    light_positions: Array
    light_directions: Array


def _texture(model: mujoco.MjModel, index: int) -> np.ndarray:
    shape = model.tex_height[index], model.tex_width[index], model.tex_nchannel[index]
    return model.tex_data[model.tex_adr[index] :][: math.prod(shape)].reshape(shape)[..., :3] / np.float32(
        255
    )


def _shape(solid: Any) -> str:
    shape = mujoco.mjtGeom(int(solid.type[0])).name.removeprefix("mjGEOM_").lower()
    if shape not in SHAPES:
        raise UserError(f"the ray caster cannot draw {solid.name!r}, a {shape}; it draws {', '.join(SHAPES)}")
    return shape


def _rgba(model: mujoco.MjModel, solid: Any) -> np.ndarray:
    """A material's colour counts unless the solid sets its own."""
    material = solid.matid[0]
    return model.mat_rgba[material] if material >= 0 and tuple(solid.rgba) == _DEFAULT_RGBA else solid.rgba


def _material(model: mujoco.MjModel, solid: Any) -> list[float]:
    material = solid.matid[0]
    specular, shininess = (
        (model.mat_specular[material], model.mat_shininess[material]) if material >= 0 else (0.5, 0.5)
    )
    return [*_rgba(model, solid)[:3], specular, 128 * shininess]


def _checker(model: mujoco.MjModel, solid: Any) -> Checker | None:
    """Reads a plane's texture as the two-by-two checker that the suite's floors are."""
    material, half = solid.matid[0], solid.size[:2]
    index = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB] if material >= 0 else -1
    if index < 0 or _shape(solid) != "plane":
        return None
    texels = _texture(model, index)
    row, column = texels.shape[0] // 4, texels.shape[1] // 4
    cells_per_metre = model.mat_texrepeat[material] / (1 if model.mat_texuniform[material] else half)
    return Checker(texels[row, column], texels[row, 3 * column], half * (-1, 1), cells_per_metre)


def _light(model: mujoco.MjModel, index: int) -> Light:
    light = model.light(index)
    spot = math.cos(math.radians(light.cutoff[0])), float(light.exponent[0])
    directional = model.light_type[index] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    return Light(
        light.ambient, light.diffuse, light.specular, bool(light.castshadow[0]), None if directional else spot
    )


def _sky(model: mujoco.MjModel) -> np.ndarray:
    """The skybox's mean colour as a polynomial in a direction's z: (terms, 3), highest power first."""
    boxes = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    if not boxes.size:
        return np.zeros((1, 3), np.float32)
    texels = _texture(model, boxes[0])
    width = texels.shape[1]
    side, _, top, bottom = texels.reshape(6, width, width, 3)[:4, ::4, ::4]
    v, u = np.meshgrid(*[np.linspace(1, -1, width)[::4]] * 2, indexing="ij")
    z = np.stack([v, np.ones_like(v), -np.ones_like(v)]) / np.sqrt(1 + u**2 + v**2)
    return np.polyfit(z.ravel(), np.stack([side, top, bottom]).reshape(-1, 3).astype(float), 5).astype(
        np.float32
    )


class Scene:
    """The part of a picture that never changes. Its solids are the visible geoms, then the visible sites."""

    def __init__(self, model: mujoco.MjModel, camera: int) -> None:
        everything = [*map(model.geom, range(model.ngeom)), *map(model.site, range(model.nsite))]
        self._model, self._camera, self._lit = model, camera, np.flatnonzero(model.light_active).tolist()
        self._visible = np.flatnonzero(
            [s.group[0] in _VISIBLE_GROUPS and _rgba(model, s)[3] > 0 for s in everything]
        )
        solids = [everything[index] for index in self._visible]
        self.shapes = [_shape(solid) for solid in solids]
        self.sizes = np.array([solid.size for solid in solids], np.float32)
        self.materials = np.array([_material(model, solid) for solid in solids], np.float32)
        """Red, green, blue, specular strength and specular exponent."""
        self.checkers = {
            index: checker for index, solid in enumerate(solids) if (checker := _checker(model, solid))
        }
        head, on = model.vis.headlight, bool(model.vis.headlight.active)
        headlight = Light(on * head.ambient, on * head.diffuse, on * head.specular)
        self.lights = [*(_light(model, index) for index in self._lit), headlight]
        self.sky = _sky(model)
        self.half_height = math.tan(math.radians(model.cam_fovy[camera]) / 2)

    def pose(self, data: Any) -> Pose:
        """Reads an `MjData` or `mjx.Data` whose bodies and cameras are placed."""
        eye, axes = data.cam_xpos[self._camera], data.cam_xmat[self._camera].reshape(3, 3)
        lights = [*(self._place_light(data, index) for index in self._lit), (eye, -axes[:, 2])]
        rotations = [matrices.reshape(-1, 3, 3) for matrices in (data.geom_xmat, data.site_xmat)]
        return Pose(
            positions=jnp.concatenate([data.geom_xpos, data.site_xpos])[self._visible],
            rotations=jnp.concatenate(rotations)[self._visible],
            camera_position=jnp.asarray(eye),
            camera_rotation=jnp.asarray(axes),
            light_positions=jnp.stack([position for position, _ in lights]),
            light_directions=jnp.stack([direction for _, direction in lights]),
        )

    def _place_light(self, data: Any, index: int) -> tuple[Array, Array]:
        """MJX places cameras but not lights."""
        model, modes = self._model, mujoco.mjtCamLight
        body, mode = model.light_bodyid[index], model.light_mode[index]
        if mode == modes.mjCAMLIGHT_TRACK:
            return data.xpos[body] + model.light_pos0[index], model.light_dir0[index]
        if mode == modes.mjCAMLIGHT_TRACKCOM:
            return data.subtree_com[body] + model.light_poscom0[index], model.light_dir0[index]
        rotation = data.xmat[body].reshape(3, 3)
        position = data.xpos[body] + rotation @ model.light_pos[index]
        if mode == modes.mjCAMLIGHT_FIXED:
            return position, rotation @ model.light_dir[index]
        targets = data.xpos if mode == modes.mjCAMLIGHT_TARGETBODY else data.subtree_com
        toward = targets[model.light_targetbodyid[index]] - position
        return position, toward / jnp.linalg.norm(toward)
