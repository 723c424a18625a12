"""One copy of another library's environment, behind one interface.

`SuiteInstance` is any task of `dm_control.suite`. `GymInstance` is any environment of `gymnasium.make`, with
the goals of Gymnasium-Robotics and of OGBench.
"""

import abc
import contextlib
import copy
import importlib
import inspect
import os
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import mujoco
import numpy as np

from cail_jax.envs.foreign.shots import Shot, with_opengl, without_opengl
from cail_jax.envs.generators import Generators
from cail_jax.envs.renderers import free_context, usable_platform
from cail_jax.envs.snapshot import UNSTABLE, place
from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError, from_extra, lookup, one_line
from cail_jax.render.lens import FreeView, Lens

USUAL_EPISODE_FRAMES = 1000
"""The time limit of an environment that has none."""


class Result(NamedTuple):
    """The reward of a frame or of an agent step, and whether it ended the episode."""

    reward: float
    terminated: bool = False
    truncated: bool = False
    diverged: bool = False


class Instance(abc.ABC):
    """One copy of an environment. `observation`, `goal` and `success` follow its latest reset or step."""

    action_range: ActionRange
    episode_frames: int
    frame_seconds: float
    """It is 0 where the environment does not say."""
    terminates: bool
    observation: Any
    goal: Any = None
    """A goal that comes apart from the observation."""
    success: bool | None = None
    takes_render_mode: bool = False
    """Whether the environment can be made in the mode in which `render` returns RGB images."""

    @abc.abstractmethod
    def reset(self, seed: int, episode: int) -> None:
        """Starts an episode from `seed`. In an environment with a list of tasks, `episode` picks one."""

    @abc.abstractmethod
    def step(self, controls: np.ndarray) -> Result:
        """Applies (A,) controls, in the environment's own units, for one frame."""

    @abc.abstractmethod
    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        """Returns the MuJoCo simulation inside, if there is one."""

    def lens(self) -> Lens | None:
        """Returns the view that the environment itself would draw, if it is not the model's first camera."""
        return None

    def aim(self, lens: Lens) -> None:
        """Points `render` where `lens` looks, if each copy would otherwise choose by its first state."""
        return

    @contextlib.contextmanager
    def shown(self, shot: Shot | None) -> Iterator[tuple[mujoco.MjModel, mujoco.MjData]]:
        """Gives `physics()`. With a `shot` to fill in, it is as `render` has set it up for a picture."""
        physics = self.physics()
        assert physics
        yield physics

    def render(self) -> np.ndarray | None:
        """Returns the environment's own picture, or None if it draws none."""
        return None


def _suite() -> Any:
    """Imports the suite with `MUJOCO_GL` set, or dm_control would try each OpenGL and spoil ours."""
    with mock.patch.dict(os.environ, MUJOCO_GL=os.environ.get("MUJOCO_GL") or usable_platform()):
        return importlib.import_module("dm_control.suite")


def suite_tasks() -> dict[str, tuple[str, str]]:
    """Returns the suite's (domain, task) pairs by their `DOMAIN_TASK` names."""
    return {f"{domain}_{task}": (domain, task) for domain, task in _suite().ALL_TASKS}


class SuiteInstance(Instance):
    """One copy of the suite's task of that `DOMAIN_TASK` name. Copies differ only by their resets."""

    def __init__(self, name: str, number: int = 0) -> None:
        self._domain, task = lookup("task of dm_control.suite", name, suite_tasks())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*settotalmass")  # The suite's cheetah uses it.
            self._env = env = _suite().load(self._domain, task, {"random": 0})
        self.action_range, self.frame_seconds = ActionRange.of(env.action_spec()), env.control_timestep()
        self.episode_frames = round(env._step_limit) if np.isfinite(env._step_limit) else USUAL_EPISODE_FRAMES
        self._control = importlib.import_module("dm_control.rl.control")
        self.terminates = type(env.task).get_termination is not self._control.Task.get_termination

    def reset(self, seed: int, episode: int) -> None:
        self._env.task.random.seed(seed)
        self.observation = self._env.reset().observation

    def step(self, controls: np.ndarray) -> Result:
        try:
            step = self._env.step(controls)
        except self._control.PhysicsError:
            return Result(0, diverged=True)
        self.observation = step.observation
        return Result(step.reward, step.discount == 0, step.last())

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        return self._env.physics.model.ptr, self._env.physics.data.ptr

    def lens(self) -> Lens | None:
        """Returns camera 2 for the quadruped, as is usual, since its first shows the whole arena."""
        return 2 if self._domain == "quadruped" else None


