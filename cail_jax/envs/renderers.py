"""The protocol of a renderer, and its implementation by the ray caster."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.snapshot import Packer, Snapshot
from cail_jax.envs.stage import Stage
from cail_jax.machine import usable_cores
from cail_jax.parallel import compile_for
from cail_jax.render.camera import Camera
from cail_jax.render.lens import Lens
from cail_jax.render.parts import undrawable
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.render.tiles import render_tiles, suits_tiles
from cail_jax.types import Array

_CHUNK = 8


class Renderer(Protocol):
    """Draws a model through one camera. An image is (H, W, C) uint8."""

    camera: Camera
    lens: Lens
    on_host: bool
    """Whether physics on the host should call `draw_all`, and feed the device images."""

    def draw(self, data: Snapshot) -> Array:
        """Draws one image, inside a JAX program."""

    def draw_all(self, qpos: np.ndarray, scenes: np.ndarray | None = None) -> np.ndarray:
        """Returns (N, H, W, C) images on the host, for (N, nq) positions and any (N, width) scenes."""

    def check(self, scenes: np.ndarray) -> None:
        """Raises `UserError` if it would draw any of (N, width) scenes wrongly."""


def with_scenes(
    qpos: np.ndarray, scenes: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Pairs each position with its scene, or with None if there are no scenes."""
    return zip(qpos, [None] * len(qpos) if scenes is None else scenes, strict=True)


class RaycastRenderer:
    """A `Renderer` in JAX. On a CPU the host calls it, so that only the images needed are drawn."""

    def __init__(self, stage: Stage, lens: Lens, camera: Camera, aspect: float = 1) -> None:
        self.camera, self.lens, self._stage, self._packer = camera, lens, stage, Packer(stage.model)
        self._scene, self.on_host = Scene(stage.original, lens, aspect), jax.default_backend() == "cpu"
        draw = functools.partial(self._draw, render)
        # Under vmap, every image would loop over triangles for as long as the fullest.
        is_serial = self._scene.meshes and self.on_host
        # Jitted, so that it is traced once for all the programs that hold it.
        self._traced = jax.jit(jax.custom_batching.sequential_vmap(draw) if is_serial else draw)

    def draw(self, data: Snapshot) -> Array:
        return self._traced(data)

    def draw_all(self, qpos: np.ndarray, scenes: np.ndarray | None = None) -> np.ndarray:
        if scenes is not None:
            self.check(scenes)
        views, program = self._views(), self._draw_chunk
        images, firsts = np.empty((len(qpos), *self.camera.shape), np.uint8), range(0, len(qpos), _CHUNK)
        rows = np.zeros((_CHUNK * len(firsts), sum(view.size for view in views)), np.float32)
        for row, pose in zip(rows, with_scenes(qpos, scenes), strict=False):
            self._stage.set(*pose)
            np.concatenate(views, out=row)

        def fill(first: int) -> None:
            chunk = images[first : first + _CHUNK]
            chunk[:] = np.asarray(program(rows[first : first + _CHUNK], np.int32(len(chunk))))[: len(chunk)]

        # XLA runs one thread's programs in order, so from this one they would wait for the updates.
        list(self._threads.map(fill, firsts))
        return images

    def check(self, scenes: np.ndarray) -> None:
        if changed := self._stage.changed_appearance(scenes):
            raise undrawable([f"a {name} that changes" for name in changed])

    def _views(self) -> list[np.ndarray]:
        lights = [self._stage.model.light_pos.reshape(-1)] if self._stage.edited else []
        return [*self._packer.views(self._stage.data), *lights]

    @jax.named_scope("camera")
    def _draw(self, how: Callable[..., Array], data: Snapshot, light_pos: Array | None = None) -> Array:
        with jax.default_matmul_precision("highest"):
            return how(self._scene, self._scene.pose(data, light_pos), self.camera)

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(usable_cores())

    @functools.cached_property
    def _draw_chunk(self) -> jax.stages.Compiled:
        """The program that takes `_CHUNK` rows and a count, and draws that many of them."""
        has_tiles = self.on_host and suits_tiles(self._scene, self.camera)
        one = functools.partial(self._draw, render_tiles) if has_tiles else self._traced

        def draw(row: Array) -> Array:
            data, lights = self._packer.unpack(row), row[self._packer.size :].reshape(-1, 3)
            return one(data, lights) if self._stage.edited else one(data)

        def draw_chunk(rows: Array, count: Array) -> Array:
            if not self.on_host:
                return jax.vmap(draw)(rows)
            blank = jnp.zeros((_CHUNK, *self.camera.shape), np.uint8)
            return jax.lax.fori_loop(0, count, lambda i, images: images.at[i].set(draw(rows[i])), blank)

        rows = np.zeros((_CHUNK, sum(view.size for view in self._views())), np.float32)
        return compile_for(jax.jit(draw_chunk), rows, np.int32(0))
