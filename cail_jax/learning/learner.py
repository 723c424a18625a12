"""One iteration of training on every device: act, step, store and update."""

import dataclasses
import fractions
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.agents.agent import Agent
from cail_jax.demos.expert import Expert
from cail_jax.envs.environment import VectorEnv
from cail_jax.envs.episodes import EnvState, head_starts, newest_image
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.learning.config import LearnerConfig
from cail_jax.parallel import Devices, call_by_parts
from cail_jax.replay import Replay, ReplayConfig, ReplayState
from cail_jax.types import Array, Clock, PyTree, Steps, Transition

_PRETRAINING = 1 << 21
"""This keeps the keys of pretraining apart from those that are split from the same one."""


class HostState(NamedTuple):
    """The part of a run's state from which the host's physics continues."""

    physics: list[PyTree]
    """A snapshot for each seed."""
    action: Any
    """The actions that the devices have chosen for the next step."""


class Returns(NamedTuple):
    """The task's returns in E environments, for the log. Each array is (E,)."""

    so_far: Array
    steps: Array
    """The steps that `so_far` sums, which are all of the episode's unless a save has lost some."""
    latest: Array
    """The return of the last whole episode, or NaN before one has ended."""


class LearnerState(NamedTuple):
    """All that changes in a run. `env` and `replay` differ between devices; the agent and counts do not."""

    key: Array
    agent: PyTree
    env: Any
    """An `EnvState`, or None in a run that does not play."""
    replay: Any
    """A `ReplayState`, or likewise None."""
    agent_steps: Array
    updates: Array
    credit: Array
    """The updates that are owed, in units of the update ratio's denominator. Below 0 while replay refills."""
    host: HostState | None = None
    total_agent_steps: Any = None
    """The run's length. It is data, so that lengths share their programs. A save leaves it to the config."""
    returns: Any = None
    """`Returns`, which differ between devices, in a run that plays episodes which can end early."""


Dataset = Expert | ReplayState | None
"""What a run reads and never changes: demonstrations, or the transitions to learn from offline."""

Iterate = Callable[[LearnerState, Dataset], tuple[LearnerState, Array]]
"""Advances the state by an iteration or a part of one, and returns the totals of `Learner.total_names`."""


class Source(Protocol):
    """Where experience comes from. It composes the learner's pure steps into programs."""

    plays: bool
    """Whether it steps environments to learn."""

    @property
    def env(self) -> VectorEnv:
        """The environments that it steps, or that evaluations do."""

    def start(self, learner: "Learner") -> LearnerState:
        """Returns the state before the first step, on the devices."""

    def compile(self, learner: "Learner", state: LearnerState, dataset: Dataset) -> Iterate:
        """Compiles one agent step of every environment, which ends with `Learner.earn`."""


