"""The backend `brax`: any Brax environment as a `Simulator`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.flatten_util import ravel_pytree

from cail_jax.envs.config import USUAL_CONVENTIONS, USUAL_SENSES, Conventions, Senses
from cail_jax.envs.device import Ending, Simulator
from cail_jax.envs.generators import without_draws
from cail_jax.envs.rig import CameraRig, Sensors
from cail_jax.envs.snapshot import is_unstable, mocap_scene
from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError, one_line
from cail_jax.render.camera import Camera
from cail_jax.types import Array


class BraxPhysics(NamedTuple):
    """Brax's own state, with the positions and velocities that drawing and demonstrations read."""

    state: Any
    qpos: Array
    qvel: Array
    scene: Any = None
    """The poses of any mocap bodies, which only Brax's `mjx` pipeline moves."""


def _precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jits `function` at full float32 precision. An accelerator's default would change the physics."""

    def call(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args)

    return jax.jit(call)


class BraxSimulator(Simulator):
    """Steps one Brax environment, which must not have Brax's training wrappers.

    The agent sees its MuJoCo model through `camera`, or without a camera its `obs`.
    """

    backends, episode_frames, terminates, can_imitate_states = ("brax",), 1000, True, False

    def __init__(
        self,
        env: Any,
        camera: Camera | None,
        renderer: str,
        senses: Senses = USUAL_SENSES,
        conventions: Conventions = USUAL_CONVENTIONS,
    ) -> None:
        from cail_jax.envs import mjx  # Slow to load, and every run loads this file.

        if senses.is_dict:
            raise UserError(
                "a Brax environment shows one camera alone; leave out the others and proprioception"
            )
        if jax.process_count() > 1:
            raise UserError("Brax puts its model on one host's device; train this task on one host")
        # Brax's pipelines check that this field is uniform. MuJoCo 4 has dropped it, so it always is.
        mujoco.MjModel.geom_solmix = property(lambda model: np.ones(model.ngeom))
        self.action_dim, self._reset, self._step = env.action_size, _precise(env.reset), _precise(env.step)
        self.state_dim = self._traced_state_dim()
        model: mujoco.MjModel | None = getattr(getattr(env, "sys", None), "mj_model", None)
        self.rig = CameraRig(model, None, renderer, float(env.dt)) if model else None
        if camera and not self.rig:
            raise UserError(
                "this Brax environment has no MuJoCo model to draw; learn from its reward, with "
                "--config.observation=state"
            )
        self.camera, self.sensors = camera, Sensors(self.rig, camera, senses) if self.rig and camera else None
        self.frame_seconds = self.rig.frame_seconds if self.rig else 0
        self.action_range = ActionRange.between(-np.ones(self.action_dim), np.ones(self.action_dim))
        self._shows_mocap = bool(model and model.nmocap) and conventions.picture != "plain"
        self._kinematics = mjx.Kinematics(model) if model and camera else None

    def reset(self, key: Array) -> BraxPhysics:
        return self._physics(self._reset(key))

    def step(self, physics: BraxPhysics, action: Array) -> tuple[BraxPhysics, Array]:
        """Takes one frame. An episode that is done stands still and earns nothing."""
        before, is_done = physics.state, physics.state.done > 0
        after = self._step(before, action)
        state = jax.tree.map(lambda old, new: jnp.where(is_done, old, new).astype(old.dtype), before, after)
        return self._physics(state), jnp.float32(jnp.where(is_done, 0, after.reward))

    def observe(self, physics: BraxPhysics) -> Array:
        if self.renderer and self._kinematics:
            return self.renderer.draw(self._kinematics.at(physics.qpos, physics.scene))
        return self.state(physics)

    def state(self, physics: BraxPhysics) -> Array:
        return jnp.float32(ravel_pytree(physics.state.obs)[0])

    def success(self, physics: BraxPhysics) -> Array | None:
        said = physics.state.metrics | physics.state.info
        return next((said[name] != 0 for name in ("success", "is_success") if name in said), None)

    def ending(self, physics: BraxPhysics) -> Ending:
        return Ending(physics.state.done > 0, is_unstable(physics.qpos, physics.qvel, physics.state.obs))

    def _traced_state_dim(self) -> int:
        """Returns the size of `obs`, and refuses an environment that JAX cannot trace."""
        try:
            with without_draws():
                state = jax.eval_shape(self._reset, jax.random.PRNGKey(0))
                jax.eval_shape(self._step, state, jnp.zeros(self.action_dim))
            return sum(part.size for part in jax.tree.leaves(state.obs))
        except Exception as error:
            raise UserError(
                f"this Brax environment fails under JAX {jax.__version__} ({one_line(error)}); "
                "choose another, or another of its backends"
            ) from None

    def _physics(self, state: Any) -> BraxPhysics:
        if not self.rig:
            return BraxPhysics(state, jnp.zeros(0), jnp.zeros(0))
        data = state.pipeline_state
        scene = mocap_scene(data) if self._shows_mocap and hasattr(data, "mocap_pos") else None
        return BraxPhysics(state, data.q, data.qd, scene)
