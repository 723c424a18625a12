"""The learner of a run that needs its file of demonstrations or transitions alone."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from cail_jax.data.replay import ReplayState
from cail_jax.training.evaluate import Episodes
from cail_jax.training.learner import Given, Iterate, Learner, LearnerState
from cail_jax.types import Array, Batch, PyTree


class OfflineLearner(Learner):
    """Steps no environment and fills no replay: frames only pace its updates. `online` evaluates it."""

    plays = False

    def __init__(self, online: Learner) -> None:
        super().__init__(
            online.config, online.action_dim, online.episode_steps * online.config.action_repeat, online.seeds
        )
        self._online = online

    def start(self) -> LearnerState:
        spec = self.seen_spec()

        def init(key: Array) -> LearnerState:
            (key, agent_key), zero = jax.random.split(key), jnp.zeros((), jnp.int32)
            agent = self._first_agent(agent_key, jax.tree.map(jnp.zeros_like, spec))
            return LearnerState(key, agent, None, None, zero, zero, zero)

        return self.devices.map(init)(self._first_keys())

    def compile(self, state: LearnerState, expert: Given) -> Iterate:
        def iterate(state: LearnerState, expert: Given) -> tuple[LearnerState, Array]:
            state = state._replace(agent_steps=state.agent_steps + self.config.num_envs)
            return self._learn(state, expert, jnp.zeros(2))

        return self.devices.compile(self.devices.map(iterate, donate=(0,)), state, expert)

    def evaluator(self, episodes: int, policy: PyTree) -> Callable[..., Episodes]:
        return self._online.evaluator(episodes, policy)

    def seen_spec(self) -> PyTree:
        return self._online.seen_spec()

    def _is_warm(self, state: LearnerState) -> Array:
        return jnp.bool_(True)

    def _batch(self, state: LearnerState, key: Array, expert: Given) -> Batch | None:
        if not isinstance(expert, ReplayState):
            return None
        replay = dataclasses.replace(self._replay(), rows=expert.images.shape[1])
        return replay.sample(expert, self._own(key), self.config.batch_size // self.devices.count)
