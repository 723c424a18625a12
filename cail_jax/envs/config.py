"""The fields that choose the physics and what the agent sees of it."""

import dataclasses
from typing import NamedTuple

from cail_jax.config.fields import choice, only, positive
from cail_jax.config.presets import DMC, GYM
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera


class Senses(NamedTuple):
    """The cameras that an agent sees through, if not the task's one, and whether it feels its joints."""

    cameras: tuple[str, ...] = ()
    proprioception: bool = False

    @property
    def is_dict(self) -> bool:
        """Whether an observation is a dict, with an entry for each sense."""
        return len(self.cameras) > 1 or self.proprioception


class Conventions(NamedTuple):
    """The fields of `EnvConfig` that say how a task's picture, start and action space are taken."""

    picture: str = "auto"
    keyframe: str = "auto"
    shift_actions: bool = True


USUAL_SENSES, USUAL_CONVENTIONS = Senses(), Conventions()
_MUJOCO_BACKENDS = "dm_control", "mjx"


def backends_for(task: str) -> tuple[str, ...]:
    """Returns the backends that can step a task, by its name alone. A file counts as a MuJoCo task."""
    if task.startswith("brax:"):
        return ("brax",)
    return ("own",) if not task or task.startswith((DMC, GYM)) else _MUJOCO_BACKENDS


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """The fields of the environment and its camera."""

    num_envs: int = positive(16)
    """The number of environments, which the devices must divide."""
    backend: str = choice("auto", "mjx", "dm_control", "brax", "own")
    """The physics: `dm_control`, `mjx`, `brax` or `own`. A run prints and stores what `auto` chose."""
    renderer: str = choice("raycast", "opengl")
    """What draws the images: `raycast` or `opengl`."""
    observation: str = choice("pixels", "state")
    """What the agent sees: `pixels`, or the task's `state`."""
    action_repeat: int = positive(2)
    """The frames of an agent step. It must divide a MuJoCo task's episode, and be a multiple of the
    demonstrations'.
    """
    frame_stack: int = positive(3)
    """The number of images in an observation."""
    image_size: int = positive(84, most=1024)
    """The side of an image in pixels, at most 1,024."""
    supersample: int = positive(Camera(0).supersample, most=8)
    """The rays along each side of a pixel, at most 8. `opengl` follows the model instead."""
    shadows: bool = Camera(0).shadows
    """Whether shadows are drawn."""
    reflections: bool = Camera(0).reflections
    """Whether reflections in the floor are drawn."""
    grey: bool = Camera(0).grey
    """Whether images have one channel of luma in place of RGB."""
    cameras: str = ""
    """The cameras' names or numbers, with commas; by default the task's one."""
    proprioception: bool = False
    """Whether observations also have the driven joints' positions and speeds."""
    visible_state: bool = only(True, needs="has_critics", backends=_MUJOCO_BACKENDS)
    """With `critic_input=state`, whether critics read the task's `visible_state` or its full `state`."""
    random_looks: bool = only(False, needs="any_look", backends=_MUJOCO_BACKENDS)
    """Whether the method learns to see through random colours, lights, textures and camera poses. A run turns
    it on for frames of unknown origin.
    """
    picture: str = choice(USUAL_CONVENTIONS.picture, "render", "plain")
    """What the agent sees of a task: with `auto`, all that it shows; with `render`, a `gym:` task's own
    pixels; with `plain`, its model without what its code draws, or else the centre of its picture.
    """
    keyframe: str = only(USUAL_CONVENTIONS.keyframe, backends=_MUJOCO_BACKENDS)
    """The model's keyframe that episodes start from, or `none`. `auto` takes `home` or the only one, unless
    the task has a `reset`.
    """
    shift_actions: bool = USUAL_CONVENTIONS.shift_actions
    """Whether [-1, 1] is shifted into the range of a control that has one limit, or only clipped to it."""

    def __post_init__(self) -> None:
        if self.observation == "state" and self.senses != USUAL_SENSES:
            raise UserError("a run from states takes neither cameras nor proprioception; leave them out")

    @property
    def senses(self) -> Senses:
        """The fields `cameras` and `proprioception`, parsed."""
        return Senses(
            tuple(name.strip() for name in self.cameras.split(",") if name.strip()), self.proprioception
        )

    @property
    def conventions(self) -> Conventions:
        """The fields `picture`, `keyframe` and `shift_actions`."""
        return Conventions(self.picture, self.keyframe, self.shift_actions)

    @property
    def camera(self) -> Camera | None:
        """The camera's size and options, or None in a run from states."""
        camera = Camera(self.image_size, self.supersample, self.shadows, self.reflections, self.grey)
        return camera._replace(crops=self.picture == "plain") if self.observation == "pixels" else None
