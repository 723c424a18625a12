"""What the ray caster needs of a MuJoCo model, and of its data at one moment."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.errors import UserError
from cail_jax.render.shapes import MISS, SHAPES
from cail_jax.render.textures import Checker, Sky, texels
from cail_jax.types import Array

FREE_CAMERA = -1
"""Stands for MuJoCo's default view of a model."""

_VISIBLE_GROUPS = (0, 1, 2)
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)


class Plane(NamedTuple):
    cell: np.ndarray
    """The sides of the cells that OpenGL divides it into."""
    checker: Checker | None
    reflectance: float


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


def _shape(solid: Any) -> str:
    return mujoco.mjtGeom(int(solid.type[0])).name.removeprefix("mjGEOM_").lower()


def _texture(model: mujoco.MjModel, solid: Any) -> int:
    """Its number, or -1."""
    material = solid.matid[0]
    return model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB] if material >= 0 else -1


def _label(model: mujoco.MjModel, solid: Any) -> str:
    """Its own name, or else its asset's, or else its body's."""
    assets = {"mesh": model.mesh, "sdf": model.mesh, "hfield": model.hfield}
    asset = assets.get(_shape(solid))
    name = solid.name or (asset and asset(solid.dataid[0]).name)
    return repr(name) if name else f"number {solid.id} of the body {model.body(solid.bodyid[0]).name!r}"