class GymInstance(Instance):
    """One copy of the environment with that id. Its code has global generators of its own.

    Args:
        name: The id.
        number: It seeds what the copy draws as it is made.
        renders: Whether to ask for the `render_mode` in which `render` returns RGB images.
        is_dry: Whether MuJoCo draws nothing for it, so that it needs no OpenGL.
    """

    terminates = True

    def __init__(self, name: str, number: int = 0, *, renders: bool = False, is_dry: bool = False) -> None:
        gymnasium = from_extra("gymnasium", "gym", "a gym: task")
        self._name, self._is_dry, self._renders = name, is_dry, renders
        self._generators, self._seed, self._frames = Generators(number), number, 0
        self._has_rendered = False
        self._spare: tuple[mujoco.MjModel, mujoco.MjData] | None = None
        # Gymnasium-Robotics compares these with NumPy's integers, which MuJoCo 4 holds to be unequal to them.
        mujoco.mjtJoint.__eq__ = lambda kind, other: bool(other == int(kind))
        try:
            with warnings.catch_warnings(), self._opengl(), self._generators:
                warnings.simplefilter("ignore", UserWarning)
                more = {"render_mode": "rgb_array"} if renders else {}
                self._env = env = gymnasium.make(name, disable_env_checker=True, **more)
        except Exception as error:
            hint = "" if ":" in name else "; name a package that registers it as in gym:PACKAGE:ID"
            cure = hint if isinstance(error, gymnasium.error.UnregisteredEnv) else ""
            raise UserError(f"Gymnasium cannot make {name} ({one_line(error)}){cure}") from None
        self._inner, self.action_range = env.unwrapped, ActionRange.of(env.action_space)
        for name in ("action_space", "observation_space"):
            # A space has a generator, which copies would share if the space is their class's.
            if isinstance(space := getattr(type(self._inner), name, None), gymnasium.Space):
                vars(self._inner).setdefault(name, copy.deepcopy(space))
        self._body = getattr(self._inner, "point_env", None) or getattr(self._inner, "ant_env", self._inner)
        takes = inspect.signature(type(self._inner).__init__).parameters.values()
        self.takes_render_mode = "rgb_array" in env.metadata.get("render_modes", ()) and any(
            each.name == "render_mode" or each.kind == each.VAR_KEYWORD for each in takes
        )
        self.episode_frames = env.spec.max_episode_steps or USUAL_EPISODE_FRAMES
        fps, dt = env.metadata.get("render_fps"), getattr(self._body, "dt", None)
        self.frame_seconds = float(dt or (1 / fps if fps else 0))

    def reset(self, seed: int, episode: int) -> None:
        tasks = getattr(self._inner, "task_infos", None)
        self._generators, self._seed, self._frames = Generators(seed), seed, 0
        # An environment may sample its spaces, or use `np_random` without handing `seed` on to it.
        self._inner.np_random = np.random.default_rng(seed)
        observations = getattr(self._inner, "observation_space", self._env.action_space)
        for space in (self._inner.action_space, self._env.action_space, observations):
            space.seed(seed)
        with self._playing():
            options = {"task_id": episode % len(tasks) + 1} if tasks else None
            self.observation, info = self._env.reset(seed=seed, options=options)
        self.goal, self.success = info.get("goal"), None

    def step(self, controls: np.ndarray) -> Result:
        space = self._env.action_space
        action, self._frames = controls.astype(space.dtype).reshape(space.shape), self._frames + 1
        with self._playing():
            self.observation, reward, *ending, info = self._env.step(action)
        success = info.get("success", info.get("is_success"))
        self.success = None if success is None else bool(success)
        # MuJoCo resets an unstable simulation by itself, and leaves a warning.
        diverged = bool((physics := self.physics()) and physics[1].warning.number[UNSTABLE].any())
        return Result(float(reward), bool(ending[0]), bool(ending[1]), diverged)

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        model, data = getattr(self._body, "model", None), getattr(self._body, "data", None)
        return (
            (model, data) if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData) else None
        )

    def lens(self) -> Lens | None:
        physics, own = self.physics(), getattr(self._body, "mujoco_renderer", None)
        if isinstance(view := getattr(self._body, "custom_camera", None), mujoco.MjvCamera):
            return FreeView.of(view)
        if not (physics and own):
            return None
        if own.camera_id is not None and own.camera_id >= 0:
            return own.camera_id
        # Gymnasium's free camera stands nearer than MuJoCo's, and looks at the middle of the geoms.
        model, data = physics[0], mujoco.MjData(physics[0])
        mujoco.mj_kinematics(model, data)
        view = mujoco.MjvCamera()
        view.lookat, view.distance = np.median(data.geom_xpos, axis=0), model.stat.extent
        for name in {"lookat", "distance", "azimuth", "elevation"} & (own.default_cam_config or {}).keys():
            setattr(view, name, own.default_cam_config[name])
        return FreeView.of(view)

    def aim(self, lens: Lens) -> None:
        if (own := getattr(self._body, "mujoco_renderer", None)) and isinstance(lens, FreeView):
            own.default_cam_config = {"lookat": np.array(lens.lookat)} | (own.default_cam_config or {})

    @contextlib.contextmanager
    def shown(self, shot: Shot | None) -> Iterator[tuple[mujoco.MjModel, mujoco.MjData]]:
        """Afterwards the simulation is put back, so that being watched does not change an episode."""
        physics = self.physics()
        assert physics
        if shot is None:
            yield physics
            return
        model, data = physics
        if not self._spare or self._spare[0] is not model:
            self._spare = model, copy.copy(data)
            with self.shown(Shot()):
                pass  # A copy's first `render` may draw twice, as it sets up.
        before = self._spare[1]
        mujoco.mj_copyData(before, model, data)
        try:
            place(model, data)
            shot.picture = self._render(without_opengl(shot))
            yield physics
        finally:
            before.mocap_pos, before.mocap_quat = data.mocap_pos, data.mocap_quat  # Markers stay where put.
            mujoco.mj_copyData(data, model, before)

    def render(self) -> Any:
        own = getattr(self._body, "mujoco_renderer", None)
        if viewer := getattr(own, "viewer", None):
            viewer.make_context_current()  # Gymnasium assumes that it is, which holds only for a single copy.
        picture = self._render(self._opengl())
        if not self._has_rendered:
            self._has_rendered = True
            self._free_in_time(getattr(own, "viewer", None))
        return picture

    def _free_in_time(self, viewer: Any) -> None:
        """Python would free a renderer in another copy's context, or after OpenGL as it exits."""
        if viewer:
            weakref.finalize(self, free_context, viewer.opengl_context, viewer.con)
        for each in vars(self._body).values():
            if hasattr(mujoco, "Renderer") and isinstance(each, mujoco.Renderer):
                weakref.finalize(self, each.close)

    def _render(self, opengl: contextlib.AbstractContextManager[None]) -> Any:
        """Calls `render`, with generators that leave those of the steps alone."""
        try:
            with opengl, Generators(hash((self._seed, self._frames)) % 2**32):
                return self._env.render()
        except Exception as error:
            if isinstance(error, NotImplementedError) or not self._renders:
                return None
            raise UserError(f"gym:{self._name} fails to render ({one_line(error)})") from None

    def _opengl(self) -> contextlib.AbstractContextManager[None]:
        return without_opengl(Shot()) if self._is_dry else with_opengl()

    @contextlib.contextmanager
    def _playing(self) -> Iterator[None]:
        """Surrounds a reset or a step. A dry copy may not draw in one, since it would observe no pixels."""
        shot = Shot()
        with without_opengl(shot) if self._is_dry else with_opengl(), self._generators:
            yield
        if shot.drawings:
            raise UserError(
                f"gym:{self._name} draws as it steps, which needs OpenGL; install libosmesa6, and set "
                "MUJOCO_GL=osmesa and --config.picture=render"
            )
