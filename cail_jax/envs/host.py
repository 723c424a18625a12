"""The backend `dm_control`: C MuJoCo on the host, stepped exactly as dm_control steps it.

`HostPhysics` runs on MuJoCo's own threads, which need no interpreter lock, and returns a `Feed` for each
step. `HostEnv` is the device's side.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

from cail_jax.envs.environment import States, VectorEnv, states_of
from cail_jax.envs.episodes import EnvState, Stacker
from cail_jax.envs.snapshot import UNSTABLE, Packer, Snapshot
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.machine import host_memory_bytes, usable_cores
from cail_jax.types import Array, GoalObservation, PyTree, Transition

if TYPE_CHECKING:
    from cail_jax.envs.mujoco_task import MujocoEnvironment

_DATA_BYTES = 160_000
"""What an `MjData` takes beside its buffer, before its arena is touched."""
_STATE, _STAGE = mujoco.mjtState.mjSTATE_INTEGRATION, mujoco.mjtStage


def _threads() -> int:
    """A learner on the CPU needs a core for itself."""
    return max(1, usable_cores() - 1) if jax.default_backend() == "cpu" else usable_cores()


class Readout(NamedTuple):
    """What the host reads from E simulations at one time."""

    rows: np.ndarray
    """Packed snapshots, (E, row)."""
    images: PyTree
    """It is None unless the renderer runs on the host."""
    goal: Any = None
    """On a goal task, the `Readout` of a start's goal pose. The device turns it into an `EpisodeGoal`."""


class EpisodeGoal(NamedTuple):
    """The goal of an episode: its pose, its `place` vector, and the image that the agent is given."""

    qpos: Array
    place: Array
    image: Array


class Feed(NamedTuple):
    """One agent step of E environments."""

    action: np.ndarray
    frames: np.ndarray
    """A packed snapshot after each frame, (E, action_repeat, row)."""
    images: PyTree
    ended: np.ndarray
    terminated: np.ndarray
    diverged: np.ndarray
    start: Readout
    """The start of the next episode, which means something only where `ended`."""


