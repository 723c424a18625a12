"""dm_control's models, simulated by MJX and drawn by the ray caster."""

import contextlib
import importlib.util
import io
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.tasks.task import Task
from cail_jax.render.raycast import Camera, render
from cail_jax.render.scene import Scene
from cail_jax.types import Array

# MJX announces on import that Warp, which is not used here, is missing.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

# TF32 and bfloat16 products, the defaults of accelerators, would change the physics.
_FLOAT32 = "highest"


def load_model(domain: str) -> mujoco.MjModel:
    """Reads a model from the installed dm_control without importing it, which would look for OpenGL."""
    spec = importlib.util.find_spec("dm_control")
    assert spec is not None and spec.origin is not None
    model = mujoco.MjModel.from_xml_path(str(Path(spec.origin).parent / "suite" / f"{domain}.xml"))
    # MJX refuses this flag, which only asks for the energy to be reported.
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_ENERGY)
    return model


class Physics(NamedTuple):
    """The fields of `mjx.Data` that one step hands to the next."""

    qpos: Array
    qvel: Array
    act: Array
    qacc_warmstart: Array


class MjxSimulator:
    """Shows pixels through `camera`, or the task's state vector if there is none."""

    def __init__(self, task: Task, camera: Camera | None) -> None:
        model = load_model(task.domain)
        model.opt.ls_iterations = task.line_search_steps or model.opt.ls_iterations
        self.task, self.camera = task, camera
        self.action_dim, self.episode_frames, self.qpos_dim = model.nu, task.episode_frames, model.nq
        self.frame_seconds = float(model.opt.timestep)
        self._scene = Scene(model, task.camera)
        self._model = mjx.put_model(model, impl="jax")
        self._blank = mjx.make_data(model, impl="jax")
        self._low, self._high = model.actuator_ctrlrange.astype(np.float32).T

    def reset(self, key: Array) -> Physics:
        return Physics(*self.task.start(key), self._blank.act, self._blank.qacc_warmstart)

    def step(self, physics: Physics, action: Array) -> tuple[Physics, Array]:
        ctrl = self._low + (jnp.clip(action, -1, 1) + 1) / 2 * (self._high - self._low)
        with jax.default_matmul_precision(_FLOAT32):
            data = mjx.step(self._model, self._blank.replace(ctrl=ctrl, **physics._asdict()))
            reward = self.task.reward(self._placed(data))
        return Physics(data.qpos, data.qvel, data.act, data.qacc_warmstart), reward

    def observe(self, physics: Physics) -> Array:
        if self.camera is None:
            return self.task.state(self._placed(self._blank.replace(**physics._asdict())))
        return self.draw(physics.qpos, self.camera)

    def draw(self, qpos: Array, camera: Camera) -> Array:
        with jax.default_matmul_precision(_FLOAT32):
            return render(self._scene, self._scene.pose(self._placed(self._blank.replace(qpos=qpos))), camera)

    def draw_all(self, qpos: np.ndarray, camera: Camera) -> np.ndarray:
        """Draws (..., nq) positions a few at a time, into (..., size, size, 3)."""
        rows = qpos.reshape(-1, qpos.shape[-1]).astype(np.float32)
        chunk = 8
        padded = np.pad(rows, [(0, -len(rows) % chunk), (0, 0)], mode="edge")
        draw = jax.jit(jax.vmap(lambda qpos: self.draw(qpos, camera)))
        images = np.concatenate([np.asarray(draw(part)) for part in np.split(padded, len(padded) // chunk)])
        return images[: len(rows)].reshape(*qpos.shape[:-1], *images.shape[1:])

    def _placed(self, data: mjx.Data) -> mjx.Data:
        """Moves bodies and cameras to `qpos`; `mjx.step` leaves them where they were before it."""
        with jax.default_matmul_precision(_FLOAT32):
            return mjx.camlight(self._model, mjx.com_pos(self._model, mjx.kinematics(self._model, data)))
