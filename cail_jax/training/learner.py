"""One iteration of training as one program on every device: act, step, draw, store and update."""

import fractions
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.data.replay import Replay, ReplayState
from cail_jax.envs.vector import EnvState, VectorEnv
from cail_jax.methods import get_method
from cail_jax.parallel import Devices
from cail_jax.types import Array, Clock, ExpertImages, PyTree, Simulator, UserError


class LearnerState(NamedTuple):
    """All that changes during a run. `env` and `replay` differ between devices; the rest does not."""

    key: Array
    agent: PyTree
    env: EnvState
    replay: ReplayState
    agent_steps: Array
    updates: Array
    credit: Array
    """The fraction of an update that is owed, in units of the update ratio's denominator."""


class Learner:
    """`init` and `iterate` are pmapped. Nothing compiles until they are called."""

    def __init__(self, config: ConfigDict, simulator: Simulator) -> None:
        method = get_method(config.method)
        self.config, self.devices = config, _devices(config, halves=method.imitates)
        if simulator.episode_frames % config.action_repeat:
            raise UserError(f"action_repeat must divide an episode's {simulator.episode_frames} frames")
        self.env = VectorEnv(simulator, config.action_repeat, config.frame_stack)
        self.agent = method.agent(config, simulator.action_dim, self.devices)
        self.iteration_frames = config.num_envs * config.action_repeat
        self.iterations = math.ceil(config.total_frames / self.iteration_frames)
        self.total_names = ("updates", "task_reward", *self.agent.metric_names)
        """What the second result of `iterate` sums."""
        self.init = self.devices.map(self._init)
        self.iterate = self.devices.map(self._iterate, donate=(0,))

    def start(self) -> LearnerState:
        return self.init(self.devices.replicate(jax.random.PRNGKey(self.config.seed)))

    def _replay(self, env: EnvState) -> Replay:
        config = self.config
        images_drawn = self.iterations + self.iterations // self.env.episode_steps + config.frame_stack + 2
        rows = min(config.replay_agent_steps // config.num_envs, images_drawn)
        return Replay(rows, config.frame_stack, config.n_step, config.discount, env.observation.shape[2:])

    def _own(self, key: Array) -> Array:
        return jax.random.fold_in(key, self.devices.index())

    def _init(self, key: Array) -> LearnerState:
        key, agent_key, env_key = jax.random.split(key, 3)
        envs = self.config.num_envs // self.devices.count
        env = self.env.reset(self._own(env_key), envs)
        # First episodes are cut short by different amounts, so that replay sees every phase of an episode.
        rank = self.devices.index() * envs + jnp.arange(envs)
        env = env._replace(elapsed=rank * self.env.episode_steps // self.config.num_envs)
        replay = self._replay(env).init(env.observation[:, -1], self.env.simulator.action_dim)
        zero = jnp.zeros((), jnp.int32)
        return LearnerState(key, self.agent.init(agent_key, env.observation), env, replay, zero, zero, zero)

    def _clock(self, state: LearnerState) -> Clock:
        return Clock(
            state.agent_steps, state.updates, state.agent_steps / (self.iterations * self.config.num_envs)
        )

    def collect(self, state: LearnerState) -> tuple[LearnerState, Array]:
        """One agent step of every environment. Also returns the task's mean reward, for the log alone."""
        key, action_key, env_key = jax.random.split(state.key, 3)
        action = self.agent.explore(state.agent, action_key, state.env.observation, self._clock(state))
        env, transition = self.env.step(state.env, self._own(env_key), action)
        stored = transition._replace(reward=self.agent.reward_to_store(state.agent, transition))
        replay = self._replay(env).add(state.replay, stored)
        agent_steps = state.agent_steps + self.config.num_envs
        return state._replace(
            key=key, env=env, replay=replay, agent_steps=agent_steps
        ), transition.reward.mean()

    def update(self, state: LearnerState, expert: ExpertImages | None) -> tuple[LearnerState, Array]:
        """One update on a fresh batch. Also returns the agent's metrics."""
        key, batch_key, update_key = jax.random.split(state.key, 3)
        rows = self.config.batch_size // self.devices.count
        batch = self._replay(state.env).sample(state.replay, self._own(batch_key), rows)
        agent, metrics = self.agent.update(state.agent, update_key, batch, expert, self._clock(state))
        values = jnp.stack([metrics[name] for name in self.agent.metric_names])
        return state._replace(key=key, agent=agent, updates=state.updates + 1), values

    def _iterate(self, state: LearnerState, expert: ExpertImages | None) -> tuple[LearnerState, Array]:
        config = self.config
        is_warm = state.agent_steps * config.action_repeat >= config.warmup_frames
        state, task_reward = self.collect(state)
        ratio = fractions.Fraction(config.updates_per_agent_step * config.num_envs).limit_denominator(10_000)
        due, credit = jnp.divmod(state.credit + is_warm * ratio.numerator, ratio.denominator)

        def update(_: Array, carry: tuple[LearnerState, Array]) -> tuple[LearnerState, Array]:
            state, values = self.update(carry[0], expert)
            return state, carry[1] + values

        # The count is a run-time value, so the warm-up needs no program of its own.
        state, totals = jax.lax.fori_loop(0, due, update, (state, jnp.zeros(len(self.agent.metric_names))))
        return state._replace(credit=credit), self.devices.mean(jnp.hstack([due, task_reward, totals]))


def _devices(config: ConfigDict, *, halves: bool) -> Devices:
    available = jax.local_device_count()
    count = config.num_devices or available
    if count > available:
        raise UserError(
            f"num_devices is {count} but JAX sees {available}; lower it, or set it to 0 to use all"
        )
    why = " (the discriminator takes half of each one's rows)" if halves else ""
    for name, multiple, reason in [("batch_size", count * (1 + halves), why), ("num_envs", count, "")]:
        if config[name] % multiple:
            raise UserError(
                f"{name} {config[name]} does not divide among {count} device(s){reason}; "
                f"set --config.{name} to a multiple of {multiple}, or change --config.num_devices"
            )
    return Devices(count)
