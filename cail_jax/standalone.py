"""A method's update steps, for a loop and a replay buffer of the user's own (docs/python.md)."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from cail_jax.agents.agent import Agent
from cail_jax.demos.expert import Expert
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.methods.configs import DEFAULTS, check_read, config_of
from cail_jax.methods.method import Method, Setup
from cail_jax.methods.registry import get_method, locate_method, method_name
from cail_jax.parallel import ONE_DEVICE, Devices
from cail_jax.render.camera import to_grey
from cail_jax.runs.migrate import explaining_removed_fields
from cail_jax.scripts import blaming
from cail_jax.types import Array, Batch, Clock, GoalObservation, Goals, Metrics, PyTree, Steps


class AgentState(NamedTuple):
    """The state of an agent from `make_agent`."""

    weights: PyTree
    """What a run's checkpoint calls `agent`: all the weights and the optimisers' states."""
    updates: Array
    """How many updates there have been. The schedules follow from it."""


@explaining_removed_fields()
def make_agent(
    method: str | os.PathLike[str] | Method,
    observation_shape: Any,
    action_dim: int,
    preset: str = "quick",
    *,
    axis_name: str | None = None,
    optimiser: optax.GradientTransformation | None = None,
    goal_shape: Sequence[int] | None = None,
    state_dim: int = 0,
    episode_steps: int = 0,
    **fields: Any,
) -> "StandaloneAgent":
    """Returns the pure functions of a method, which is a name, a `.py` file or a `Method`.

    `observation_shape` is (K, H, W, C) for a stack of uint8 images, (K, n) or (n,) for floats, or a dict of
    those. Given `axis_name`, `update` runs under `pmap` with that name. Other keywords are config fields,
    and one that the method does not read is refused. `encoder` may also be any Flax module.

    For example:

        agent = make_agent("cail", observation_shape=(3, 42, 42, 3), action_dim=2, batch_size=32)
        state, metrics = jax.jit(agent.update)(agent.init(key), key, batch, expert)
    """
    shapes = _shapes(observation_shape)
    if not isinstance(action_dim, int | np.integer) or action_dim < 1:
        raise UserError(f"action_dim must be a whole number above 0, not {action_dim!r}")
    images = [x.shape for x in jax.tree.leaves(shapes) if x.ndim == 4]
    implied: dict[str, Any] = {"observation": "pixels" if images else "state"}
    if images:
        implied["image_size"] = min(min(shape[1:3]) for shape in images)
    for name in implied.keys() & fields.keys():
        if str(fields[name]) != str(implied[name]):
            raise UserError(
                f"observation_shape {observation_shape} contradicts {name}={fields[name]}; leave that out"
            )
    task = fields.pop("task", DEFAULTS["task"])
    found, config = _configured(method, task, preset, fields, implied)
    method, needs = method_name(config.method), found.needs
    if config.init or config.get("random_looks"):
        raise UserError("make_agent has no run folder and no model to draw; leave out init and random_looks")
    if config.get("reward_timing") == "collect":
        raise UserError("make_agent scores each batch as it is given; leave out reward_timing")
    if config.get("critic_input") == "state" and state_dim < 1:
        raise UserError(f"the critics of {method} read the simulator's state; give its length as state_dim")
    if needs.goals and isinstance(shapes, dict):
        raise UserError(f"{method} takes one array as its observation, not a dict")
    goal = None
    if needs.goals:
        goal = jax.ShapeDtypeStruct((1, *(goal_shape or shapes.shape[1:])), shapes.dtype)
    given = EnvSpec(shapes, int(action_dim), episode_steps or 1000 // config.action_repeat, goal, state_dim)
    return StandaloneAgent(found, config, given, axis_name, optimiser)


def _configured(
    method: Any, task: str, preset: str, fields: dict[str, Any], implied: Mapping[str, Any]
) -> tuple[Method, ConfigDict]:
    """Returns the method, with any module in `fields` as its encoder, and its config."""
    if not isinstance(method, str | os.PathLike | Method):
        raise UserError(f"a method must be a name, a .py file or a cail_jax.methods.Method, not {method!r}")
    own = {} if isinstance(fields.get("encoder", ""), str) else {"encoder": fields.pop("encoder")}
    name = "the method" if isinstance(method, Method) else locate_method(os.fspath(method))
    with blaming(name):
        found = dataclasses.replace(method if isinstance(method, Method) else get_method(name), **own)
        config = config_of(found, name, task, preset, fields, implied)
    if not isinstance(method, Method):
        check_read([name], [task], fields)
    elif unread := [field for field in fields if field not in config]:
        raise UserError(f"the method does not read {', '.join(unread)}; leave that out")
    return found, config


class StandaloneAgent:
    """A method's pure functions, which work under `jit` and `vmap`. Arrays have a leading batch axis."""

    def __init__(
        self,
        method: Method,
        config: ConfigDict,
        given: EnvSpec,
        axis_name: str | None,
        optimiser: optax.GradientTransformation | None,
    ) -> None:
        self.config, self._given, self._axis_name, self._optimiser = config, given, axis_name, optimiser
        self._method, self._n_step = method, config.get("n_step", 1)
        observation, goal = jax.tree.map(
            lambda x: jax.eval_shape(self._as_seen, x), (given.observation, given.goal)
        )
        self._spec = dataclasses.replace(given, observation=observation, goal=goal)
        self._agent = self._on(ONE_DEVICE)
        # Orthogonal weights take a QR each, and batched ones side by side deadlock a CPU's thread pool.
        self._init = jax.jit(jax.custom_batching.sequential_vmap(self._agent.init))
        self.pretrain_updates = self._agent.pretrain_updates

    def init(self, key: Array) -> AgentState:
        """Returns the state of an agent that has learned nothing."""
        return AgentState(self._init(key), jnp.zeros((), jnp.int32))

    def act(self, state: AgentState, observations: PyTree, goals: Any = None) -> Array:
        """Returns actions in [-1, 1], (B, action_dim), without noise."""
        return self._agent.act(self._agent.policy(state.weights), self._seen(observations, goals))

    def explore(self, state: AgentState, key: Array, observations: PyTree, goals: Any = None) -> Array:
        """Returns actions with the config's noise. They are uniform until the first update."""
        return self._agent.explore(state.weights, key, self._seen(observations, goals), self._clock(state))

    def update(
        self, state: AgentState, key: Array, batch: Any, expert: Mapping[str, Any] | None = None
    ) -> tuple[AgentState, Metrics]:
        """Learns from a batch of transitions, and from rows that it draws from `expert`.

        `batch` is what `Replay.sample` returns, or a dict of `observation`, `action`, `next_observation`,
        `discount` and whatever else the method reads. `expert` is a dict of `observation` and the like.
        """
        devices = self._devices()
        agent = self._on(devices)
        rows: Any = self._batch(batch, devices) if self._method.needs.play else None
        if rows and devices.count > 1 and len(rows.action) % agent.batch_multiple:
            raise ValueError(f"each device's batch must have a multiple of {agent.batch_multiple} rows")
        weights, metrics = agent.update(
            state.weights, key, rows, self._expert(expert, devices), self._clock(state)
        )
        return AgentState(weights, state.updates + 1), devices.mean(metrics)

    def pretrain(self, state: AgentState, key: Array, expert: Mapping[str, Any]) -> AgentState:
        """Learns from demonstrations alone. Call it `pretrain_updates` times before the first `update`."""
        devices = self._devices()
        return state._replace(
            weights=self._on(devices).pretrain(state.weights, key, self._expert(expert, devices))
        )

    def score_episode(
        self, state: AgentState, episode: Mapping[str, Any], expert: Mapping[str, Any]
    ) -> Array:
        """Returns the `reward` to store for each step, given one whole episode and one demonstration."""
        if not self._agent.scores_episodes:
            raise ValueError(f"{method_name(self.config.method)} scores no episodes")
        steps = self._steps(episode, "episode", ["next_observation", "action"])
        length = len(steps.action)
        steps = steps._replace(time=jnp.arange(length))
        return self._agent.score_episode(
            state.weights, steps, jnp.int32(length), self._expert(expert, ONE_DEVICE)
        )

    def _devices(self) -> Devices:
        if self._axis_name is None:
            return ONE_DEVICE
        return Devices(jax.lax.axis_size(self._axis_name), axis=self._axis_name)

    def _on(self, devices: Devices) -> Agent:
        return self._method.agent(Setup(self.config, self._spec, devices, self._optimiser))

    def _clock(self, state: AgentState) -> Clock:
        """Returns where the command's learner would be after as many updates."""
        config = self.config
        warmup = config.warmup_frames / config.action_repeat if self._method.needs.play else 0
        agent_steps = warmup + state.updates / config.updates_per_agent_step
        progress = jnp.minimum(agent_steps * config.action_repeat / config.total_frames, 1)
        random_steps = config.get("random_agent_steps", 0)
        explored = jnp.where(state.updates > 0, jnp.maximum(agent_steps, random_steps), 0)
        return Clock(explored, state.updates, progress)

    def _as_seen(self, x: Array) -> Array:
        return to_grey(x) if self.config.grey and x.dtype == jnp.uint8 and x.shape[-1] == 3 else x

    def _checked(self, name: str, value: PyTree, like: PyTree) -> PyTree:
        def one(like: jax.ShapeDtypeStruct, x: Any) -> Array:
            x = jnp.asarray(x)
            if like.shape[0] == 1 and x.shape[1:] == like.shape[1:]:
                x = x[:, None]
            if x.shape[1:] != like.shape or (like.dtype == jnp.uint8 and x.dtype != jnp.uint8):
                raise ValueError(
                    f"{name} must be a batch of {like.dtype}{list(like.shape)}, not {x.dtype}{list(x.shape)}"
                )
            return self._as_seen(x.astype(like.dtype))

        return jax.tree.map(one, like, value)

    def _seen(self, observations: PyTree, goals: Any) -> PyTree:
        seen = self._checked("observations", observations, self._given.observation)
        if (goals is None) != (self._given.goal is None):
            raise ValueError(f"{self.config.method} takes {'goals too' if goals is None else 'no goals'}")
        return (
            seen if goals is None else GoalObservation(seen, self._checked("goals", goals, self._given.goal))
        )

    def _get(self, rows: Mapping[str, Any] | None, name: str, key: str) -> Any:
        if rows is None or key not in rows:
            raise ValueError(f"{method_name(self.config.method)} needs {name}[{key!r}]")
        if key.endswith("observation"):
            return self._checked(f"{name}[{key!r}]", rows[key], self._given.observation)
        count = len(jax.tree.leaves(rows["observation"])[0])
        widths = {"action": self._given.action_dim} | dict.fromkeys(
            ["state", "next_state"], self._given.state_dim
        )
        if jnp.shape(rows[key]) != (shape := (count, widths[key]) if key in widths else (count,)):
            raise ValueError(f"{name}[{key!r}] must have shape {shape}, not {jnp.shape(rows[key])}")
        return jnp.asarray(rows[key], jnp.int32 if key == "time" else jnp.float32)

    def _steps(self, rows: Mapping[str, Any] | None, name: str, keys: Sequence[str]) -> Steps:
        optional = ["time"] if rows and "time" in rows else []
        steps = Steps(**{key: self._get(rows, name, key) for key in ("observation", *keys, *optional)})
        if len({len(x) for x in jax.tree.leaves(steps)}) > 1:
            raise ValueError(f"every value of {name} must have as many rows")
        return steps

    def _expert(self, rows: Mapping[str, Any] | None, devices: Devices) -> Expert | None:
        """Returns the rows as an `Expert`. Every device holds all, with each observation as one image."""
        if not (needs := self._method.needs).demos:
            return None
        keys = [
            key
            for key, is_read in [("action", needs.actions), ("next_observation", needs.whole_steps)]
            if is_read
        ]
        steps = devices.gather(self._steps(rows, "expert", keys))
        order = jnp.arange(len(jax.tree.leaves(steps)[0]))
        expert = Expert(steps.observation, order, actions=steps.action, times=steps.time)
        if rows and "discount" in rows:
            ends = devices.gather(self._get(rows, "expert", "discount")) == 0
            expert = expert._replace(terminal_share=ends.mean() / self._n_step)
        if not needs.whole_steps:
            return expert
        both = jax.tree.map(lambda *each: jnp.concatenate(each), steps.observation, steps.next_observation)
        return expert._replace(
            images=both, next_stacks=order + len(order), episodes=order[None], lengths=jnp.array([len(order)])
        )

    def _batch(self, rows: Any, devices: Devices) -> Batch:
        """Returns the rows as a `Batch`. A dict's transition is repeated as each of `n_step` steps."""
        if isinstance(rows, Batch):
            return jax.tree.map(self._as_seen, rows)
        config, needs = self.config, self._method.needs
        steps = self._steps(rows, "batch", ["action", "next_observation"])
        discount = self._get(rows, "batch", "discount")
        weights = jnp.outer(jnp.float32(config.discount) ** jnp.arange(self._n_step), jnp.ones_like(discount))
        reads_reward = self._agent.scores_episodes or not needs.takes_demos
        reward = (
            self._get(rows, "batch", "reward") / weights.sum(axis=0)
            if reads_reward
            else jnp.zeros_like(discount)
        )
        batch = Batch(
            (steps,) * self._n_step,
            jnp.broadcast_to(reward, weights.shape),
            weights,
            discount,
            discount == 0,
        )
        batch = batch._replace(terminal_share=batch.terminated.mean() / self._n_step)
        if config.get("critic_input") == "state":
            return batch._replace(
                states=jnp.stack([self._get(rows, "batch", key) for key in ("state", "next_state")])
            )
        return batch._replace(goals=self._goals(rows, steps, devices)) if needs.goals else batch

    def _goals(self, rows: Mapping[str, Any], steps: Steps, devices: Devices) -> Goals:
        """Returns a batch's goals. A row without a `goal` takes the state that the row before it led to."""
        assert self._spec.goal is not None
        count, like = len(steps.action), self._spec.goal
        following = (
            steps.next_observation[:, -1].reshape(count, -1)[:, : like.size].reshape(count, *like.shape)
        )
        rolled = jnp.roll(devices.gather(following), 1, axis=0)
        found = {
            "goal": jax.lax.dynamic_slice_in_dim(rolled, devices.index() * count, count),
            "future_goal": following,
        }
        if "future_goal" not in rows and self._agent.reads_futures:
            raise ValueError(
                f"{self.config.method} needs batch['future_goal'], a later moment of each episode"
            )
        found |= {
            key: self._checked(f"batch[{key!r}]", rows[key], self._given.goal) for key in found if key in rows
        }
        return Goals(following, found["future_goal"], found["goal"])


def _shapes(shape: Any) -> PyTree:
    if isinstance(shape, Mapping) and shape:
        return {name: _shapes(each) for name, each in shape.items()}
    is_sizes = isinstance(shape, Sequence) and all(isinstance(n, int | np.integer) and n > 0 for n in shape)
    if not is_sizes or len(shape) not in (1, 2, 4) or (len(shape) == 4 and shape[3] > 4):
        raise UserError(
            f"observation_shape must be (K, H, W, C) for K images of up to 4 channels, (K, n) or (n,) for "
            f"floats, or a dict of those, not {shape!r}"
        )
    if len(shape) == 4:
        return jax.ShapeDtypeStruct(tuple(shape), jnp.uint8)
    return jax.ShapeDtypeStruct((1, *shape)[-2:], jnp.float32)