class Learner:
    """Defines and compiles the pure steps of training. It holds no state, and making one compiles nothing.

    `explore`, `store`, `earn`, `learn` and `update` work on one device's part of the state.

    Args:
        config: The run's length, and its pace of updates.
        replay: The capacity of replay, and how it builds batches.
        spec: The environment's shapes.
        source: Where experience comes from.
        agent: What acts and learns.
        devices: The devices that share the environments and each batch.
        seeds: One seed, or several that each train a run of their own in the same programs.
    """

    def __init__(
        self,
        config: LearnerConfig,
        replay: ReplayConfig,
        spec: EnvSpec,
        source: Source,
        agent: Agent,
        devices: Devices,
        seeds: Sequence[int],
    ) -> None:
        self.config, self.spec, self.source, self.agent = config, spec, source, agent
        self.devices, self.seeds = devices, tuple(seeds)
        self.iteration_frames = config.num_envs * config.action_repeat
        self.iterations = math.ceil(config.total_frames / self.iteration_frames)
        self.total_agent_steps = self.iterations * config.num_envs
        self.total_names = ("task_reward", "diverged", "updates", *agent.metric_names)
        self.ratio = fractions.Fraction(config.updates_per_agent_step * config.num_envs).limit_denominator(
            10_000
        )
        if not self.ratio:
            raise UserError(
                f"updates_per_agent_step {config.updates_per_agent_step} rounds to no update at all; "
                f"raise it to at least {1e-4 / config.num_envs:.3g}"
            )
        self.block_updates = self.ratio.numerator if self.ratio.denominator == 1 else 1
        """How many updates one call of `learn` makes: all of an iteration's, if that is a whole number."""
        self.replay = self._sized_replay(replay)
        self.init_agent = jax.jit(agent.init)  # So that it is traced once, for its size and for the start.
        self._check_division()

    def start(self) -> LearnerState:
        """Returns the state before the first step. Each array has a leading axis of devices or seeds."""
        total = self.devices.put(np.full(self.devices.local_count, self.total_agent_steps, np.int32))
        return self.source.start(self)._replace(total_agent_steps=total)

    def compile(
        self, state: LearnerState, dataset: Dataset, meanwhile: Callable[[], None] | None = None
    ) -> Iterate:
        """Compiles an iteration: one agent step of every environment, and the updates that it earns.

        The host reads how many are due, and queues them without waiting. A loop whose length the device
        computed would hold the host for each of its turns on a GPU, and so keep it from the physics. Once
        every iteration earns the same number, they are queued first, so that the device is never idle.

        `meanwhile` is other work to do while the updates compile.
        """
        devices, collect = self.devices, self.source.compile(self, state, dataset)
        blank = np.zeros((devices.local_count, len(self.total_names)), np.float32)
        mapped = devices.map(self.learn, donate=(0,))
        learn = devices.compile(mapped, state._replace(host=None), dataset, blank, meanwhile=meanwhile)

        steady_credit = None
        """The very array that the last iteration returned, if the next is known to earn one block."""

        def iterate(state: LearnerState, dataset: Dataset) -> tuple[LearnerState, Array]:
            nonlocal steady_credit
            is_steady = state.credit is steady_credit
            collected, earned = collect(state, dataset)
            state, totals = collected._replace(host=None), earned
            if is_steady:
                state, totals = learn(state, dataset, totals)
            counts = dict(zip(self.total_names, np.max(devices.each(earned), axis=0), strict=True))
            blocks = round(counts["updates"]) // self.block_updates
            for _ in range(blocks - is_steady):
                state, totals = learn(state, dataset, totals)
            # Diverged steps are not stored, so any seed's can empty its replay, which pauses the updates.
            will_repeat = blocks and self.ratio.denominator == 1 and not counts["diverged"]
            steady_credit = state.credit if will_repeat else None
            return state._replace(host=collected.host), totals

        return iterate

    def pretrain(self, state: LearnerState, dataset: Dataset) -> Iterator[LearnerState]:
        """Yields the state after each of the agent's updates on the demonstrations alone."""

        def step(agent: PyTree, key: Array, count: Array, expert: Dataset) -> PyTree:
            key = jax.random.fold_in(jax.random.fold_in(key, _PRETRAINING), count)
            return self.agent.pretrain(agent, key, expert)

        counts = np.zeros(self.devices.local_count, np.int32)
        program = self.devices.compile(
            self.devices.map(step, donate=(0,)), state.agent, state.key, counts, dataset
        )
        for count in range(self.agent.pretrain_updates):
            state = state._replace(
                agent=jax.block_until_ready(program(state.agent, state.key, counts + count, dataset))
            )
            yield state

    def trace_agent(self, dataset: Dataset) -> None:
        """Traces every function of the agent without running it, so that a fault in one shows at once."""

        def iteration(key: Array, dataset: Dataset) -> None:
            envs, agent = self.config.num_envs // self.devices.count, self.init_agent(key)
            self.agent.act(self.agent.policy(agent), self.spec.blank())
            seen, numbers = self.spec.blank(envs), jnp.zeros(envs)
            env = EnvState(None, seen if self.spec.goal is None else seen.observation, None)
            state = self.first_state(key, env if self.source.plays else None)._replace(agent=agent)
            self.agent.pretrain(state.agent, key, dataset)
            if self.source.plays:
                state, action = self.explore(state, seen)
                states, never = jnp.zeros((envs, 2, self.spec.state_dim + self.replay.pose_dim)), numbers > 0
                step = Transition(
                    action,
                    numbers,
                    env.observation,
                    never,
                    newest_image(env.observation),
                    never,
                    never,
                    states,
                )
                state, _ = self.store(state, env, step, dataset)
            self.update(state, dataset)

        jax.eval_shape(self.devices.map(iteration), self.first_keys(), self.devices.replicate(dataset))

    def first_keys(self) -> Array:
        """Returns the seeds' keys, on the devices."""
        return self.devices.replicate(*map(jax.random.PRNGKey, self.seeds))

    def first_state(self, key: Array, env: EnvState | None) -> LearnerState:
        """Returns one device's state before its first step, with the agent's key in the agent's place.

        `with_agents` then makes the agent, and `start` gives the state the run's length.
        """
        (key, agent_key), zero = jax.random.split(key), jnp.zeros((), jnp.int32)
        replay = env and self.replay.init(newest_image(env.observation), self.spec.action_dim)
        state = LearnerState(key, agent_key, env, replay, zero, zero, zero, total_agent_steps=zero + 1)
        if not (replay and self.spec.terminates):
            return state
        blank = jnp.zeros(len(replay.steps), jnp.float32)
        return state._replace(returns=Returns(blank, jnp.zeros_like(replay.steps), blank + np.nan))

    def with_agents(self, state: LearnerState) -> LearnerState:
        """Returns the devices' `first_state` with a new agent for each seed.

        They are made in turn, since the batched QRs of orthogonal weights can deadlock a CPU's thread pool.
        """
        agents = (call_by_parts(self.init_agent, key) for key in self.devices.each(state.agent))
        return state._replace(agent=self.devices.replicate(*agents))

    @jax.named_scope("explore")
    def explore(self, state: LearnerState, seen: PyTree) -> tuple[LearnerState, Array]:
        """Returns the state with its key advanced, and noisy actions, (E, A), for the agent's inputs."""
        key, action_key = jax.random.split(state.key)
        return state._replace(key=key), self.agent.explore(state.agent, action_key, seen, self._clock(state))

    @jax.named_scope("store")
    def store(
        self, state: LearnerState, env: EnvState, step: Transition, dataset: Dataset
    ) -> tuple[LearnerState, Array]:
        """Adds a step to replay, and moves the state on to `env`.

        It returns the state and, for the log, the task's mean reward and the count of diverged environments,
        (2,).
        """
        first = self.replay.episode_first_step(state.replay)
        steps = Steps(state.env.observation, step.action, step.next_observation, state.replay.steps - first)
        stored = step._replace(reward=self.agent.reward_to_store(state.agent, steps, step.reward))
        replay = self.replay.add(state.replay, stored)
        if self.agent.scores_episodes:
            replay = self._scored(state.agent, replay, first, step.ended, dataset)
        if state.returns:
            state = state._replace(returns=self._tallied(state.returns, step, first, steps.time))
        state = state._replace(env=env, replay=replay, agent_steps=state.agent_steps + self.config.num_envs)
        reward = jnp.where(step.diverged, 0, step.reward).mean()
        return state, jnp.stack([reward, step.diverged.sum() * self.devices.count])

    def earn(self, state: LearnerState, collected: Array) -> tuple[LearnerState, Array]:
        """Counts the updates that an iteration earns, and starts its totals from what `store` returned."""
        credit = state.credit + self._is_warm(state) * self.ratio.numerator
        block_credit = self.block_updates * self.ratio.denominator
        blocks = jnp.maximum(credit // block_credit, 0)
        due = self.devices.least(blocks) * self.block_updates
        totals = jnp.hstack([self.devices.mean(collected), due, jnp.zeros(len(self.agent.metric_names))])
        return state._replace(credit=credit - blocks * block_credit), totals

    def learn(self, state: LearnerState, dataset: Dataset, totals: Array) -> tuple[LearnerState, Array]:
        """Makes `block_updates` updates, and adds their metrics to the totals that `earn` started."""
        state, values = jax.lax.scan(
            lambda state, _: self.update(state, dataset), state, length=self.block_updates
        )
        first_metric = len(totals) - len(self.agent.metric_names)
        return state, totals.at[first_metric:].add(self.devices.mean(values.sum(axis=0)))

    def update(self, state: LearnerState, dataset: Dataset) -> tuple[LearnerState, Array]:
        """Makes one update on a fresh batch. Returns the state, and a value for each of `metric_names`."""
        key, batch_key, update_key = jax.random.split(state.key, 3)
        batch = self.sample(state, batch_key, dataset)
        agent, metrics = self.agent.update(state.agent, update_key, batch, dataset, self._clock(state))
        if missing := [name for name in self.agent.metric_names if name not in metrics]:
            raise UserError(f"the agent's update returns no {', '.join(missing)}; mend its metric_names")
        values = jnp.array([metrics[name] for name in self.agent.metric_names], jnp.float32)
        return state._replace(key=key, agent=agent, updates=state.updates + 1), values

    @jax.named_scope("sample")
    def sample(self, state: LearnerState, key: Array, dataset: Dataset) -> Any:
        """Returns one device's rows of a batch, or None in a run that has no transitions."""
        key, rows = self.own_key(key), self.config.batch_size // self.devices.count
        if isinstance(dataset, ReplayState):
            return dataclasses.replace(self.replay, rows=dataset.position.shape[1]).sample(dataset, key, rows)
        return state.replay and self.replay.sample(state.replay, key, rows)

    def own_key(self, key: Array) -> Array:
        """Returns a key that differs on each device."""
        return jax.random.fold_in(key, self.devices.index())

    @jax.named_scope("score_episodes")
    def _scored(
        self, agent: PyTree, replay: ReplayState, first: Array, ended: Array, expert: Dataset
    ) -> ReplayState:
        """Writes the agent's scores over the rewards of each episode that has just ended."""
        most, lengths = self.spec.episode_steps, replay.steps - first
        (envs,) = jnp.nonzero(is_due := ended & (lengths > 0), size=len(ended))

        def score(count: Array, rewards: Array) -> Array:
            env, offsets = envs[count], jnp.arange(most)
            episode = self.replay.episode(replay, env, first[env], lengths[env], most)
            rows = jnp.where(
                offsets < lengths[env], (first[env] + offsets) % self.replay.rows, self.replay.rows
            )
            return rewards.at[env, rows].set(
                self.agent.score_episode(agent, episode, lengths[env], expert), mode="drop"
            )

        return replay._replace(reward=jax.lax.fori_loop(0, is_due.sum(), score, replay.reward))

    def _tallied(self, returns: Returns, step: Transition, first: Array, time: Any) -> Returns:
        """Adds a step, which comes `time` steps after its episode's `first`.

        An episode is whole unless its physics diverged, or it is a first one that its head start cut short.
        """
        limit = self.spec.episode_steps
        heads = jnp.int32(head_starts(self.config.num_envs, limit)).reshape(self.devices.count, -1)
        so_far, steps = returns.so_far + step.reward, returns.steps + 1
        is_cut = (first == 0) & (steps < limit) & (steps + heads[self.devices.index()] >= limit)
        is_whole = step.ended & ~step.diverged & (step.terminated | ~is_cut) & (returns.steps == time)
        latest = jnp.where(is_whole, so_far, returns.latest)
        return Returns(jnp.where(step.ended, 0, so_far), jnp.where(step.ended, 0, steps), latest)

    def _is_warm(self, state: LearnerState) -> Array:
        if not self.source.plays:
            return jnp.bool_(True)
        is_filled = self.devices.mean(jnp.float32(self.replay.is_empty(state.replay))) == 0
        played = (state.agent_steps - self.config.num_envs) * self.config.action_repeat
        return is_filled & (played >= self.config.warmup_frames)

    def _clock(self, state: LearnerState) -> Clock:
        progress = state.agent_steps / state.total_agent_steps
        return Clock(state.agent_steps, self.devices.least(state.updates), progress)

    def _sized_replay(self, config: ReplayConfig) -> Replay:
        spec, rows = self.spec, config.replay_agent_steps // config.num_envs
        if self.agent.scores_episodes and rows < (least := 2 * (spec.episode_steps + 1) + config.frame_stack):
            raise UserError(
                "this method scores whole episodes, so replay must hold two of each environment; "
                f"set --config.replay_agent_steps to at least {least * config.num_envs}"
            )
        return Replay(
            # Every step may also start an episode.
            rows=min(rows, 2 * self.iterations + config.frame_stack + 2),
            frame_stack=config.frame_stack,
            n_step=config.n_step,
            discount=config.discount,
            image_shape=jax.tree.map(lambda x: x.shape[1:], spec.observation),
            goal_shape=None if spec.goal is None else spec.goal.shape[1:],
            state_dim=spec.state_dim,
            whole_episodes=self.agent.scores_episodes,
            terminates=spec.terminates,
            recency=config.replay_recency,
            pose_dim=looks.pose_dim if (looks := self.source.env.environment.looks) else 0,
        )

    def _check_division(self) -> None:
        count, parts = self.devices.count, self.agent.batch_multiple
        why = " (the reward model takes half of each one's rows)" if parts == 2 else ""
        for name, multiple, reason in [("batch_size", count * parts, why), ("num_envs", count, "")]:
            if (size := getattr(self.config, name)) % multiple:
                raise UserError(
                    f"{name} {size} does not divide among {count} device(s){reason}; "
                    f"set --config.{name} to a multiple of {multiple}, or change --config.num_devices"
                )


def choose_devices(config: LearnerConfig, seeds_at_once: int = 0) -> Devices:
    """Returns the devices that the config asks for, or one device for any `seeds_at_once` above 0."""
    available = jax.device_count()
    count = 1 if seeds_at_once else config.num_devices or available
    if count > available:
        raise UserError(
            f"num_devices is {count} but JAX sees {available}; lower it, or set it to 0 to use all"
        )
    if count % jax.process_count():
        raise UserError(
            f"num_devices {count} does not divide among {jax.process_count()} hosts; set it to 0 to use all"
        )
    return Devices(count, seeds_at_once or 1)
