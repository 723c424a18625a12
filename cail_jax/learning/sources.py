"""The three sources of experience: physics on the device, physics on the host, and a file."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax import hosts
from cail_jax.envs.device import DeviceEnv
from cail_jax.envs.environment import Physics, VectorEnv
from cail_jax.envs.episodes import head_starts
from cail_jax.envs.foreign.fed import ForeignEnv
from cail_jax.envs.host import HostEnv
from cail_jax.learning.learner import Dataset, HostState, Iterate, Learner, LearnerState
from cail_jax.types import Array, PyTree

_HOSTS = 1 << 20
"""This keeps the other hosts' start states apart from the leader's, which split the same key."""


def _compiled(
    learner: Learner, collect: Callable[..., PyTree], like: LearnerState, *args: PyTree
) -> Callable[..., PyTree]:
    """Compiles a source's `collect` for all devices. It writes over the state, its first argument.

    The agent is only read, so it is passed apart. Most of its arrays are then not handed to a device at all.
    """

    def keeping_agent(state: LearnerState, agent: PyTree, *args: PyTree) -> tuple[PyTree, ...]:
        state, *others = collect(learner, state._replace(agent=agent), *args)
        return state._replace(agent=None), *others

    def call(state: LearnerState, *args: PyTree) -> tuple[PyTree, ...]:
        collected, *others = program(state._replace(agent=None), state.agent, *args)
        return collected._replace(agent=state.agent), *others

    mapped = learner.devices.map(keeping_agent, donate=(0,))
    program = learner.devices.compile(mapped, like._replace(agent=None), like.agent, *args)
    return call


class DeviceSource:
    """A `Source` whose physics is on the device, so that a step of all environments is one program."""

    plays = True

    def __init__(self, env: DeviceEnv) -> None:
        self.env = env

    def start(self, learner: Learner) -> LearnerState:
        init = functools.partial(self.init, learner)
        return learner.with_agents(learner.devices.call(init, learner.first_keys()))

    def compile(self, learner: Learner, state: LearnerState, dataset: Dataset) -> Iterate:
        return _compiled(learner, self.collect, state, dataset)

    def init(self, learner: Learner, key: Array) -> LearnerState:
        """Returns one device's `Learner.first_state`, with its episodes staggered."""
        (key, env_key), devices = jax.random.split(key), learner.devices
        elapsed = jnp.int32(head_starts(learner.config.num_envs, self.env.episode_steps))
        own = elapsed.reshape(devices.count, -1)[devices.index()]
        return learner.first_state(
            key, self.env.reset(learner.own_key(env_key), len(own))._replace(elapsed=own)
        )

    def collect(self, learner: Learner, state: LearnerState, dataset: Dataset) -> tuple[LearnerState, Array]:
        """Acts, steps and stores. Returns the state and the iteration's totals."""
        state, action = learner.explore(state, self.env.seen(state.env))
        key, env_key = jax.random.split(state.key)
        env, step = self.env.step(state.env, learner.own_key(env_key), action)
        return learner.earn(*learner.store(state._replace(key=key), env, step, dataset))


class HostSource:
    """A `Source` whose physics steps on the host while the devices update.

    The devices choose the next actions before they update, so actions come from weights that are one
    iteration old. The order is fixed, so a run is repeatable.
    """

    plays = True

    def __init__(self, env: HostEnv | ForeignEnv) -> None:
        self.env = env
        self.physics: list[Physics] = []
        self._at: list[PyTree] = []
        """The snapshots that `physics` stands at. Given a state with others, it is restored to those."""

    def start(self, learner: Learner) -> LearnerState:
        def init(key: Array, first: Any) -> LearnerState:
            return learner.first_state(key, self.env.begin(first))

        def explore(state: LearnerState) -> tuple[Array, Array]:
            state, action = learner.explore(state, self.env.seen(state.env))
            return state.key, action

        devices = learner.devices
        keys, env_keys = zip(
            *(jax.random.split(jax.random.PRNGKey(seed)) for seed in learner.seeds), strict=True
        )
        if not hosts.is_leader():
            env_keys = tuple(jax.random.fold_in(key, _HOSTS + jax.process_index()) for key in env_keys)
        elapsed = hosts.own(np.array(head_starts(learner.config.num_envs, self.env.episode_steps)))
        self.physics = [self.env.physics(key, elapsed) for key in env_keys]
        first = devices.split(*(physics.first for physics in self.physics))
        state = learner.with_agents(devices.call(init, devices.replicate(*keys), first))
        key, action = devices.call(explore, state)
        return state._replace(key=key, host=self._host_state(action))

    def collect(
        self, learner: Learner, state: LearnerState, feed: Any, dataset: Dataset
    ) -> tuple[LearnerState, Array, Array]:
        """Stores the step that the host has taken. It returns the state, the next actions and the totals."""
        state, totals = learner.earn(*learner.store(state, *self.env.step(state.env, feed), dataset))
        return *learner.explore(state, self.env.seen(state.env)), totals

    def compile(self, learner: Learner, state: LearnerState, dataset: Dataset) -> Iterate:
        def collect(state: LearnerState, dataset: Dataset) -> tuple[LearnerState, Array]:
            assert state.host
            if state.host.physics is not self._at:
                for physics, snapshot in zip(self.physics, state.host.physics, strict=True):
                    physics.restore(snapshot)
            actions = devices.join(state.host.action)
            feeds = (physics.step(action) for physics, action in zip(self.physics, actions, strict=True))
            state, action, totals = program(state._replace(host=None), devices.split(*feeds), dataset)
            return state._replace(host=self._host_state(action)), totals

        devices, envs = learner.devices, learner.config.num_envs // jax.process_count()
        feed = devices.split(*(self.env.blank_feed(envs) for _ in learner.seeds))
        program = _compiled(learner, self.collect, state._replace(host=None), feed, dataset)
        return collect

    def _host_state(self, action: Array) -> HostState:
        self._at = [physics.snapshot() for physics in self.physics]
        return HostState(self._at, action)


class OfflineSource:
    """A `Source` that steps nothing, so frames only pace the updates. `env` is for evaluations."""

    plays = False

    def __init__(self, env: VectorEnv) -> None:
        self.env = env

    def start(self, learner: Learner) -> LearnerState:
        init = learner.devices.map(lambda key: learner.first_state(key, None))
        return learner.with_agents(init(learner.first_keys()))

    def compile(self, learner: Learner, state: LearnerState, dataset: Dataset) -> Iterate:
        return _compiled(learner, self.collect, state, dataset)

    def collect(self, learner: Learner, state: LearnerState, dataset: Dataset) -> tuple[LearnerState, Array]:
        """Counts an iteration's agent steps. Returns the state and the iteration's totals."""
        state = state._replace(agent_steps=state.agent_steps + learner.config.num_envs)
        return learner.earn(state, jnp.zeros(2))
