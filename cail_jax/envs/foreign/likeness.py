"""Sets our camera up to draw a foreign environment's own picture, and finds out whether it does."""

import copy
import functools
from collections.abc import Iterator

import mujoco
import numpy as np

from cail_jax.envs.foreign.instances import Instance
from cail_jax.envs.foreign.shots import GROUPED, Shot
from cail_jax.envs.renderers import scene_options
from cail_jax.envs.rig import CameraRig
from cail_jax.errors import UserError
from cail_jax.render.lens import as_mjv_camera

_EPISODES, _FRAMES = 4, 8
"""So many starts are tried, each with so many frames of random play."""

_HIDDEN_GROUP = 5
_LOOKS = {
    "camera": ("cam_pos", "cam_quat", "cam_fovy", "cam_intrinsic"),
    "light": ("light_dir", "light_active", "light_ambient", "light_diffuse", "light_specular"),
    "group": ("geom_group", "site_group", "tendon_group"),
    "material": ("geom_matid", "site_matid", "mat_texid", "mat_emission", "tendon_rgba"),
    "shape": ("geom_type", "geom_dataid", "site_type", "tendon_width"),
}
"""The fields of a model that change a picture, and that no scene holds."""
_ASSETS = {"height field": ("hfield_data",), "texture": ("tex_data",), "mesh": ("mesh_vert",)}
"""These are too large to compare at every step."""


