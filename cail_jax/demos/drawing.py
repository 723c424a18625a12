"""Turns the stored rows of demonstrations into images: it draws their states, or resizes their frames."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import platform
from pathlib import Path

import jax
import mujoco
import numpy as np

from cail_jax.demos.fit import check_size, check_widths, is_derived, warn_of_a_lost_scene
from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.demos.reading import Budget, read_arrays
from cail_jax.envs.catalog import is_file, is_foreign, open_environment, runs_code
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.environment import Environment
from cail_jax.envs.renderers import Renderer
from cail_jax.envs.rig import CameraRig
from cail_jax.envs.tasks import BUILT_IN_TASKS
from cail_jax.errors import UserError
from cail_jax.files import digest_files, whole
from cail_jax.render.camera import Camera
from cail_jax.render.resize import as_seen, resized
from cail_jax.types import PyTree

_log = logging.getLogger(__name__)
_LEAST_IMAGES = 1000
_PACKAGE = Path(__file__).parent.parent


def drawn_rows(demos: Demos, environment: Environment, rows: slice | np.ndarray = slice(None)) -> PyTree:
    """Returns an image, or a state observation, for each of `rows`, which count through all episodes."""
    if not (camera := environment.camera):
        if is_derived(demos, environment):
            return environment.observations_at(demos.moments(rows))
        return np.float32(demos.rows("state")[rows, : environment.observed_dim])
    if demos.qpos is not None and environment.sensors and environment.rig:
        return environment.sensors.read_all(
            demos.moments(rows), functools.partial(draw_cached, environment.rig)
        )
    assert demos.frames is not None
    camera = camera._replace(grey=False) if environment.looks else camera
    moments = np.argwhere(demos.is_real("frames"))[rows]
    images = np.empty((len(moments), *camera.shape), np.uint8)
    for image, (episode, row) in zip(images, moments, strict=True):
        image[:] = as_seen([demos.frames[episode, row]], camera)[0]
    return images


def with_frames(demos: Demos, environment: Environment) -> Demos:
    """Returns the demonstrations with their states drawn too. Padding is black."""
    assert demos.qpos is not None and environment.rig and environment.renderer
    check_widths(demos, environment)
    check_size(demos, environment.renderer.camera.size)
    frames = np.zeros((*demos.qpos.shape[:2], *environment.renderer.camera.shape), np.uint8)
    stored = demos.moments()
    frames[demos.is_real("qpos")] = environment.renderer.draw_all(stored["qpos"], stored.get("scene"))
    return dataclasses.replace(demos, frames=frames, renderer=environment.rig.kind)


def reframed(demos: Demos, size: int | None, renderer: str | None) -> Demos:
    """Returns the demonstrations with their frames at `size`, and `renderer` as what drew them."""
    if demos.qpos is not None or demos.frames is None:
        raise UserError("--size and --renderer say how to draw the states; add --pixels")
    if renderer and demos.renderer in ("raycast", "opengl") and renderer != demos.renderer:
        raise UserError(
            f"the frames are from {demos.renderer!r}, and without states they cannot be drawn again; "
            "leave out --renderer"
        )
    if renderer and renderer != demos.renderer:
        _log.info(f"nothing is drawn: the frames are stored as coming from {renderer}")
    frames = demos.frames
    if size and frames.shape[2:4] != (size, size):
        Budget(MAX_BYTES).spend(frames.shape[0] * frames.shape[1] * size * size * 3)
        frames = np.stack([resized(episode, size, size) for episode in frames])
    return dataclasses.replace(demos, frames=frames, renderer=renderer or demos.renderer)


def environment_of(demos: Demos, task: str | None, size: int, renderer: str | None) -> Environment:
    """Opens `task`, or else the one that the demonstrations name, with a camera that can draw them."""
    # A name inside a file is never followed to a path: a task file is code.
    is_known = demos.task in BUILT_IN_TASKS or demos.task.startswith("brax:") or is_foreign(demos.task)
    if not task and (is_file(demos.task) or runs_code(demos.task) or not is_known):
        raise UserError(f"{demos.task!r} is not a built-in task; say what to draw with --task")
    environment = open_environment(task or demos.task, Camera(size), renderer or EnvConfig.renderer)
    if not environment.renderer:
        raise UserError(f"{task or demos.task} draws its own images, so stored states cannot be drawn")
    warn_of_a_lost_scene(demos, environment)
    return environment


def draw_cached(
    rig: CameraRig, renderer: Renderer, qpos: np.ndarray, scenes: np.ndarray | None = None
) -> np.ndarray:
    """Returns `renderer.draw_all`'s images, which it keeps beside JAX's compiled programs for a second start.

    An entry that is damaged or cannot be written is only a miss.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    has_cache = folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]
    if len(qpos) < _LEAST_IMAGES or not has_cache:
        return renderer.draw_all(qpos, scenes)
    poses = qpos if scenes is None else np.hstack([qpos, scenes])
    path = Path(folder, f"drawn-{_key(rig, renderer, poses)}.npz")
    with contextlib.suppress(KeyError, UserError):
        return read_arrays(path, ["images"])["images"]
    images = renderer.draw_all(qpos, scenes)
    with contextlib.suppress(OSError), whole(path) as partial, partial.open("wb") as file:
        np.savez(file, images=images)
    return images


def _key(rig: CameraRig, renderer: Renderer, qpos: np.ndarray) -> str:
    """Returns a digest of all that can change a pixel, down to the code that draws and its compiler."""
    model = np.zeros(mujoco.mj_sizeModel(rig.model), np.uint8)
    mujoco.mj_saveModel(rig.model, None, model)
    code = digest_files(
        sorted([*_PACKAGE.glob("render/*.py"), *_PACKAGE.glob("envs/*.py"), _PACKAGE / "parallel.py"])
    )
    tools = jax.__version__, mujoco.__version__, jax.local_devices()[0].device_kind, platform.machine()
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "MUJOCO_GL")]
    facts = repr((rig.kind, renderer.lens, renderer.camera, qpos.shape, qpos.dtype, code, tools, flags))
    return hashlib.sha256(facts.encode() + model.tobytes() + qpos.tobytes()).hexdigest()
