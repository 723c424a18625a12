"""One iteration of training on every device: act, step, draw, store and update."""

import abc
import fractions
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cail_jax import hosts
from cail_jax.data.replay import Replay, ReplayState
from cail_jax.envs.vector import EnvState, VectorEnv, head_starts
from cail_jax.methods import get_method
from cail_jax.parallel import Devices, host_memory_bytes
from cail_jax.training.evaluate import Episodes, Evaluator
from cail_jax.types import (
    Aimed,
    Array,
    Clock,
    ExpertImages,
    HasState,
    PyTree,
    Simulator,
    Transition,
    UserError,
)

_REPLAY_SHARE = 0.8
_PIECE_BYTES = 2**26


class LearnerState(NamedTuple):
    """All that changes on the devices. `env` and `replay` differ between them; the rest does not."""

    key: Array
    agent: PyTree
    env: Any
    """An `EnvState`, or None for a learner that does not play."""
    replay: Any
    """Likewise a `ReplayState`."""
    agent_steps: Array
    updates: Array
    credit: Array
    """The updates that are owed, in units of the update ratio's denominator. Below 0 while replay refills."""


Given = ExpertImages | ReplayState | None
"""What a run reads and never changes: demonstrations, or the transitions to learn from offline."""

Iterate = Callable[[LearnerState, Given], tuple[LearnerState, Array]]
"""One agent step of every environment and the updates that it earns. Also returns `Learner.total_names`."""


