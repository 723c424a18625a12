"""MuJoCo's own renderer, set up as dm_control sets it up."""

import ctypes.util
import importlib
import os
import sys
import threading
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation

from cail_jax.envs.renderers import with_scenes
from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.stage import Stage
from cail_jax.errors import UserError
from cail_jax.machine import accelerator_extra
from cail_jax.render.camera import Camera, to_grey
from cail_jax.render.lens import Lens, as_mjv_camera
from cail_jax.types import Array

_PACKAGES = {"osmesa": "libosmesa6", "egl": "libegl1", "glfw": "libgl1"}
_MOST_GEOMS = 10_000


def default_platform() -> str:
    """Returns the `MUJOCO_GL` to use. Without a GPU, EGL is no faster than OSMesa and harder to start."""
    if sys.platform != "linux":
        return "glfw"
    return "egl" if accelerator_extra().startswith("cuda") and ctypes.util.find_library("EGL") else "osmesa"


def usable_platform() -> str:
    """Returns the default if its library is there, and otherwise `disable`."""
    platform = default_platform()
    return "disable" if platform == "osmesa" and not ctypes.util.find_library("OSMesa") else platform


def new_context(size: int) -> Any:
    """Returns an OpenGL context for pictures with sides up to `size`."""
    platform = os.environ.get("MUJOCO_GL", "").lower() or default_platform()
    try:
        kind = importlib.import_module(f"mujoco.{platform}").GLContext
        kind._context = None  # Or else one that fails to start prints a traceback as it is deleted.
        return kind(size, size)
    except Exception as error:  # PyOpenGL reports a missing library as whatever breaks first.
        platform = platform if platform in _PACKAGES else "osmesa"
        raise UserError(
            f"the opengl renderer cannot start ({error}); install {_PACKAGES[platform]} with apt-get and set "
            f"MUJOCO_GL={platform}, or use the raycast renderer"
        ) from None


def scene_options() -> mujoco.MjvOption:
    """Returns the choice of what is drawn, which is dm_control's."""
    options = mujoco.MjvOption()
    options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
    return options


def free_context(context: Any, resources: mujoco.MjrContext) -> None:
    """Frees MuJoCo's resources inside their own context, so as to spare those of another, and then it."""
    with context.as_current():
        resources.free()
    context.free()


class OpenGlRenderer:
    """A `Renderer` that draws on the host. It anti-aliases as the model says, and ignores `supersample`."""

    on_host = True

    def __init__(self, stage: Stage, lens: Lens, camera: Camera, aspect: float = 1) -> None:
        self.camera, self.lens, self._stage, self._model = camera, lens, stage, stage.model
        self._model.vis.global_.offwidth = self._model.vis.global_.offheight = camera.size
        self._context, self._lock = new_context(camera.size), threading.Lock()
        with self._context.as_current():
            self._resources = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._resources)
        weakref.finalize(self, free_context, self._context, self._resources)
        self._eye, self._options = as_mjv_camera(self._model, lens), scene_options()
        self._aspect = aspect
        self._scene = mujoco.MjvScene(self._model, _MOST_GEOMS)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = camera.shadows
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = camera.reflections

    def draw(self, data: Snapshot) -> Array:
        """Draws through a callback to the host. Under `vmap`, one callback draws every image."""

        def on_host(pose: np.ndarray) -> np.ndarray:
            qpos, scenes = np.hsplit(np.reshape(np.asarray(pose), (-1, pose.shape[-1])), [self._model.nq])
            return self.draw_all(qpos, scenes if scenes.size else None).reshape(
                *pose.shape[:-1], *self.camera.shape
            )

        pose, image = data.qpos, jax.ShapeDtypeStruct(self.camera.shape, np.uint8)
        if self._model.nmocap:
            bodies = np.flatnonzero(self._model.body_mocapid >= 0)
            turns = Rotation.from_matrix(data.xmat[bodies]).as_quat(scalar_first=True)
            pose = jnp.hstack([pose, data.xpos[bodies].ravel(), turns.ravel()])
        return jax.pure_callback(on_host, image, pose, vmap_method="expand_dims")

    def check(self, scenes: np.ndarray) -> None:
        """Accepts any scenes, since OpenGL draws all that they hold."""

    def draw_all(self, qpos: np.ndarray, scenes: np.ndarray | None = None) -> np.ndarray:
        model, data, size = self._model, self._stage.data, self.camera.size
        images, viewport = np.zeros((len(qpos), size, size, 3), np.uint8), mujoco.MjrRect(0, 0, size, size)
        with self._lock, self._context.as_current():
            for image, pose in zip(images, with_scenes(qpos, scenes), strict=True):
                self._stage.set(*pose)
                everything = mujoco.mjtCatBit.mjCAT_ALL
                mujoco.mjv_updateScene(model, data, self._options, None, self._eye, everything, self._scene)
                for eye in self._scene.camera if self._aspect != 1 else ():
                    half_height = (eye.frustum_top - eye.frustum_bottom) / 2
                    eye.frustum_width = eye.frustum_width or self._aspect * half_height
                mujoco.mjr_render(viewport, self._scene, self._resources)
                mujoco.mjr_readPixels(image, None, viewport, self._resources)
        return to_grey(images[:, ::-1]) if self.camera.grey else images[:, ::-1]
