"""Makes renderers for a model's cameras."""

import mujoco

from cail_jax.envs.opengl import OpenGlRenderer
from cail_jax.envs.renderers import RaycastRenderer, Renderer
from cail_jax.envs.stage import Stage
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.lens import FreeView, Lens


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
