"""Whole episodes of a policy without noise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.envs.vector import EnvState, VectorEnv
from cail_jax.parallel import compile_for
from cail_jax.types import Agent, Array, PyTree

# Keeps start states apart from those of training, whose keys are split from the same seed.
_EVALUATION = 1 << 20


class Episodes(NamedTuple):
    physics: PyTree
    """Arrays of (E, T+1, ...)."""
    action: np.ndarray
    reward: np.ndarray

    @property
    def returns(self) -> np.ndarray:
        return self.reward.sum(axis=1, dtype=float)


class Evaluator:
    """Compiles once, for weights shaped like `policy`, and runs on the first device."""

    def __init__(self, env: VectorEnv, agent: Agent, episodes: int, policy: PyTree) -> None:
        def rollout(policy: PyTree, seed: Array, stream: Array) -> Episodes:
            def step(state: EnvState, _: None) -> tuple[EnvState, PyTree]:
                action = agent.act(policy, state.observation)
                state, reward = env.advance(state, action)
                return state, (state.physics, action, reward)

            start = env.reset(jax.random.fold_in(jax.random.PRNGKey(seed), _EVALUATION + stream), episodes)
            _, (later, action, reward) = jax.lax.scan(step, start, length=env.episode_steps)
            physics = jax.tree.map(
                lambda first, rest: jnp.concatenate([first[None], rest]), start.physics, later
            )
            return Episodes(*jax.tree.map(lambda x: x.swapaxes(0, 1), (physics, action, reward)))

        self._rollout = compile_for(jax.jit(rollout), policy, np.int32(0), np.int32(0))

    def __call__(self, policy: PyTree, seed: int, stream: int = 0) -> Episodes:
        """The same `seed` and `stream` give the same start states."""
        return jax.device_get(self._rollout(policy, np.int32(seed), np.int32(stream)))
