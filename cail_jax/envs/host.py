"""Physics by C MuJoCo on the host, stepped exactly as dm_control steps it.

`HostPhysics` runs on threads and hands out a `Feed`. `HostEnv` is the device's side.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from cail_jax.envs.environment import Environment
from cail_jax.envs.episodes import EnvState, Stacker, newest_image
from cail_jax.envs.snapshot import Packer
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.machine import host_memory_bytes, usable_cores
from cail_jax.types import Array, Transition

_UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]
_DATA_BYTES = 160_000
"""What an `MjData` takes beside its buffer, before its arena is touched."""
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


def _threads() -> int:
    """A learner on the CPU needs a core for itself."""
    return max(1, usable_cores() - 1) if jax.default_backend() == "cpu" else usable_cores()


class Moment(NamedTuple):
    """E environments at one time."""

    rows: np.ndarray
    """Packed snapshots."""
    images: np.ndarray | None
    """Only a renderer that runs on the host gives these."""


class Feed(NamedTuple):
    """One agent step of E environments."""

    action: np.ndarray
    frames: np.ndarray
    """A packed snapshot after each frame, (E, action_repeat, row)."""
    images: np.ndarray | None
    ended: np.ndarray
    diverged: np.ndarray
    start: Moment
    """The start of the next episode, which means something only where `ended`."""


class HostPhysics:
    """An environment for each entry of `elapsed`, the agent steps already counted toward its time limit."""

    def __init__(
        self, environment: Environment, action_repeat: int, key: Array, elapsed: Sequence[int] | np.ndarray
    ) -> None:
        # A diverged environment is counted in the metrics. MuJoCo would also print it and write a log file.
        mujoco.set_mju_user_warning(lambda message: None)
        self._environment, self._repeat, self._starts = environment, action_repeat, environment.starts(key)
        self.datas = [mujoco.MjData(environment.model) for _ in elapsed]
        self._views = [Packer.views(data) for data in self.datas]
        self._warnings = [data.warning.number for data in self.datas]
        self._shares = np.array_split(np.arange(len(elapsed)), min(_threads(), len(elapsed)))
        self._pool = ThreadPoolExecutor(len(self._shares))
        self._size, self._elapsed = Packer(environment.model).size, np.zeros(len(elapsed), int)
        self._key, self._episodes = key, 0
        self.first = self._restart(np.ones(len(elapsed), bool))
        self._elapsed += elapsed

    def step(self, action: np.ndarray) -> Feed:
        ctrl = self._environment.controls(action.astype(float))
        frames = np.empty((len(action), self._repeat, self._size), np.float32)
        run = self._pool.map if len(self._shares) > 1 else map
        list(run(lambda share: self._advance(share, ctrl, frames), self._shares))
        # MuJoCo resets an unstable simulation by itself, and leaves a warning.
        diverged = np.array(self._warnings)[:, _UNSTABLE].any(axis=1)
        diverged |= ~(np.abs(frames) < mujoco.mjMAXVAL).all(axis=(1, 2))
        self._elapsed += 1
        ended = diverged | (self._elapsed * self._repeat >= self._environment.episode_frames)
        images = self._images(~diverged)
        return Feed(action, frames, images, ended, diverged, self._restart(ended))

    def snapshot(self) -> dict[str, np.ndarray]:
        """Each array has a row for each environment."""
        model = self._environment.model
        states = np.empty((len(self.datas), mujoco.mj_stateSize(model, _STATE)))
        for data, state in zip(self.datas, states, strict=True):
            mujoco.mj_getState(model, data, state, _STATE)
        episodes = np.full(len(states), self._episodes)
        return {"states": states, "elapsed": self._elapsed.copy(), "episodes": episodes}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Moves to any moment of environments that were made with the same key."""
        for data, state in zip(self.datas, snapshot["states"], strict=True):
            mujoco.mj_setState(self._environment.model, data, state, _STATE)
            mujoco.mj_step1(self._environment.model, data)
        episodes = max(len(self.datas), int(snapshot["episodes"].max()))
        self._starts = itertools.islice(self._environment.starts(self._key), episodes, None)
        self._elapsed, self._episodes = snapshot["elapsed"].copy(), episodes

    def _advance(self, envs: np.ndarray, ctrl: np.ndarray, frames: np.ndarray) -> None:
        model, substeps = self._environment.model, self._environment.task.substeps
        # The first half of a step is already done, except for Runge-Kutta, which cannot be split.
        halved = model.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4
        for env in envs:
            data = self.datas[env]
            data.ctrl = ctrl[env]
            for row in frames[env]:
                if halved:
                    mujoco.mj_step2(model, data)
                mujoco.mj_step(model, data, substeps - halved)
                mujoco.mj_step1(model, data)
                np.concatenate(self._views[env], out=row)

    def _restart(self, ended: np.ndarray) -> Moment:
        rows = np.zeros((len(ended), self._size), np.float32)
        for env in np.flatnonzero(ended):
            mujoco.mj_copyData(self.datas[env], self._environment.model, next(self._starts))
            mujoco.mj_forward(self._environment.model, self.datas[env])
            np.concatenate(self._views[env], out=rows[env])
        self._elapsed[ended] = 0
        self._episodes += int(ended.sum())
        return Moment(rows, self._images(ended))

    def _images(self, wanted: np.ndarray) -> np.ndarray | None:
        renderer = self._environment.renderer
        if not (renderer and renderer.on_host):
            return None
        images = np.zeros((len(wanted), *renderer.camera.shape), np.uint8)
        images[wanted] = renderer.draw_all(np.array([data.qpos for data in self.datas])[wanted])
        return images


