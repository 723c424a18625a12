"""A model with its camera and renderer chosen."""

import mujoco

from cail_jax.envs.opengl import OpenGlRenderer
from cail_jax.envs.renderers import RaycastRenderer, Renderer
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.scene import FREE_CAMERA


class CameraRig:
    """With no `camera` named it takes the model's first, or else MuJoCo's default view."""

    def __init__(
        self, model: mujoco.MjModel, camera: int | str | None, renderer: str, frame_seconds: float
    ) -> None:
        self.model, self.kind, self.frame_seconds = model, renderer, frame_seconds
        try:
            self.camera_id = (
                FREE_CAMERA if camera is None and not model.ncam else model.camera(camera or 0).id
            )
        except (IndexError, KeyError, TypeError):
            names = [model.camera(index).name or index for index in range(model.ncam)]
            raise UserError(f"the model has no camera {camera!r}; its cameras are {names}") from None

    def renderer(self, camera: Camera) -> Renderer:
        renderer = OpenGlRenderer if self.kind == "opengl" else RaycastRenderer
        return renderer(self.model, self.camera_id, camera)
