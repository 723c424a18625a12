"""A model's camera, as the simulators and the demonstrations use it."""

import functools
from collections.abc import Iterator
from typing import Protocol

import jax
import numpy as np

from cail_jax.envs.snapshot import Packer, Snapshot
from cail_jax.envs.stage import Stage
from cail_jax.parallel import compile_for
from cail_jax.render.camera import Camera
from cail_jax.render.lens import Lens
from cail_jax.render.parts import undrawable
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.types import Array

_CHUNK = 8


class Renderer(Protocol):
    camera: Camera
    lens: Lens
    on_host: bool
    """Whether `draw` has to leave the device."""

    def draw(self, data: Snapshot) -> Array:
        """Draws one image, inside a JAX program."""

    def draw_all(self, qpos: np.ndarray, scenes: np.ndarray | None = None) -> np.ndarray:
        """Draws an image for each of (N, nq) positions, and their scenes if any, on the host."""

    def check(self, scenes: np.ndarray) -> None:
        """Refuses scenes that it would draw wrongly."""


def moments(qpos: np.ndarray, scenes: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    return zip(qpos, [None] * len(qpos) if scenes is None else scenes, strict=True)


class RaycastRenderer:
    on_host = False

    def __init__(self, stage: Stage, lens: Lens, camera: Camera) -> None:
        self.camera, self.lens, self._stage, self._scene = camera, lens, stage, Scene(stage.original, lens)
        # Under vmap, every image would loop over triangles for as long as the fullest.
        is_serial = self._scene.meshes and jax.default_backend() == "cpu"
        # Jitted, so that it is traced once for all the programs that hold it.
        self._traced = jax.jit(jax.custom_batching.sequential_vmap(self._draw) if is_serial else self._draw)
        self._packer = Packer(stage.model)

    def draw(self, data: Snapshot) -> Array:
        return self._traced(data)

    @jax.named_scope("camera")
    def _draw(self, data: Snapshot, light_pos: Array | None = None) -> Array:
        with jax.default_matmul_precision("highest"):
            return render(self._scene, self._scene.pose(data, light_pos), self.camera)

    def draw_all(self, qpos: np.ndarray, scenes: np.ndarray | None = None) -> np.ndarray:
        if scenes is not None:
            self.check(scenes)
        views, count = self._views(), -(-len(qpos) // _CHUNK) * _CHUNK
        rows = np.zeros((count, sum(view.size for view in views)), np.float32)
        for row, moment in zip(rows, moments(qpos, scenes), strict=False):
            self._stage.set(*moment)
            np.concatenate(views, out=row)
        chunks = rows.reshape(-1, _CHUNK, rows.shape[1])
        return np.concatenate([np.asarray(self._draw_chunk(chunk)) for chunk in chunks])[: len(qpos)]

    def check(self, scenes: np.ndarray) -> None:
        if changed := self._stage.changed_looks(scenes):
            raise undrawable([f"a {name} that changes" for name in changed])

    def _views(self) -> list[np.ndarray]:
        lights = [self._stage.model.light_pos.reshape(-1)] if self._stage.edited else []
        return [*self._packer.views(self._stage.data), *lights]

    @functools.cached_property
    def _draw_chunk(self) -> jax.stages.Compiled:
        def draw(row: Array) -> Array:
            data, lights = self._packer.unpack(row), row[self._packer.size :].reshape(-1, 3)
            return self._traced(data, lights) if self._stage.edited else self._traced(data)

        rows = np.zeros((_CHUNK, sum(view.size for view in self._views())), np.float32)
        return compile_for(jax.jit(jax.vmap(draw)), rows)