class HostEnv:
    """Scores, draws and stacks on the device what its `physics` feeds it from the host."""

    def __init__(
        self,
        environment: Environment,
        action_repeat: int,
        frame_stack: int,
        any_of: Callable[[Array], Array] = jnp.any,
        *,
        with_states: bool = False,
    ) -> None:
        self.environment, self.action_repeat, self.packer = (
            environment,
            action_repeat,
            Packer(environment.model),
        )
        self.episode_steps = environment.episode_frames // action_repeat
        self._stacker = Stacker(self._observe, frame_stack, any_of, self._state if with_states else None)
        self.begin, self._state_dim = self._stacker.begin, environment.state_dim if with_states else 0

    def spec(self) -> EnvSpec:
        observation = self._stacker.spec(self.blank_feed(1).start)
        return EnvSpec(observation, self.environment.action_dim, self.episode_steps, None, self._state_dim)

    def check_room(self, envs: int) -> None:
        if (
            size := envs * (mujoco.MjData(self.environment.model).nbuffer + _DATA_BYTES)
        ) > host_memory_bytes():
            raise UserError(
                f"{envs:,} environments would take at least {size / 1e9:,.1f} GB on the host; lower num_envs"
            )

    def physics(self, key: Array, elapsed: Sequence[int] | np.ndarray) -> HostPhysics:
        return HostPhysics(self.environment, self.action_repeat, key, elapsed)

    def blank_feed(self, envs: int) -> Feed:
        """Returns zeros in the shapes that `physics` feeds."""
        renderer, flags = self.environment.renderer, np.zeros(envs, bool)
        images = np.zeros((envs, *renderer.camera.shape), np.uint8) if renderer and renderer.on_host else None
        frames = np.zeros((envs, self.action_repeat, self.packer.size), np.float32)
        action = np.zeros((envs, self.environment.action_dim), np.float32)
        return Feed(action, frames, images, flags, flags, Moment(frames[:, 0], images))

    def advance(self, state: EnvState, feed: Feed) -> tuple[EnvState, Array]:
        """Takes one agent step that ends no episode. The reward is the sum over its frames."""
        rewards = jax.vmap(jax.vmap(self.environment.reward))(self.packer.unpack(feed.frames))
        return self._stacker.follow(state, Moment(feed.frames[:, -1], feed.images)), rewards.sum(axis=1)

    def step(self, state: EnvState, feed: Feed) -> tuple[EnvState, Transition]:
        after, reward = self.advance(state, feed)
        states = self._stacker.states(state, after)
        action, ended, diverged = map(jnp.asarray, (feed.action, feed.ended, feed.diverged))
        state = self._stacker.restart(after, ended, lambda: feed.start)
        first_image, never = newest_image(state.observation), jnp.zeros_like(ended)
        return state, Transition(
            action, reward, after.observation, ended, first_image, never, diverged, states
        )

    def _state(self, moment: Moment) -> Array:
        return self.environment.state(self.packer.unpack(moment.rows))

    def _observe(self, moment: Moment) -> Array:
        if moment.images is None:
            return self.environment.show(self.packer.unpack(moment.rows))
        return jnp.asarray(moment.images)
