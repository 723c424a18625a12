"""The fields that choose the physics and what the agent sees of it."""

import dataclasses

from cail_jax.config.fields import choice, positive
from cail_jax.render.camera import Camera


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig:
    num_envs: int = positive(16)
    backend: str = choice("auto", "mjx", "dm_control", "brax")
    renderer: str = choice("raycast", "opengl")
    observation: str = choice("pixels", "state")
    action_repeat: int = positive(2)
    frame_stack: int = positive(3)
    image_size: int = positive(84, most=1024)
    supersample: int = positive(Camera(0).supersample, most=8)
    shadows: bool = Camera(0).shadows
    reflections: bool = Camera(0).reflections
    grey: bool = Camera(0).grey

    @property
    def camera(self) -> Camera | None:
        """A run from states has none."""
        camera = Camera(self.image_size, self.supersample, self.shadows, self.reflections, self.grey)
        return camera if self.observation == "pixels" else None
