"""What the ray caster reads from MuJoCo: a `Scene` from the model, and a `Pose` from each state."""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.render.atlas import Atlas
from cail_jax.render.lens import FreeView, Frustum, Lens, fixed_rotation
from cail_jax.render.meshes import Meshes
from cail_jax.render.parts import Part, visible_parts
from cail_jax.render.shapes import MISS
from cail_jax.render.textures import Checker, Sky, is_checker
from cail_jax.render.vectors import Vec, perpendicular
from cail_jax.types import Array

_OPAQUE = 0.995
_MOST_LIGHTS = 8
_FLAT_FACED = {"plane", "box", "cylinder", "mesh"}


class Plane(NamedTuple):
    """How an opaque plane is shaded."""

    cell: np.ndarray
    """The sides of the cells that OpenGL divides it into."""
    checker: Any
    """A `Checker` or anything else with its `colour`, or None."""
    reflectance: Any


class Light(NamedTuple):
    """A directional light or a spotlight. Its colours are RGB, (3,)."""

    ambient: np.ndarray
    diffuse: np.ndarray
    specular: np.ndarray
    casts_shadow: bool = False
    spot: tuple[float, float] | None = None
    """The cosine of a spotlight's cutoff and its exponent; None for a directional light."""
    attenuation: tuple[float, ...] = (1, 0, 0)


class Pose(NamedTuple):
    """World positions, rotation matrices and directions, in the order of a scene's solids and lights."""

    positions: Array
    rotations: Array
    sizes: Any
    camera_position: Array
    camera_rotation: Array
    light_positions: Array
    light_directions: Array


def _material(model: mujoco.MjModel, part: Part, *, emits: bool) -> list[float]:
    own = (model.mat_specular, model.mat_shininess, model.mat_emission)
    specular, shininess, emission = (x[part.material] for x in own) if part.material >= 0 else (0.5, 0.5, 0)
    return [*part.rgba[:3], specular, 128 * shininess, *([emission] if emits else [])]


def _plane(model: mujoco.MjModel, part: Part) -> Plane:
    half, endless = part.size[:2], model.vis.map.zfar * model.stat.extent / (mujoco.mjMAXPLANEGRID / 2)
    cell = np.where(half > 0, 2 * np.maximum(part.size[2], half / (mujoco.mjMAXPLANEGRID - 2)), endless)
    checker = (
        Checker.on_plane(model, part.material, part.texture, half)
        if is_checker(model, part.texture)
        else None
    )
    return Plane(cell, checker, model.mat_reflectance[part.material] if part.material >= 0 else 0)


def _light(model: mujoco.MjModel, index: int) -> Light:
    light = model.light(index)
    plain = Light(light.ambient, light.diffuse, light.specular, bool(light.castshadow[0]))
    if model.light_type[index] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL:
        return plain
    spot = math.cos(math.radians(light.cutoff[0])), float(light.exponent[0])
    return plain._replace(spot=spot, attenuation=tuple(light.attenuation.tolist()))


def _may_share_a_face(parts: list[Part]) -> bool:
    """Returns whether two parts of one rigid body that look different could lie flush."""
    for a, b in itertools.combinations(parts, 2):
        are_twins = a.shape == b.shape and a.size[0] == b.size[0]
        if (
            a.weld == b.weld
            and (are_twins or {a.shape, b.shape} <= _FLAT_FACED)
            and (a.material, *a.rgba) != (b.material, *b.rgba)
        ):
            return True
    return False


