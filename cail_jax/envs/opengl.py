"""MuJoCo's own renderer, set up as dm_control sets it up."""

import copy
import ctypes.util
import importlib
import os
import sys
import threading
import weakref
from typing import Any

import jax
import mujoco
import numpy as np

from cail_jax.envs.renderers import place
from cail_jax.envs.snapshot import Snapshot
from cail_jax.errors import UserError
from cail_jax.machine import accelerator_extra
from cail_jax.render.camera import Camera, to_grey
from cail_jax.render.scene import FREE_CAMERA
from cail_jax.types import Array

_PACKAGES = {"osmesa": "libosmesa6", "egl": "libegl1", "glfw": "libgl1"}
_MOST_GEOMS = 10_000


def default_platform() -> str:
    """Without a GPU, EGL would be the same software renderer as OSMesa, and harder to start."""
    if sys.platform != "linux":
        return "glfw"
    return "egl" if accelerator_extra().startswith("cuda") and ctypes.util.find_library("EGL") else "osmesa"


def _new_context(size: int) -> Any:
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


def _free(context: Any, resources: mujoco.MjrContext) -> None:
    with context.as_current():
        resources.free()
    context.free()


class OpenGlRenderer:
    """Anti-aliases as the model says, whatever the camera's `supersample`."""

    on_host = True

    def __init__(self, model: mujoco.MjModel, camera_id: int, camera: Camera) -> None:
        self.camera, self._model, self._data = camera, copy.copy(model), mujoco.MjData(model)
        self._model.vis.global_.offwidth = self._model.vis.global_.offheight = camera.size
        self._context, self._lock = _new_context(camera.size), threading.Lock()
        with self._context.as_current():
            self._resources = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._resources)
        weakref.finalize(self, _free, self._context, self._resources)
        self._eye, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        mujoco.mjv_defaultFreeCamera(model, self._eye)
        if camera_id != FREE_CAMERA:
            self._eye.type, self._eye.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._scene = mujoco.MjvScene(self._model, _MOST_GEOMS)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = camera.shadows
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = camera.reflections

    def draw(self, data: Snapshot) -> Array:
        """Under `vmap`, one call to the host draws every image."""

        def on_host(qpos: np.ndarray) -> np.ndarray:
            images = self.draw_all(np.reshape(np.asarray(qpos), (-1, self._model.nq)))
            return images.reshape(*qpos.shape[:-1], *self.camera.shape)

        image = jax.ShapeDtypeStruct(self.camera.shape, np.uint8)
        return jax.pure_callback(on_host, image, data.qpos, vmap_method="expand_dims")

    def draw_all(self, qpos: np.ndarray) -> np.ndarray:
        model, data, size = self._model, self._data, self.camera.size
        images, viewport = np.zeros((len(qpos), size, size, 3), np.uint8), mujoco.MjrRect(0, 0, size, size)
        with self._lock, self._context.as_current():
            for image, position in zip(images, qpos, strict=True):
                place(model, data, position)
                everything = mujoco.mjtCatBit.mjCAT_ALL
                mujoco.mjv_updateScene(model, data, self._options, None, self._eye, everything, self._scene)
                mujoco.mjr_render(viewport, self._scene, self._resources)
                mujoco.mjr_readPixels(image, None, viewport, self._resources)
        return to_grey(images[:, ::-1]) if self.camera.grey else images[:, ::-1]
