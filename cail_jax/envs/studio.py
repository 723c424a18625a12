"""A model with its camera and renderer chosen."""

import mujoco

from cail_jax.envs.opengl import OpenGlViewer
from cail_jax.envs.viewers import RaycastViewer, Viewer
from cail_jax.render.camera import Camera
from cail_jax.render.scene import FREE_CAMERA
from cail_jax.types import UserError


class Studio:
    """With no `camera` named it takes the model's first, or else MuJoCo's default view."""

    def __init__(
        self, model: mujoco.MjModel, camera: int | str | None, renderer: str, frame_seconds: float
    ) -> None:
        self.model, self.renderer, self.frame_seconds = model, renderer, frame_seconds
        try:
            self._camera_id = (
                FREE_CAMERA if camera is None and not model.ncam else model.camera(camera or 0).id
            )
        except (IndexError, KeyError, TypeError):
            names = [model.camera(index).name or index for index in range(model.ncam)]
            raise UserError(f"the model has no camera {camera!r}; its cameras are {names}") from None

    def viewer(self, camera: Camera) -> Viewer:
        kind = OpenGlViewer if self.renderer == "opengl" else RaycastViewer
        return kind(self.model, self._camera_id, camera)