class Scene:
    """The constant part of a picture: a model's solids, materials, lights and sky, and one camera.

    Features that the model does not use are left out of the compiled program. The square image holds a view
    that is `aspect` times as wide as it is high, unless the camera's intrinsics give its width.
    """

    def __init__(self, model: mujoco.MjModel, lens: Lens, aspect: float = 1) -> None:
        self._model, self._lens = model, lens
        parts, self._places, self._segments = visible_parts(model, lens)
        self.shapes, self.sizes = (
            [part.shape for part in parts],
            np.array([part.size for part in parts], "f4"),
        )
        self.emits = any(part.material >= 0 and model.mat_emission[part.material] for part in parts)
        self.materials = np.array([_material(model, part, emits=self.emits) for part in parts], np.float32)
        """Red, green, blue, specular strength, specular exponent, and if any solid `emits`, emission."""
        self.alphas = np.array([part.rgba[3] for part in parts], np.float32)
        self.is_opaque, self.casts_shadow = (
            self.alphas >= _OPAQUE,
            np.array([part.casts_shadow for part in parts]),
        )
        self.has_flush_faces = _may_share_a_face(parts)
        self.planes = {
            i: _plane(model, p) for i, p in enumerate(parts) if p.shape == "plane" and self.is_opaque[i]
        }
        self.mirror = next((index for index, plane in self.planes.items() if plane.reflectance), None)
        """MuJoCo lets one plane reflect."""
        self.meshes = Meshes(model, parts) if "mesh" in self.shapes else None
        checkered = {index for index, plane in self.planes.items() if plane.checker}
        textured = {i: part for i, part in enumerate(parts) if part.texture >= 0 and i not in checkered}
        self.atlas = Atlas(model, textured, len(parts)) if textured else None
        self._lit, self.lights = self._lights()
        self.sky, self.extent = Sky(model), (extent := model.stat.extent)
        self.near, self.shadow_reach = model.vis.map.znear * extent, model.vis.map.shadowclip * extent
        self.sky_distance = min((0.7 if self.sky.is_drawn else 1) * model.vis.map.zfar * extent, MISS / 2)
        self.frustum = Frustum.of(model, lens)
        if isinstance(lens, FreeView) or not model.cam_sensorsize[lens, 1]:
            self.frustum = self.frustum._replace(half_width=aspect * self.frustum.half_width)
        self.fixed_rotation = fixed_rotation(model, lens)
        """The camera's axes if it never turns, which makes its rays and its sky constants."""

    def pose(self, data: Any, light_pos: Any = None) -> Pose:
        """Returns where the solids, the camera and the lights are in one state.

        Args:
            data: MuJoCo's data after forward kinematics, or a snapshot of it.
            light_pos: The lights' positions on their bodies, (lights, 3), in place of the model's.
        """
        if isinstance(self._lens, FreeView):
            eye, axes = self._lens.placed()
        else:
            eye, axes = data.cam_xpos[self._lens], data.cam_xmat[self._lens].reshape(3, 3)
        mounts = self._model.light_pos if light_pos is None else light_pos
        lights: list[Any] = [*(self._place_light(data, i, mounts[i]) for i in self._lit), (eye, -axes[:, 2])]
        rotations = [matrices.reshape(-1, 3, 3) for matrices in (data.geom_xmat, data.site_xmat)]
        pose = Pose(
            positions=jnp.concatenate([data.geom_xpos, data.site_xpos])[self._places],
            rotations=jnp.concatenate(rotations)[self._places],
            sizes=self.sizes,
            camera_position=jnp.asarray(eye),
            camera_rotation=jnp.asarray(axes),
            light_positions=jnp.stack([position for position, _ in lights]),
            light_directions=jnp.stack([direction for _, direction in lights]),
        )
        return self._with_tendons(pose, jnp.asarray(data.site_xpos)) if len(self._segments) else pose

    def axes(self, pose: Pose) -> Any:
        """Returns the camera's right, up and back axes as columns, (3, 3)."""
        return pose.camera_rotation if self.fixed_rotation is None else self.fixed_rotation

    def rays(self, pose: Pose, below: Any, beside: Any) -> Vec:
        """Returns the rays through the pixels at `Frustum.places`, one unit long on the camera's axis."""
        right, up, back = (Vec(*axis) for axis in self.axes(pose).T)
        return right * beside - up * below - back

    def _with_tendons(self, pose: Pose, sites: Array) -> Pose:
        start, end = sites[self._segments[:, 0]], sites[self._segments[:, 1]]
        length = jnp.linalg.norm(end - start, axis=1, keepdims=True)
        along = jnp.where(length > 1e-9, (end - start) / length, jnp.array([0, 0, 1]))
        across = perpendicular(along)
        return pose._replace(
            positions=jnp.concatenate([pose.positions, (start + end) / 2]),
            rotations=jnp.concatenate(
                [pose.rotations, jnp.stack([across, jnp.cross(along, across), along], 2)]
            ),
            sizes=jnp.asarray(self.sizes).at[len(self._places) :, 1].set(length[:, 0] / 2),
        )

    def _lights(self) -> tuple[list[int], list[Light]]:
        """Returns the indices of the model's lights that are used, and those lights plus the headlight.

        OpenGL has at most eight lights, directional or spot. A scene without any gets a dim ambient light.
        """
        model, types = self._model, mujoco.mjtLightType
        head, on = model.vis.headlight, bool(model.vis.headlight.active)
        is_known = np.isin(model.light_type, [types.mjLIGHT_DIRECTIONAL.value, types.mjLIGHT_SPOT.value])
        lit = np.flatnonzero(model.light_active & is_known).tolist()[: _MOST_LIGHTS - on]
        ambient = on * head.ambient if on or lit else np.full(3, 0.3, np.float32)
        return lit, [
            *(_light(model, index) for index in lit),
            Light(ambient, on * head.diffuse, on * head.specular),
        ]

    def _place_light(self, data: Any, index: int, mount: Any) -> tuple[Array, Array]:
        """Returns a light's position and direction in the world, which MJX does not compute."""
        model, modes = self._model, mujoco.mjtCamLight
        body, mode = model.light_bodyid[index], model.light_mode[index]
        if mode == modes.mjCAMLIGHT_TRACK:
            return data.xpos[body] + model.light_pos0[index], model.light_dir0[index]
        if mode == modes.mjCAMLIGHT_TRACKCOM:
            return data.subtree_com[body] + model.light_poscom0[index], model.light_dir0[index]
        rotation = data.xmat[body].reshape(3, 3)
        position = data.xpos[body] + rotation @ mount
        if mode == modes.mjCAMLIGHT_FIXED:
            return position, rotation @ model.light_dir[index]
        targets = data.xpos if mode == modes.mjCAMLIGHT_TARGETBODY else data.subtree_com
        toward = targets[model.light_targetbodyid[index]] - position
        return position, toward / jnp.linalg.norm(toward)