class HostPhysics:
    """Implements `Physics`, with a simulation for each entry of `elapsed` (see `VectorEnv.physics`)."""

    def __init__(
        self,
        environment: "MujocoEnvironment",
        action_repeat: int,
        key: Array,
        elapsed: Sequence[int] | np.ndarray,
    ) -> None:
        # A diverged environment is counted in the metrics. MuJoCo would also print it and write a log file.
        mujoco.set_mju_user_warning(lambda message: None)
        self._environment, self._repeat, self._starts = environment, action_repeat, environment.starts(key)
        envs = len(elapsed)
        self.batch = Batch(environment.model, envs, min(_threads(), envs), persistent=True)
        self._views = [self.batch.bind(name).reshape(envs, -1) for name in Snapshot._fields]
        self._packer, self._elapsed = Packer(environment.model), np.zeros(envs, int)
        self._key, self._episodes = key, 0
        self.first = self._restart(np.ones(envs, bool))
        self._elapsed += elapsed
        self._played_rows = self.first.rows
        self._first_scenes = self._scenes(self._datas(np.ones(envs, bool)))

    def step(self, action: np.ndarray) -> Feed:
        self.batch.ctrl = self._environment.controls(action.astype(float))
        frames = np.empty((len(action), self._repeat, self._packer.size), np.float32)
        for frame in range(self._repeat):
            # As in dm_control, all that depends on positions and velocities is then brought up to date.
            self.batch.step(nstep=self._environment.task.substeps, stage=_STAGE.mjSTAGE_VEL)
            np.concatenate(self._views, axis=1, out=frames[:, frame])
        # MuJoCo resets an unstable simulation by itself, and leaves a warning.
        diverged = self.batch.warning[:, UNSTABLE, 1].any(axis=1)
        diverged |= ~(np.abs(frames) < mujoco.mjMAXVAL).all(axis=(1, 2))
        self._elapsed += 1
        terminated = self._environment.are_over(frames[:, -1]) & ~diverged
        ended = diverged | terminated | (self._elapsed * self._repeat >= self._environment.episode_frames)
        images = self._images(self._rows(), ~diverged)
        return Feed(action, frames, images, ended, terminated, diverged, self._restart(ended))

    def images(self) -> PyTree:
        """Draws every environment, or returns None if the device does the drawing."""
        return self._images(self._rows(), np.ones(self.batch.nsim, bool))

    def play(self, action: np.ndarray, alive: np.ndarray) -> Feed:
        feed = self.step(action)
        self._played_rows = feed.frames[:, -1]
        return feed

    def states(self) -> States:
        return states_of(self._packer.unpack(self._played_rows)) | self._first_scenes

    def outcome(self) -> None:
        return None

    def snapshot(self) -> dict[str, np.ndarray]:
        episodes = np.full(self.batch.nsim, self._episodes)
        return {"states": self.batch.state.copy(), "elapsed": self._elapsed.copy(), "episodes": episodes}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        self.batch.state[:] = snapshot["states"]
        self.batch.forward(stage=_STAGE.mjSTAGE_VEL)
        episodes = max(self.batch.nsim, int(snapshot["episodes"].max()))
        self._starts = itertools.islice(self._environment.starts(self._key), episodes, None)
        self._elapsed, self._episodes = snapshot["elapsed"].copy(), episodes

    def _rows(self) -> np.ndarray:
        return np.concatenate(self._views, axis=1)

    def _datas(self, wanted: np.ndarray) -> Iterator[mujoco.MjData]:
        """Yields a copy of each wanted simulation. Each overwrites the same `MjData`."""
        return (self.batch.get_data(env, self._data) for env in np.flatnonzero(wanted))

    @functools.cached_property
    def _data(self) -> mujoco.MjData:
        return mujoco.MjData(self._environment.model)

    def _restart(self, ended: np.ndarray) -> Readout:
        rows, model = np.zeros((len(ended), self._packer.size)), self._environment.model
        if ended.any():
            self.batch.reset(ended, stage=_STAGE.mjSTAGE_NONE)  # This clears the warnings.
            for env in np.flatnonzero(ended):
                mujoco.mj_getState(model, next(self._starts), self.batch.state[env], _STATE)
            self.batch.set_models(model)  # In a run from states, the task's `settle` may have changed it.
            self.batch.forward(ended)
            rows[ended] = self._rows()[ended]
        goal = self._goals(ended) if self._environment.has_goals else None
        self._elapsed[ended] = 0
        self._episodes += int(ended.sum())
        return Readout(rows.astype(np.float32), self._images(rows, ended), goal)

    def _goals(self, ended: np.ndarray) -> Readout:
        rows = np.zeros((len(ended), self._packer.size))
        for count, (env, data) in enumerate(zip(np.flatnonzero(ended), self._datas(ended), strict=True)):
            pose = self._environment.nth_goal(self._key, self._episodes + count, np.float32(data.qpos))
            data.qpos, data.qvel = pose, 0
            mujoco.mj_forward(self._environment.model, data)
            np.concatenate(Packer.views(data), out=rows[env])
        return Readout(rows.astype(np.float32), self._images(rows, ended))

    def _scenes(self, datas: Iterable[mujoco.MjData]) -> States:
        rig = self._environment.rig
        if not rig.stage.width:
            return {}
        return {"scene": np.array([rig.stage.scene_of(rig.model, data) for data in datas])}

    def _images(self, rows: np.ndarray, wanted: np.ndarray) -> PyTree:
        """Draws the wanted environments in the poses of their `rows`, if the host does the drawing."""
        sensors = self._environment.sensors
        if not (sensors and sensors.on_host):
            return None
        if not wanted.any():
            return sensors.blank(len(wanted))
        poses = self._packer.unpack(rows[wanted])
        stored = {"qpos": poses.qpos, "qvel": poses.qvel} | self._scenes(self._datas(wanted))
        return scatter_rows(sensors.read_all(stored), wanted)


def scatter_rows(rows: PyTree, wanted: np.ndarray) -> PyTree:
    """Returns E rows: the given `rows` in order where `wanted`, (E,) bool, and zeros elsewhere."""

    def spread(given: np.ndarray) -> np.ndarray:
        result = np.zeros((len(wanted), *given.shape[1:]), given.dtype)
        result[wanted] = given
        return result

    return jax.tree.map(spread, rows)


def _without_images(readout: Readout) -> Readout:
    """Drops the images from the state, so that a save is the same whether the host or the device draws."""
    return readout._replace(images=None)