def _check_drawable(model: mujoco.MjModel, camera: int, solids: list[Any]) -> None:
    faults = []
    for solid in solids:
        name, texture = _label(model, solid), _texture(model, solid)
        if _shape(solid) not in SHAPES:
            faults.append(f"the {_shape(solid).replace('hfield', 'height field')} {name}")
        elif texture >= 0 and model.tex_pathadr[texture] >= 0:
            faults.append(f"the image texture {model.texture(texture).name!r} on {name}")
    faults += [name for name, count in [("a flex", model.nflex), ("a skin", model.nskin)] if count]
    drawn = np.isin(model.tendon_group, _VISIBLE_GROUPS) & (model.tendon_rgba[:, 3] > 0)
    spatial = model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT
    faults += [f"the tendon {model.tendon(index).name!r}" for index in np.flatnonzero(drawn & spatial)]
    if camera != FREE_CAMERA and model.cam_projection[camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
        faults.append(f"the orthographic camera {model.camera(camera).name!r}")
    if faults:
        listed = ", ".join(faults[:5]) + (f" and {len(faults) - 5} more" if len(faults) > 5 else "")
        raise UserError(
            f"the ray caster cannot draw {listed}; use --config.renderer=opengl, "
            "or on `eval` and `demos convert`, --renderer opengl"
        )
    if not solids:
        raise UserError("the model shows nothing; give it a geom in group 0, 1 or 2")


def _rgba(model: mujoco.MjModel, solid: Any) -> np.ndarray:
    """A material's colour counts unless the solid sets its own."""
    material = solid.matid[0]
    return model.mat_rgba[material] if material >= 0 and tuple(solid.rgba) == _DEFAULT_RGBA else solid.rgba


def _material(model: mujoco.MjModel, solid: Any) -> list[float]:
    material = solid.matid[0]
    specular, shininess = (
        (model.mat_specular[material], model.mat_shininess[material]) if material >= 0 else (0.5, 0.5)
    )
    colour, texture = _rgba(model, solid)[:3], _texture(model, solid)
    if texture >= 0 and _shape(solid) != "plane":
        colour = colour * texels(model, texture).mean(axis=(0, 1))
    return [*colour, specular, 128 * shininess]


def _plane(model: mujoco.MjModel, solid: Any) -> Plane:
    material, texture, half = solid.matid[0], _texture(model, solid), solid.size[:2]
    endless = model.vis.map.zfar * model.stat.extent / (mujoco.mjMAXPLANEGRID / 2)
    cell = np.where(half > 0, 2 * np.maximum(solid.size[2], half / (mujoco.mjMAXPLANEGRID - 2)), endless)
    checker = Checker.on_plane(model, material, texture, half) if texture >= 0 else None
    return Plane(cell, checker, model.mat_reflectance[material] if material >= 0 else 0)


def _light(model: mujoco.MjModel, index: int) -> Light:
    light = model.light(index)
    spot = math.cos(math.radians(light.cutoff[0])), float(light.exponent[0])
    directional = model.light_type[index] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    return Light(
        light.ambient, light.diffuse, light.specular, bool(light.castshadow[0]), None if directional else spot
    )


def _free_view(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The position and axes of `FREE_CAMERA`."""
    view = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, view)
    turn, tilt = np.radians([view.azimuth, view.elevation])
    back = -np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    right = np.array([np.sin(turn), -np.cos(turn), 0])
    return view.lookat + view.distance * back, np.stack([right, np.cross(back, right), back], 1, dtype="f4")


def _fixed_rotation(model: mujoco.MjModel, camera: int) -> np.ndarray | None:
    if camera == FREE_CAMERA:
        return _free_view(model)[1]
    mode, modes = model.cam_mode[camera], mujoco.mjtCamLight
    is_bolted = mode == modes.mjCAMLIGHT_FIXED and model.cam_bodyid[camera] == 0
    is_tracking = mode in (modes.mjCAMLIGHT_TRACK, modes.mjCAMLIGHT_TRACKCOM)
    return model.cam_mat0[camera].reshape(3, 3).astype(np.float32) if is_bolted or is_tracking else None


class Scene:
    """The part of a picture that never changes. Its solids are the visible geoms, then the visible sites."""

    def __init__(self, model: mujoco.MjModel, camera: int) -> None:
        everything = [*map(model.geom, range(model.ngeom)), *map(model.site, range(model.nsite))]
        self._model, self._camera, self._lit = model, camera, np.flatnonzero(model.light_active).tolist()
        self._visible = np.flatnonzero(
            [s.group[0] in _VISIBLE_GROUPS and _rgba(model, s)[3] > 0 for s in everything]
        )
        solids = [everything[index] for index in self._visible]
        _check_drawable(model, camera, solids)
        self.shapes = [_shape(solid) for solid in solids]
        self.sizes = np.array([solid.size for solid in solids], np.float32)
        self.materials = np.array([_material(model, solid) for solid in solids], np.float32)
        """Red, green, blue, specular strength and specular exponent."""
        self.planes = {index: _plane(model, s) for index, s in enumerate(solids) if _shape(s) == "plane"}
        self.mirror = next((index for index, plane in self.planes.items() if plane.reflectance), None)
        """MuJoCo lets one plane reflect."""
        head, on = model.vis.headlight, bool(model.vis.headlight.active)
        headlight = Light(on * head.ambient, on * head.diffuse, on * head.specular)
        self.lights = [*(_light(model, index) for index in self._lit), headlight]
        self.sky, self.sky_distance = Sky(model), min(0.7 * model.vis.map.zfar * model.stat.extent, MISS / 2)
        self.fixed_rotation = _fixed_rotation(model, camera)
        """The camera's axes if it never turns, which makes its rays and its sky constants."""
        degrees = model.vis.global_.fovy if camera == FREE_CAMERA else model.cam_fovy[camera]
        self.half_height = math.tan(math.radians(degrees) / 2)

    def pose(self, data: Any) -> Pose:
        """Reads MuJoCo's data, or a snapshot of it, whose bodies and cameras are placed."""
        if self._camera == FREE_CAMERA:
            eye, axes = _free_view(self._model)
        else:
            eye, axes = data.cam_xpos[self._camera], data.cam_xmat[self._camera].reshape(3, 3)
        lights: list[Any] = [*(self._place_light(data, index) for index in self._lit), (eye, -axes[:, 2])]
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