class Likeness:
    """Our `rig` for the model of `probe`, an instance that has been reset, as its `render` would show it.

    Args:
        probe: It is played to compare the two pictures.
        renderer: `raycast` or `opengl`.
        is_plain: Whether to draw the model from `probe.lens()`, and never call `render`.
        fault: A `fault` that is already known, for which `render` is not called either.
    """

    def __init__(self, probe: Instance, renderer: str, *, is_plain: bool = False, fault: str = "") -> None:
        self._probe, self._render_fault = probe, fault
        self._shot: Shot | None = None
        self._watched = {} if is_plain else _LOOKS
        if not (is_plain or fault):
            self._try_render()
        shot = self._shot
        with probe.shown(Shot() if shot else None) as (model, data):
            self._original, drawn = copy.copy(model), copy.copy(model)
            # Demonstrations without a scene then show mocap bodies where an episode has them.
            bodies = np.flatnonzero(model.body_mocapid >= 0)
            drawn.body_pos[bodies], drawn.body_quat[bodies] = data.mocap_pos, data.mocap_quat
        if shot:
            drawn.vis.global_.offwidth, drawn.vis.global_.offheight = shot.width, shot.height
            for kind, shown in zip(GROUPED, shot.groups, strict=True):
                groups = getattr(drawn, f"{kind}_group")
                groups[:] = np.where(np.frombuffer(shown, np.uint8)[groups.clip(0, 5)], 0, _HIDDEN_GROUP)
        lens, aspect = (shot.lens, shot.width / shot.height) if shot else (probe.lens(), 1)
        seconds = probe.frame_seconds or drawn.opt.timestep
        self.rig = CameraRig(drawn, lens, renderer, seconds, edited=True, aspect=aspect)
        self.calls_render = shot is not None
        """Whether each pose is read inside a call of `render`, which may move markers."""
        self._looks = _contents(self._original)

    @property
    def has_picture(self) -> bool:
        """Whether the environment has a picture of its own, which the agent could see in place of ours."""
        return self.calls_render or bool(self._render_fault)

    @property
    def fault(self) -> str:
        """What the environment does that our camera cannot follow, as a clause. It is empty if nothing."""
        return self._render_fault or self.model_fault or self._survey[2]

    @property
    def model_fault(self) -> str:
        """A `fault` that lies in the model, and so shows through any camera."""
        return self._survey[1]

    @property
    def scenes(self) -> np.ndarray:
        """The scenes of a few short episodes, (N, width)."""
        return self._survey[0]

    def pose(self, instance: Instance, *, calls_render: bool = True) -> tuple[dict[str, np.ndarray], str]:
        """Returns an instance's `qpos`, `qvel`, `act` and `scene`, and any `fault` that is quick to see."""
        shot = Shot() if calls_render and self.calls_render else None
        with instance.shown(shot) as (model, data):
            state = {name: getattr(data, name).astype(np.float32) for name in ("qpos", "qvel", "act")}
            state["scene"] = self.rig.stage.scene_of(model, data)
            if _contents(model) != self._looks:
                return state, self._changed(model)
        return state, self._reframed(shot) if shot else ""

    def _try_render(self) -> None:
        shot = Shot(fills=True)
        try:
            with self._probe.shown(shot) as (model, _):
                if shot.drawings and shot.model is model:
                    self._shot = shot
                elif shot.picture is not None:
                    self._render_fault = "draws its picture in a way of its own"
        except UserError:
            self._render_fault = "draws its picture in a way of its own"

    @functools.cached_property
    def _survey(self) -> tuple[np.ndarray, str, str]:
        """Returns the scenes of a few episodes, the first fault of their model, and that of their picture."""
        scenes, fault = [], ""
        for is_start in self._moments():
            shot = Shot(fills=True) if self.calls_render else None
            if shot:
                self.pose(self._probe)  # What `render` moves may show only in its next picture.
            with self._probe.shown(shot) as (model, data):
                if changed := self._changed(model, with_assets=is_start):
                    return np.zeros((0, self.rig.stage.width)), changed, fault
                scenes.append(self.rig.stage.scene_of(model, data))
                if shot and not fault:
                    fault = self._reframed(shot) or self._differs(shot, data.qpos, scenes[-1])
        return np.array(scenes), "", fault

    def _moments(self) -> Iterator[bool]:
        """Plays the probe, and yields after each reset and each frame whether it was a reset."""
        probe, rng = self._probe, np.random.default_rng(0)
        for seed in range(_EPISODES):
            probe.reset(seed, seed)
            yield True
            for action in rng.uniform(-1, 1, (_FRAMES, len(probe.action_range.middle))):
                if any(probe.step(probe.action_range.controls(action))[1:]):
                    break
                yield False

    def _changed(self, model: mujoco.MjModel, *, with_assets: bool = False) -> str:
        if any(getattr(model, size) != getattr(self._original, size) for size in ("nq", "nbody", "nmocap")):
            return "makes a new model as it runs"
        for part, names in (self._watched | (_ASSETS if with_assets else {})).items():
            if not all(np.array_equal(getattr(model, x), getattr(self._original, x)) for x in names):
                return f"makes a new {part} as it runs"
        return ""

    def _reframed(self, shot: Shot) -> str:
        assert self._shot
        if shot.drawings != 1:
            return "draws markers, text or further views into its picture"
        return "" if shot.framing() == self._shot.framing() else "changes its view as it runs"

    def _differs(self, shot: Shot, qpos: np.ndarray, scene: np.ndarray) -> str:
        """Compares what the environment has sent to OpenGL with what our renderers would draw."""
        if not np.array_equal(shot.picture, shot.noise()[::-1]):
            return "changes the picture that MuJoCo has drawn"
        stage, ours = self.rig.stage, mujoco.MjvScene(self.rig.model, shot.scene.maxgeom)
        stage.set(qpos, scene)
        eye, everything = as_mjv_camera(stage.model, self.rig.lens), mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(stage.model, stage.data, scene_options(), None, eye, everything, ours)
        mine, theirs = _numbers(ours), _numbers(shot.scene)
        is_same = mine.shape == theirs.shape and np.allclose(mine, theirs, atol=1e-4, rtol=1e-4)
        return "" if is_same else "shows other things than its model and its state hold"


def _contents(model: mujoco.MjModel) -> list[bytes]:
    return [getattr(model, name).tobytes() for names in _LOOKS.values() for name in names]


def _numbers(scene: mujoco.MjvScene) -> np.ndarray:
    """Returns the places and the looks of a scene's camera and solids, as one vector."""
    eye, flags = scene.camera[0], mujoco.mjtRndFlag
    styles = [scene.flags[flag] for flag in (flags.mjRND_WIREFRAME, flags.mjRND_SEGMENT, flags.mjRND_FOG)]
    solids = ((x.type, x.size, x.pos, x.mat.ravel(), x.rgba) for x in scene.geoms[: scene.ngeom])
    return np.hstack([styles, eye.pos, eye.forward, eye.frustum_top, *(x for each in solids for x in each)])
