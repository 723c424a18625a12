"""Another library's environment as an `Environment`."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import mujoco
import numpy as np

from cail_jax.config.presets import GYM
from cail_jax.envs.config import USUAL_CONVENTIONS, USUAL_SENSES, Conventions, Senses
from cail_jax.envs.environment import Environment, States, VectorEnv
from cail_jax.envs.foreign.fed import ForeignEnv
from cail_jax.envs.foreign.instances import Instance
from cail_jax.envs.foreign.likeness import Likeness
from cail_jax.envs.rig import Sensors
from cail_jax.envs.spaces import ActionRange, Parts, as_rgb, choose_camera, is_image
from cail_jax.errors import UserError, one_line
from cail_jax.render.camera import Camera
from cail_jax.render.resize import as_seen
from cail_jax.types import PyTree

_log = logging.getLogger(__name__)


class ForeignEnvironment(Environment):
    """Wraps the instances that `make` returns. The other arguments are those of `open_environment`.

    Without a `camera`, the agent sees the observation's numbers. With one, it sees the observation if that is
    an image, or else the MuJoCo model if our camera shows what `render` does, or else what `render` gives.
    """

    backends, can_end_mid_step = ("own",), True
    action_range: ActionRange

    def __init__(
        self,
        name: str,
        make: Callable[..., Instance],
        camera: Camera | None,
        renderer: str,
        senses: Senses = USUAL_SENSES,
        conventions: Conventions = USUAL_CONVENTIONS,
        *,
        goals: bool = False,
    ) -> None:
        # A diverged environment is counted in the metrics. MuJoCo would also print it and write a log file.
        mujoco.set_mju_user_warning(lambda message: None)
        self.name, self.camera, self._make, self._picture = name, camera, make, conventions.picture
        self._options: dict[str, bool] = {}
        """The options with which instances are made."""
        try:
            probe = self._probe = self._make()
        except UserError:
            if not name.startswith(GYM):
                raise
            self._options = {"is_dry": True}  # It may set OpenGL up as it is made, and never need it.
            probe = self._probe = self._make(**self._options)
        with self.reporting_failures():
            probe.reset(0, 0)
        parts = Parts.of(probe.observation)
        self.action_range = (
            probe.action_range if conventions.shift_actions else probe.action_range.unshifted()
        )
        self.action_dim = len(probe.action_range.middle)
        self.episode_frames, self.frame_seconds = probe.episode_frames, probe.frame_seconds
        self.terminates = probe.terminates
        self.has_goals = goals and (bool(parts.goal_size) or probe.goal is not None)
        self.goal_size = parts.goal_size
        self.state_dim = parts.state.size - (self.goal_size if self.has_goals else 0)
        self._likeness = self._liken(renderer) if probe.physics() and not parts.images else None
        self.rig = self._likeness.rig if self._likeness else None
        self._image, self._recorded_size = next(iter(parts.images), ""), 0
        """The name of the observation's image, and the side at which `own_picture` is recorded, or 0."""
        self._renders = False
        if camera:
            self._mount(camera, senses, parts)
        if self.has_goals:
            self._check_goals(parts)

    def vectorise(self, backend: str, *args: Any, **options: Any) -> VectorEnv:
        return ForeignEnv(self, *args, **options)

    @contextlib.contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Turns an exception from the environment's own code into a `UserError`."""
        try:
            yield
        except (MemoryError, UserError):
            raise
        except Exception as error:
            raise UserError(f"{self.name} fails in its own code ({one_line(error)})") from None

    def prepare_recording(self, image_size: int) -> bool:
        """Where our camera cannot draw what the environment shows, makes instances record their pictures."""
        if not self.draws_itself():
            return True
        self._recorded_size, options = image_size, self._options
        try:
            if not self._image:
                self._use_render()
        except UserError as error:
            _log.warning(f"the demonstrations will have states but no frames: {error}")
            self._recorded_size, self._renders, self._options = 0, False, options
        return True

    def instance(self, number: int = 0) -> Instance:
        """Returns a new copy of the environment. Copies of one `number` are made alike."""
        instance = self._make(number, **self._options)
        if self._likeness:
            instance.aim(self._likeness.rig.lens)
        return instance

    def state(self, instance: Instance) -> np.ndarray:
        """Returns the observation's numbers, (`state_dim`,), without a goal task's desired goal."""
        return Parts.of(instance.observation).state[: self.state_dim]

    def goal(self, instance: Instance) -> np.ndarray:
        """Returns the episode's goal, as an image or as a vector."""
        if self.camera:
            return as_seen([as_rgb(np.asarray(instance.goal))], self.camera)[0]
        return (
            Parts.of(instance.observation).state[-self.goal_size :]
            if self.goal_size
            else np.float32(instance.goal).ravel()
        )

    def distance(self, instance: Instance) -> float:
        """Returns how far the achieved goal of a goal dict is from the desired."""
        return float(np.linalg.norm(self.state(instance)[: self.goal_size] - self.goal(instance)))

    def stored(self, instance: Instance, with_frames: bool = False) -> States:
        """Returns the arrays that demonstrations keep of the instance as it is now."""
        rows = {"state": Parts.of(instance.observation).state}
        if with_frames and self._recorded_size:
            camera = Camera(self._recorded_size, crops=self._picture == "plain")
            rows["frames"] = as_seen([self.own_picture(instance)], camera)[0]
        if self.rig and self._likeness:
            rows |= self._likeness.pose(instance, calls_render=not self._renders)[0]
        return {name: row for name, row in rows.items() if row.size}

    def images(self, instances: Sequence[Instance]) -> PyTree:
        """Returns what the agent sees of each instance, stacked on a leading axis."""
        if not self.camera:
            return np.array([self.state(each) for each in instances])
        if self.sensors:
            return self.sensors.read_all(
                jax.tree.map(lambda *rows: np.array(rows), *map(self._pose, instances))
            )
        return as_seen([self.own_picture(each) for each in instances], self.camera)

    def own_picture(self, instance: Instance) -> np.ndarray:
        """Returns the picture that the environment itself draws, (H, W, 3) uint8."""
        if not self._renders:
            return Parts.of(instance.observation).images[self._image]
        picture = np.asarray(instance.render())
        if not is_image(picture):
            raise UserError(f"{self.name} renders no image")
        return as_rgb(picture)

    def draws_itself(self) -> bool:
        if not self._likeness or self._picture == "render":
            return True
        with self.reporting_failures():
            return self._likeness.has_picture and bool(self._likeness.fault)

    def changes_scene(self) -> bool:
        with self.reporting_failures():
            return bool(self.rig and self._likeness and len(np.unique(self._likeness.scenes, axis=0)) > 1)

    @functools.cached_property
    def blank(self) -> dict[str, Any]:
        """Returns one environment's `image` and `goal`, for their shapes."""
        instance = self.instance() if self._renders else self._probe
        with self.reporting_failures():
            instance.reset(0, 0)
        image = self.sensors.blank(1) if self.sensors else self.images([instance])
        return {"image": image, "goal": self.goal(instance)[None] if self.has_goals else None}

    def _liken(self, renderer: str) -> Likeness:
        """Returns our camera for the model, set up as a Gymnasium environment's `render` would show it."""
        options = {"renders": self._probe.takes_render_mode, "is_dry": True}
        if self._picture == "plain" or not self.name.startswith(GYM):
            return Likeness(self._probe, renderer, is_plain=self._picture == "plain")
        try:
            with self.reporting_failures():
                (probe := self._make(**options)).reset(0, 0)
                probe.step(self.action_range.middle)
                probe.reset(0, 0)
        except UserError:
            return Likeness(self._probe, renderer, fault="cannot run without drawing its own picture")
        with self.reporting_failures():
            likeness = Likeness(probe, renderer)
        self._options = options if likeness.calls_render else self._options
        return likeness

    def _use_render(self) -> None:
        """Makes the agent see what `render` returns, and refuses if that is no image."""
        self._renders, self._options = True, {"renders": self._probe.takes_render_mode or not self._likeness}
        try:
            instance = self.instance()
            with self.reporting_failures():
                instance.reset(0, 0)
            self.own_picture(instance)
        except UserError as error:
            if not self._likeness:
                raise UserError(
                    f"{error}, and it has no MuJoCo model to draw; set --config.observation=state"
                ) from None
            cause = self._likeness.fault or "is asked for its own picture"
            raise UserError(
                f"{self.name} {cause}, so the agent must see what its `render` returns, but {error}. If it "
                "lacks OpenGL, install libosmesa6 and set MUJOCO_GL=osmesa; or set --config.observation=state"
            ) from None

    def _pose(self, instance: Instance) -> dict[str, np.ndarray]:
        assert self._likeness
        pose, fault = self._likeness.pose(instance)
        if fault and self._is_checked:
            raise self._unfollowed(self._likeness, fault)
        return pose

    def _unfollowed(self, likeness: Likeness, fault: str) -> UserError:
        cure = "picture=render, in a new run" if likeness.has_picture else "observation=state"
        return UserError(f"{self.name} {fault}, which no renderer here follows; set --config.{cure}")

    def _mount(self, camera: Camera, senses: Senses, parts: Parts) -> None:
        likeness = self._likeness
        # A camera that the user names is not the environment's view, so only its model must be followed.
        self._is_checked = self._picture == "auto" and not senses.cameras
        if likeness and ((senses.cameras and self._picture != "render") or not self.draws_itself()):
            with self.reporting_failures():
                fault = likeness.model_fault
            if fault:
                raise self._unfollowed(likeness, fault)
            self.sensors = Sensors(likeness.rig, camera, senses)
            self.sensors.first.check(likeness.scenes)
        elif senses.is_dict or (senses.cameras and not parts.images):
            raise UserError(f"{self.name} draws its own one image; leave out cameras and proprioception")
        elif parts.images:
            self._image = choose_camera(list(parts.images), "".join(senses.cameras), "--config.cameras")
        else:
            self._use_render()
            self.rig = None

    def _check_goals(self, parts: Parts) -> None:
        goal = None if self.goal_size else np.asarray(self._probe.goal)
        if bool(self.camera) != (goal is not None and is_image(goal)):
            kind, field = ("vectors", "state") if self.camera else ("images", "pixels")
            raise UserError(f"{self.name} gives its goals as {kind}; set --config.observation={field}")
        if not self.camera and goal is not None and goal.size != self.state_dim:
            raise UserError(f"the goals of {self.name} are not observations, so no step can stand for one")
        with self.reporting_failures():
            self._probe.step(self.action_range.middle)
        if self._probe.success is None:
            raise UserError(f"{self.name} has neither 'success' nor 'is_success' in a step's info; add one")
