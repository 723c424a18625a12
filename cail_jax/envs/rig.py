"""A model's cameras, and what an agent senses through them and of its own joints."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.config import Senses
from cail_jax.envs.renderers import OpenGlRenderer, RaycastRenderer, Renderer
from cail_jax.envs.snapshot import Snapshot, Stage
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.lens import FreeView, Lens
from cail_jax.types import PyTree

Draw = Callable[[Renderer, np.ndarray, Any], np.ndarray]


class CameraRig:
    """A model with its default camera and its kind of renderer.

    Args:
        model: The model to draw.
        camera: A camera's name, number or free view. None takes the model's first, or MuJoCo's default view.
        renderer: `raycast` or `opengl`.
        frame_seconds: The duration of a frame.
        edited: Whether the environment changes the model's fields as it runs (see `Stage`).
        aspect: The width over the height of the default camera's view, which is stretched to the square.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        camera: Lens | str | None,
        renderer: str,
        frame_seconds: float,
        *,
        edited: bool = False,
        aspect: float = 1,
    ) -> None:
        self.model, self.kind, self.frame_seconds = model, renderer, frame_seconds
        self.stage, self._aspect = Stage(model, edited=edited), aspect
        self.lens = FreeView.usual(model) if camera is None and not model.ncam else self._find(camera or 0)

    def renderer(self, camera: Camera, name: str | None = None) -> Renderer:
        """Returns a renderer for the default camera, or for the one with that name or number."""
        renderer = OpenGlRenderer if self.kind == "opengl" else RaycastRenderer
        lens = self.lens if name is None else self._find(int(name) if name.isdecimal() else name)
        return renderer(
            Stage(self.model, edited=self.stage.edited), lens, camera, self._aspect if name is None else 1
        )

    def _find(self, camera: Lens | str) -> Lens:
        try:
            return camera if isinstance(camera, FreeView) else self.model.camera(camera).id
        except (IndexError, KeyError, TypeError):
            names = [self.model.camera(index).name or index for index in range(self.model.ncam)]
            raise UserError(f"the model has no camera {camera!r}; its cameras are {names}") from None


class Sensors:
    """Reads one image, or with several senses a dict of `camera0`, `camera1`, ... and `proprioception`."""

    def __init__(self, rig: CameraRig, camera: Camera, senses: Senses) -> None:
        self._renderers = [rig.renderer(camera, name) for name in senses.cameras or [None]]
        self.first, self.on_host = self._renderers[0], self._renderers[0].on_host
        self._joints = _driven_joints(rig.model) if senses.proprioception else None

    def read(self, data: Snapshot) -> PyTree:
        """Reads one environment's snapshot, inside a JAX program."""
        return self._joined([each.draw(data) for each in self._renderers], jnp, data.qpos, data.qvel)

    def read_all(
        self, stored: Mapping[str, np.ndarray], draw: Draw = lambda each, *moments: each.draw_all(*moments)
    ) -> PyTree:
        """Reads N rows of `qpos`, `qvel` and `scene` on the host. `draw` may stand in for `draw_all`."""
        images = [draw(each, stored["qpos"], stored.get("scene")) for each in self._renderers]
        return self._joined(images, np, stored["qpos"], stored.get("qvel"))

    def blank(self, rows: int) -> PyTree:
        """Returns zeros in the shapes that `read_all` gives for that many rows."""
        images = [np.zeros((rows, *each.camera.shape), np.uint8) for each in self._renderers]
        qpos, qvel = (np.zeros((rows, 1 + max(x))) for x in self._joints or ([0], [0]))
        return self._joined(images, np, qpos, qvel)

    def _joined(self, images: list[Any], xp: Any, qpos: Any, qvel: Any) -> PyTree:
        parts = {f"camera{number}": image for number, image in enumerate(images)}
        if self._joints:
            places, speeds = self._joints
            parts["proprioception"] = xp.concatenate(
                [qpos[..., places], qvel[..., speeds]], -1, dtype=np.float32
            )
        return parts if len(parts) > 1 else images[0]


def _driven_joints(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Returns where `qpos` and `qvel` hold the hinges and sliders that an actuator drives."""
    joints, kinds = set(), mujoco.mjtTrn
    for kind, target in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True):
        if kind in (kinds.mjTRN_JOINT.value, kinds.mjTRN_JOINTINPARENT.value):
            joints.add(target)
        elif kind == kinds.mjTRN_TENDON.value:
            path = model.tendon_adr[target] + np.arange(model.tendon_num[target])
            joints.update(model.wrap_objid[path][model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT.value])
    simple = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
    if not (driven := [joint for joint in sorted(joints) if model.jnt_type[joint] in simple]):
        raise UserError("no actuator drives a hinge or a slider; leave out --config.proprioception")
    return model.jnt_qposadr[driven], model.jnt_dofadr[driven]
