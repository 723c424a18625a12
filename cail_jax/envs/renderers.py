"""A model's camera, as the simulators and the demonstrations use it."""

import functools
from typing import Protocol

import jax
import mujoco
import numpy as np

from cail_jax.envs.snapshot import Packer, Snapshot
from cail_jax.parallel import compile_for
from cail_jax.render.camera import Camera
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.types import Array

_CHUNK = 8


class Renderer(Protocol):
    camera: Camera
    on_host: bool
    """Whether `draw` has to leave the device."""

    def draw(self, data: Snapshot) -> Array:
        """Draws one image, inside a JAX program."""

    def draw_all(self, qpos: np.ndarray) -> np.ndarray:
        """Draws an image for each of (N, nq) positions, on the host."""


def place(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> None:
    """Computes what a picture needs, and no more."""
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    mujoco.mj_flex(model, data)
    mujoco.mj_tendon(model, data)


class RaycastRenderer:
    on_host = False

    def __init__(self, model: mujoco.MjModel, camera_id: int, camera: Camera) -> None:
        self.camera, self._model, self._scene = camera, model, Scene(model, camera_id)
        self._traced = jax.jit(self._draw)  # So that it is traced once for all the programs that hold it.

    def draw(self, data: Snapshot) -> Array:
        return self._traced(data)

    @jax.named_scope("camera")
    def _draw(self, data: Snapshot) -> Array:
        with jax.default_matmul_precision("highest"):
            return render(self._scene, self._scene.pose(data), self.camera)

    def draw_all(self, qpos: np.ndarray) -> np.ndarray:
        data, packer = mujoco.MjData(self._model), Packer(self._model)
        views, rows = packer.views(data), np.zeros((-(-len(qpos) // _CHUNK) * _CHUNK, packer.size), "f4")
        for row, position in zip(rows, qpos, strict=False):
            place(self._model, data, position)
            np.concatenate(views, out=row)
        chunks = rows.reshape(-1, _CHUNK, packer.size)
        return np.concatenate([np.asarray(self._draw_chunk(chunk)) for chunk in chunks])[: len(qpos)]

    @functools.cached_property
    def _draw_chunk(self) -> jax.stages.Compiled:
        packer = Packer(self._model)
        draw = jax.jit(jax.vmap(lambda row: self.draw(packer.unpack(row))))
        return compile_for(draw, np.zeros((_CHUNK, packer.size), np.float32))
