"""Runs an environment's `render` without OpenGL, and notes the picture that it asks MuJoCo for."""

import contextlib
import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from cail_jax.envs.renderers import new_context
from cail_jax.errors import UserError
from cail_jax.render.lens import FreeView, Lens

GROUPED = ("geom", "site", "tendon")
"""The kinds of part that a picture shows or hides by their group."""

_ABSENT = object()
_UPDATE_SCENE = mujoco.mjv_updateScene
_DRAWING = ("mjr_overlay", "mjr_text", "mjr_label", "mjr_figure", "mjr_rectangle", "mjr_drawPixels")
_SETTING_UP = (
    "mjr_setBuffer",
    "mjr_resizeOffscreen",
    "mjr_uploadTexture",
    "mjr_uploadHField",
    "mjr_uploadMesh",
)


@dataclasses.dataclass
class Shot:
    """What one call of `render` has asked of MuJoCo. It `fills` the pixels that are read with `noise`."""

    fills: bool = False
    model: mujoco.MjModel | None = None
    lens: Lens | None = None
    groups: tuple[bytes, ...] = ()
    """For each of `GROUPED`, whether each of its six groups is shown."""
    scene: Any = None
    height: int = 0
    width: int = 0
    drawings: int = 0
    """It is 1 for a plain picture. Each further view, marker or text adds one."""
    picture: Any = None
    """What `render` has returned."""
    _geoms: int = 0

    def framing(self) -> tuple[Any, ...]:
        """Returns what must stay the same from one picture to the next, if our camera is to stand in."""
        return self.lens, self.groups, self.height, self.width, self.drawings

    def noise(self) -> np.ndarray:
        """Returns the pixels that stand for MuJoCo's, (H, W, 3), with the bottom row first as in OpenGL."""
        return _noise(self.height, self.width)

    def update_scene(self, m: Any, d: Any, opt: Any, pert: Any, cam: Any, catmask: int, scn: Any) -> None:
        """Stands in for `mjv_updateScene`, and calls it."""
        _UPDATE_SCENE(m, d, opt, pert, cam, catmask, scn)
        self.model, self._geoms = m, scn.ngeom
        self.lens = cam.fixedcamid if cam.type == mujoco.mjtCamera.mjCAMERA_FIXED else FreeView.of(cam)
        self.groups = tuple(getattr(opt, f"{kind}group").tobytes() for kind in GROUPED)

    def render(self, viewport: mujoco.MjrRect, scn: mujoco.MjvScene, con: Any) -> None:
        """Stands in for `mjr_render`."""
        self.scene, self.height, self.width = scn, viewport.height, viewport.width
        self.drawings += 1 + abs(scn.ngeom - self._geoms)

    def draw(self, *args: Any, **options: Any) -> None:
        """Stands in for the functions that draw over a picture."""
        self.drawings += 1

    def read_pixels(self, rgb: np.ndarray | None, depth: Any, viewport: Any, con: Any) -> None:
        """Stands in for `mjr_readPixels`."""
        if self.fills and rgb is not None:
            rgb[:] = _noise(viewport.height, viewport.width).reshape(rgb.shape)


@functools.lru_cache(1)
def _noise(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


class _Idle:
    """Stands in for a context of OpenGL or of MuJoCo, and for a function that only sets one up."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.make_current = self.free = lambda: None
        self.as_current = contextlib.nullcontext


def without_opengl(shot: Shot) -> contextlib.AbstractContextManager[None]:
    """Within the block, MuJoCo draws nothing and needs no OpenGL. `shot` notes what it is asked to draw."""
    functions: dict[str, Any] = dict.fromkeys(_DRAWING, shot.draw)
    functions |= dict.fromkeys((*_SETTING_UP, "MjrContext"), _Idle)
    functions |= {
        "mjv_updateScene": shot.update_scene,
        "mjr_render": shot.render,
        "mjr_readPixels": shot.read_pixels,
    }
    return _replacing([*((mujoco, *each) for each in functions.items()), *_contexts(_Idle)])


def with_opengl() -> contextlib.AbstractContextManager[None]:
    """Within the block, an environment gets our OpenGL where its own default, a window, cannot open."""
    chosen = os.environ.get("MUJOCO_GL")
    has_windows = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return _replacing([] if chosen != "disable" and (chosen or has_windows) else _contexts(_our_context))


def _our_context(width: int, height: int) -> Any:
    try:
        return new_context(max(width, height))
    except UserError:
        raise RuntimeError("OpenGL cannot start") from None


def _contexts(make: Any) -> list[tuple[Any, str, Any]]:
    """Returns the replacements under which MuJoCo and Gymnasium get their OpenGL contexts from `make`."""

    def start(viewer: Any, width: int, height: int) -> None:
        viewer.opengl_context = _Idle()  # A viewer frees this as it is deleted, even if `make` has failed.
        viewer.opengl_context = make(width, height)

    modules, viewers = _context_makers()
    return [*((x, "GLContext", make) for x in modules), *((x, "_get_opengl_backend", start) for x in viewers)]


@functools.cache
def _context_makers() -> tuple[list[Any], list[Any]]:
    modules, viewers = [mujoco], []
    with contextlib.suppress(AttributeError):
        modules.append(sys.modules[mujoco.Renderer.__module__].gl_context)
    with contextlib.suppress(Exception):  # Without GLFW, Gymnasium has no viewer.
        viewers.append(importlib.import_module("gymnasium.envs.mujoco.mujoco_rendering").OffScreenViewer)
    return modules, viewers


@contextlib.contextmanager
def _replacing(replacements: Sequence[tuple[Any, str, Any]]) -> Iterator[None]:
    """Sets (owner, name, value) attributes for the block. `mock.patch` is too slow for every step."""
    usual = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in replacements]
    for replacement in replacements:
        setattr(*replacement)
    try:
        yield
    finally:
        for owner, name, value in usual:
            delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