class Learner(abc.ABC):
    """The parts of an iteration that do not depend on where the physics runs. Making one compiles nothing.

    Given `seeds`, it trains a run for each in one program on one device, in place of the config's seed.
    """

    plays = True
    """Whether it steps environments to learn."""

    def __init__(
        self,
        config: ConfigDict,
        action_dim: int,
        episode_frames: int,
        seeds: Sequence[int] = (),
        state_dim: int = 0,
    ) -> None:
        method = get_method(config.method)
        self.config, self.seeds = config, tuple(seeds) or (config.seed,)
        self.devices = _devices(config, seeds, halves=method.learns_reward)
        self.action_dim, self.episode_steps = action_dim, episode_frames // config.action_repeat
        self.state_dim = state_dim if config.critic_input == "state" else 0
        self.agent = method.agent(config, action_dim, self.devices, self.state_dim)
        self.iteration_frames = config.num_envs * config.action_repeat
        self.iterations = math.ceil(config.total_frames / self.iteration_frames)
        self._ratio = fractions.Fraction(config.updates_per_agent_step * config.num_envs).limit_denominator(
            10_000
        )
        self.total_names = ("task_reward", "diverged", "updates", *self.agent.metric_names)

    @abc.abstractmethod
    def start(self) -> LearnerState: ...

    @abc.abstractmethod
    def compile(self, state: LearnerState, expert: Given) -> Iterate: ...

    @abc.abstractmethod
    def evaluator(self, episodes: int, policy: PyTree) -> Callable[..., Episodes]: ...

    @abc.abstractmethod
    def seen_spec(self) -> PyTree:
        """Of what the agent sees of one environment."""

    @functools.cached_property
    def _spec(self) -> Aimed:
        with jax.core.eval_context():  # It may first be asked for inside a trace.
            seen = self.seen_spec()
        return seen if isinstance(seen, Aimed) else Aimed(seen, None)

    def check_room(self) -> None:
        """Refuses a replay that would leave the devices too little memory for anything else."""
        if not self.plays:
            return
        config, spec, memory = self.config, self._spec.observation, self.devices.memory_bytes()
        replay, image_bytes = self._replay(), math.prod(spec.shape[2:]) * spec.dtype.itemsize
        row_bytes = len(self.seeds) * config.num_envs * replay.row_bytes(image_bytes, self.action_dim)
        # A save copies replay to the host, and gathering rows from other hosts copies it again.
        copies = 1 + (jax.process_count() > 1)
        if jax.default_backend() == "cpu":
            room = int(_REPLAY_SHARE * memory) // (1 + copies * (self.devices.count > 1))
        else:
            room = int(_REPLAY_SHARE * min(memory, host_memory_bytes() // copies))
        if replay.rows * row_bytes > room:
            raise UserError(
                f"replay would take {replay.rows * row_bytes / 1e9:,.1f} GB, but there is memory to hold and "
                f"save {room / 1e9:,.1f}; set --config.replay_agent_steps to at most "
                f"{room // row_bytes * config.num_envs}, or use smaller images"
                + f" or fewer than {len(self.seeds)} seeds"
                * (len(self.seeds) > 1)
            )

    def snapshots(self, state: LearnerState) -> list[dict[str, PyTree]]:
        """All that each run goes on from, as host arrays that fit any number of devices, hosts and runs."""
        common = self.devices.each(state._replace(env=None, replay=None))
        sharded = hosts.gather(self.devices.join({"env": state.env, "replay": state.replay}))
        return [{"common": one, "sharded": rows} for one, rows in zip(common, sharded, strict=True)]

    def restore(self, state: LearnerState, snapshots: list[dict[str, PyTree]]) -> LearnerState:
        """Writes the images over those of `state`, from `start`, so that replay is never held twice."""

        def to_devices(trees: Iterable[PyTree]) -> PyTree:
            return self.devices.put(self.devices.split(*map(hosts.own, trees)))

        common = self.devices.replicate(*(each["common"] for each in snapshots))
        if not self.plays:
            return common
        env, replays = ([each["sharded"][name] for each in snapshots] for name in ("env", "replay"))
        images, rows = state.replay.images, state.replay.images.shape[2]
        size = min(rows, max(1, _PIECE_BYTES * rows // images.nbytes))
        write = self.devices.map(functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1), donate=(0,))
        for first in (*range(0, rows - size, size), rows - size):
            piece = to_devices(replay.images[:, first : first + size] for replay in replays)
            images = jax.block_until_ready(write(images, piece, np.full(len(images), first)))
        replay = to_devices(replay._replace(images=None) for replay in replays)
        return common._replace(env=to_devices(env), replay=replay._replace(images=images))

    def extend(
        self, state: LearnerState, agents: Sequence[PyTree], env_frames: int, updates: int
    ) -> LearnerState:
        """Puts each run's trained agent into `state`, from `start`. Replay gets a warm-up to refill."""
        config, waits = self.config, self.plays * (self.config.warmup_frames // self.iteration_frames)
        counts = env_frames // config.action_repeat, updates, max(-waits * self._ratio.numerator, -(2**30))
        keys = (jax.random.fold_in(jax.random.PRNGKey(seed), env_frames) for seed in self.seeds)
        common = (
            LearnerState(key, agent, None, None, *map(jnp.int32, counts))
            for key, agent in zip(keys, agents, strict=True)
        )
        return self.devices.replicate(*common)._replace(env=state.env, replay=state.replay)

    def update(self, state: LearnerState, expert: Given) -> tuple[LearnerState, Array]:
        """One update on a fresh batch. Also returns the agent's metrics."""
        key, batch_key, update_key = jax.random.split(state.key, 3)
        batch = self._batch(state, batch_key, expert)
        agent, metrics = self.agent.update(state.agent, update_key, batch, expert, self._clock(state))
        values = jnp.stack([metrics[name] for name in self.agent.metric_names])
        return state._replace(key=key, agent=agent, updates=state.updates + 1), values

    def _first_keys(self) -> Array:
        return self.devices.replicate(*map(jax.random.PRNGKey, self.seeds))

    def _first_agent(self, key: Array, seen: PyTree) -> PyTree:
        # Orthogonal weights take a QR each, and batched ones side by side deadlock a CPU's thread pool.
        return self.devices.in_turn(self.agent.init)(key, seen)

    def _first_state(self, key: Array, env: EnvState) -> LearnerState:
        key, agent_key = jax.random.split(key)
        replay = self._replay().init(env.observation[:, -1], self.action_dim)
        zero = jnp.zeros((), jnp.int32)
        return LearnerState(key, self._first_agent(agent_key, self._seen(env)), env, replay, zero, zero, zero)

    @jax.named_scope("explore")
    def _explore(self, state: LearnerState) -> tuple[LearnerState, Array]:
        key, action_key = jax.random.split(state.key)
        action = self.agent.explore(state.agent, action_key, self._seen(state.env), self._clock(state))
        return state._replace(key=key), action

    @jax.named_scope("store")
    def _store(self, state: LearnerState, env: EnvState, step: Transition) -> tuple[LearnerState, Array]:
        """Also returns, for the log alone, the task's mean reward and how many environments diverged."""
        stored = step._replace(reward=self.agent.reward_to_store(state.agent, state.env.observation, step))
        replay = self._replay().add(state.replay, stored)
        state = state._replace(env=env, replay=replay, agent_steps=state.agent_steps + self.config.num_envs)
        reward = jnp.where(step.diverged, 0, step.reward).mean()
        return state, jnp.stack([reward, step.diverged.sum() * self.devices.count])

    def _learn(self, state: LearnerState, expert: Given, collected: Array) -> tuple[LearnerState, Array]:
        credit = state.credit + self._is_warm(state) * self._ratio.numerator
        due = jnp.maximum(credit // self._ratio.denominator, 0)
        credit, due = credit - due * self._ratio.denominator, self.devices.least(due)

        def update(_: Array, carry: tuple[LearnerState, Array]) -> tuple[LearnerState, Array]:
            state, values = self.update(carry[0], expert)
            return state, carry[1] + values

        # The count is a run-time value, so the warm-up needs no program of its own.
        state, totals = jax.lax.fori_loop(0, due, update, (state, jnp.zeros(len(self.agent.metric_names))))
        return state._replace(credit=credit), self.devices.mean(jnp.hstack([collected, due, totals]))

    def _is_warm(self, state: LearnerState) -> Array:
        config, replay = self.config, self._replay()
        is_filled = self.devices.mean(jnp.float32(replay.is_empty(state.replay))) == 0
        return is_filled & (
            (state.agent_steps - config.num_envs) * config.action_repeat >= config.warmup_frames
        )

    @jax.named_scope("sample")
    def _batch(self, state: LearnerState, key: Array, expert: Given) -> PyTree:
        rows = self.config.batch_size // self.devices.count
        return self._replay().sample(state.replay, self._own(key), rows)

    def _seen(self, env: EnvState) -> Array | Aimed:
        return env.observation

    def _replay(self) -> Replay:
        config, (observation, goal) = self.config, self._spec
        # Every step may also start an episode.
        rows = min(config.replay_agent_steps // config.num_envs, 2 * self.iterations + config.frame_stack + 2)
        shapes = observation.shape[2:], None if goal is None else goal.shape[2:]
        return Replay(rows, config.frame_stack, config.n_step, config.discount, *shapes, self.state_dim)

    def _own(self, key: Array) -> Array:
        return jax.random.fold_in(key, self.devices.index())

    def _clock(self, state: LearnerState) -> Clock:
        progress = state.agent_steps / (self.iterations * self.config.num_envs)
        return Clock(state.agent_steps, self.devices.least(state.updates), progress)


class DeviceLearner(Learner):
    """With the simulator on the device too, an iteration is one program and the host only queues it."""

    def __init__(self, config: ConfigDict, simulator: Simulator, seeds: Sequence[int] = ()) -> None:
        state_dim, state_of = (
            (simulator.state_dim, simulator.state) if isinstance(simulator, HasState) else (0, None)
        )
        super().__init__(config, simulator.action_dim, simulator.episode_frames, seeds, state_dim)
        self.env = VectorEnv(
            simulator,
            config.action_repeat,
            config.frame_stack,
            self.devices.in_any_run,
            state_of if self.state_dim else None,
        )
        self.iterate = self.devices.map(self._iterate, donate=(0,))

    def start(self) -> LearnerState:
        return self.devices.map(self._init)(self._first_keys())

    def compile(self, state: LearnerState, expert: Given) -> Iterate:
        return self.devices.compile(self.iterate, state, expert)

    def evaluator(self, episodes: int, policy: PyTree) -> Evaluator:
        return Evaluator(self.env, self.agent, episodes, policy)

    def seen_spec(self) -> PyTree:
        return self.env.spec()

    def collect(self, state: LearnerState) -> tuple[LearnerState, Array]:
        state, action = self._explore(state)
        key, env_key = jax.random.split(state.key)
        return self._store(state._replace(key=key), *self.env.step(state.env, self._own(env_key), action))

    def _seen(self, env: EnvState) -> Array | Aimed:
        return self.env.seen(env)

    def _init(self, key: Array) -> LearnerState:
        key, env_key = jax.random.split(key)
        elapsed = jnp.int32(head_starts(self.config.num_envs, self.episode_steps))
        own = elapsed.reshape(self.devices.count, -1)[self.devices.index()]
        return self._first_state(key, self.env.reset(self._own(env_key), len(own))._replace(elapsed=own))

    def _iterate(self, state: LearnerState, expert: Given) -> tuple[LearnerState, Array]:
        state, collected = self.collect(state)
        return self._learn(state, expert, collected)


def _devices(config: ConfigDict, seeds: Sequence[int], *, halves: bool) -> Devices:
    available = jax.device_count()
    count = 1 if seeds else config.num_devices or available
    if count > available:
        raise UserError(
            f"num_devices is {count} but JAX sees {available}; lower it, or set it to 0 to use all"
        )
    if count % jax.process_count():
        raise UserError(
            f"num_devices {count} does not divide among {jax.process_count()} hosts; set it to 0 to use all"
        )
    why = " (the discriminator takes half of each one's rows)" if halves else ""
    for name, multiple, reason in [("batch_size", count * (1 + halves), why), ("num_envs", count, "")]:
        if config[name] % multiple:
            raise UserError(
                f"{name} {config[name]} does not divide among {count} device(s){reason}; "
                f"set --config.{name} to a multiple of {multiple}, or change --config.num_devices"
            )
    return Devices(count, len(seeds) or 1)
