"""The learner fed by C MuJoCo on the host."""

from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.envs.host import FedEnv, Feed, HostPhysics, Moment
from cail_jax.envs.vector import head_starts
from cail_jax.envs.world import World
from cail_jax.training.evaluate import HostEvaluator
from cail_jax.training.learner import Given, Iterate, Learner, LearnerState
from cail_jax.types import Array, PyTree

# Keeps the other hosts' start states apart from the leader's, whose keys are split from the same one.
_HOSTS = 1 << 20


class HostLearner(Learner):
    """The devices choose the next actions before they update, so the host steps the physics meanwhile.

    Actions therefore come from weights that are one iteration old. The order is fixed, and so is the run.
    """

    def __init__(self, config: ConfigDict, world: World, seeds: Sequence[int] = ()) -> None:
        super().__init__(config, world.action_dim, world.episode_frames, seeds, world.state_dim)
        self.env = FedEnv(
            world,
            config.action_repeat,
            config.frame_stack,
            self.devices.in_any_run,
            with_states=self.state_dim > 0,
        )

    def start(self) -> LearnerState:
        def init(key: Array, first: Moment) -> tuple[LearnerState, Array]:
            return self._explore(self._first_state(key, self.env.begin(first)))

        config, devices = self.config, self.devices
        keys, env_keys = zip(
            *(jax.random.split(jax.random.PRNGKey(seed)) for seed in self.seeds), strict=True
        )
        if not hosts.is_leader():
            env_keys = tuple(jax.random.fold_in(key, _HOSTS + jax.process_index()) for key in env_keys)
        elapsed = hosts.own(np.array(head_starts(config.num_envs, self.episode_steps)))
        self.physics = [HostPhysics(self.env.world, config.action_repeat, key, elapsed) for key in env_keys]
        first = devices.split(*(physics.first for physics in self.physics))
        state, self._action = devices.map(init)(devices.replicate(*keys), first)
        return state

    def compile(self, state: LearnerState, expert: Given) -> Iterate:
        collect, blank = self.compile_collect(state), np.zeros((self.devices.local_count, 2), np.float32)
        learn = self.devices.compile(self.devices.map(self._learn, donate=(0,)), state, expert, blank)

        def iterate(state: LearnerState, expert: Given) -> tuple[LearnerState, Array]:
            state, collected = collect(state, None)
            return learn(state, expert, collected)

        return iterate

    def compile_collect(self, state: LearnerState) -> Iterate:
        """The part of an iteration before its updates."""

        def take(state: LearnerState, feed: Feed) -> tuple[LearnerState, Array, Array]:
            state, collected = self._store(state, *self.env.step(state.env, feed))
            return *self._explore(state), collected

        def collect(state: LearnerState, _: object) -> tuple[LearnerState, Array]:
            actions = self.devices.join(self._action)
            feeds = (physics.step(action) for physics, action in zip(self.physics, actions, strict=True))
            state, self._action, collected = program(state, self.devices.split(*feeds))
            return state, collected

        feed = self.devices.split(*(self._spare_feed(len(physics.datas)) for physics in self.physics))
        program = self.devices.compile(self.devices.map(take, donate=(0,)), state, feed)
        return collect

    def snapshots(self, state: LearnerState) -> list[dict[str, PyTree]]:
        runs = zip(super().snapshots(state), self.physics, self.devices.join(self._action), strict=True)
        return [
            snapshot | hosts.gather({"physics": physics.snapshot(), "action": action})
            for snapshot, physics, action in runs
        ]

    def restore(self, state: LearnerState, snapshots: list[dict[str, PyTree]]) -> LearnerState:
        for physics, snapshot in zip(self.physics, snapshots, strict=True):
            physics.restore(hosts.own(snapshot["physics"]))
        self._action = self.devices.split(*(hosts.own(snapshot["action"]) for snapshot in snapshots))
        return super().restore(state, snapshots)

    def evaluator(self, episodes: int, policy: PyTree) -> HostEvaluator:
        return HostEvaluator(self.env, self.agent, episodes, policy)

    def seen_spec(self) -> jax.ShapeDtypeStruct:
        return self.env.spec(self._spare_feed(1).start)

    def _spare_feed(self, envs: int) -> Feed:
        """For its shapes, from environments that are thrown away."""
        physics = HostPhysics(self.env.world, self.config.action_repeat, jax.random.PRNGKey(0), [0] * envs)
        return physics.step(np.zeros((envs, self.action_dim), np.float32))
