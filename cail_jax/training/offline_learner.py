"""The learner of a method that needs the demonstrations alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cail_jax.training.evaluate import Episodes
from cail_jax.training.learner import Iterate, Learner, LearnerState
from cail_jax.types import Array, ExpertImages, PyTree


class OfflineLearner(Learner):
    """Steps no environment and keeps no replay: frames only pace its updates. `online` evaluates it."""

    plays = False

    def __init__(self, online: Learner) -> None:
        super().__init__(
            online.config, online.action_dim, online.episode_steps * online.config.action_repeat, online.seeds
        )
        self._online = online

    def start(self) -> LearnerState:
        spec = self.observation_spec()

        def init(key: Array) -> LearnerState:
            (key, agent_key), zero = jax.random.split(key), jnp.zeros((), jnp.int32)
            agent = self._first_agent(agent_key, jnp.zeros(spec.shape, spec.dtype))
            return LearnerState(key, agent, None, None, zero, zero, zero)

        return self.devices.map(init)(self._first_keys())

    def compile(self, state: LearnerState, expert: ExpertImages | None) -> Iterate:
        def iterate(state: LearnerState, expert: ExpertImages | None) -> tuple[LearnerState, Array]:
            state = state._replace(agent_steps=state.agent_steps + self.config.num_envs)
            return self._learn(state, expert, jnp.zeros(2))

        return self.devices.compile(self.devices.map(iterate, donate=(0,)), state, expert)

    def evaluator(self, episodes: int, policy: PyTree) -> Callable[..., Episodes]:
        return self._online.evaluator(episodes, policy)

    def observation_spec(self) -> jax.ShapeDtypeStruct:
        return self._online.observation_spec()

    def _is_warm(self, state: LearnerState) -> Array:
        return jnp.bool_(True)

    def _batch(self, state: LearnerState, key: Array) -> None:
        return None