class HostEnv(VectorEnv):
    """Scores, draws and stacks on the device what its `HostPhysics` feeds it from the host."""

    environment: "MujocoEnvironment"
    physics_on = "host"

    @functools.cached_property
    def packer(self) -> Packer:
        """It unpacks the rows of a feed."""
        return Packer(self.environment.model)

    @functools.cached_property
    def _stacker(self) -> Stacker:
        state_of = self._state if self.state_dim else None
        return Stacker(self._observe, self.frame_stack, self.any_of, state_of, _without_images)

    def begin(self, first: Readout) -> EnvState:
        return self._stacker.begin(self._with_goal(first))

    def seen(self, state: EnvState) -> PyTree:
        goal = state.physics.goal
        return state.observation if goal is None else GoalObservation(state.observation, goal.image[:, None])

    def distances(self, state: EnvState) -> Array | None:
        return state.physics.goal and jax.vmap(self._distance)(state.physics.rows, state.physics.goal)

    def successes(self, state: EnvState) -> Array | None:
        return jax.vmap(self.environment.success)(self.packer.unpack(state.physics.rows))

    def goal_poses(self, state: EnvState) -> Array | None:
        return state.physics.goal and state.physics.goal.qpos

    def spec(self) -> EnvSpec:
        start = self.blank_feed(1).start
        goal = start.goal and jax.eval_shape(self._with_goal, start).goal.image
        observation = self._stacker.spec(start)
        return EnvSpec(observation, self.environment.action_dim, self.episode_steps, goal, self.state_dim)

    def check_room(self, envs: int) -> None:
        size = envs * (mujoco.MjData(self.environment.model).nbuffer + _DATA_BYTES)
        if size > host_memory_bytes():
            raise UserError(
                f"{envs:,} environments would take at least {size / 1e9:,.1f} GB on the host; lower num_envs"
            )

    def physics(self, key: Array, elapsed: Sequence[int] | np.ndarray) -> HostPhysics:
        return HostPhysics(self.environment, self.action_repeat, key, elapsed)

    def without_camera(self) -> VectorEnv:
        seeing = self.environment
        return HostEnv(type(seeing)(seeing.task, None, conventions=seeing.conventions), self.action_repeat, 1)

    def blank_feed(self, envs: int) -> Feed:
        sensors, flags = self.environment.sensors, np.zeros(envs, bool)
        images = sensors.blank(envs) if sensors and sensors.on_host else None
        frames = np.zeros((envs, self.action_repeat, self.packer.size), np.float32)
        action = np.zeros((envs, self.environment.action_dim), np.float32)
        goal = Readout(frames[:, 0], images) if self.environment.has_goals else None
        return Feed(action, frames, images, flags, flags, flags, Readout(frames[:, 0], images, goal))

    def advance(self, state: EnvState, feed: Feed) -> tuple[EnvState, Array]:
        if goal := self.environment.task.goal:
            distances = jax.vmap(jax.vmap(self._distance, (0, None)))(feed.frames, state.physics.goal)
            rewards = jnp.float32(distances <= goal.radius)
        else:
            rewards = jax.vmap(jax.vmap(self.environment.reward))(self.packer.unpack(feed.frames))
        readout = Readout(feed.frames[:, -1], feed.images, state.physics.goal)
        return self._stacker.follow(state, readout), rewards.sum(axis=1)

    def step(self, state: EnvState, feed: Feed) -> tuple[EnvState, Transition]:
        """Completes the step that the host has taken, with its resets."""
        after, reward = self.advance(state, feed)
        return self._stacker.fed(state, after, reward, feed, lambda: self._with_goal(feed.start))

    def _with_goal(self, start: Readout) -> Readout:
        if start.goal is None:
            return start
        poses = self.packer.unpack(start.goal.rows)
        place = jax.vmap(self.environment.place)(poses)
        image = jax.vmap(self._observe)(start.goal) if self.environment.camera else place
        return start._replace(goal=EpisodeGoal(poses.qpos, place, image))

    def _distance(self, row: Any, goal: EpisodeGoal) -> Array:
        return jnp.linalg.norm(self.environment.place(self.packer.unpack(row)) - goal.place)

    def _state(self, readout: Readout) -> Array:
        return self.environment.stored_state(self.packer.unpack(readout.rows))

    def _observe(self, readout: Readout) -> PyTree:
        if readout.images is None:
            return self.environment.show(self.packer.unpack(readout.rows))
        return jax.tree.map(jnp.asarray, readout.images)
