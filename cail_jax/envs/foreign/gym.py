"""Any environment of `gymnasium.make`, with the goals of Gymnasium-Robotics and of OGBench."""

import contextlib
import copy
import inspect
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from cail_jax.envs.foreign.instance import USUAL_EPISODE_FRAMES, Instance, Result
from cail_jax.envs.foreign.shots import Shot, with_opengl, without_opengl
from cail_jax.envs.generators import Generators
from cail_jax.envs.opengl import free_context
from cail_jax.envs.snapshot import UNSTABLE
from cail_jax.envs.spaces import ActionRange
from cail_jax.envs.stage import place
from cail_jax.errors import UserError, from_extra, one_line
from cail_jax.render.lens import FreeView, Lens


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
