"""Imitation by reinforcement learning, on the reward of a model that learns beside the agent."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from cail_jax.agents.actor_critic import ActorCritic, ActorCriticAgent, ActorCriticState, ActorPenalty
from cail_jax.agents.reward_model import RewardModel, RewardUpdate
from cail_jax.config.fields import choice, positive
from cail_jax.demos.expert import Expert
from cail_jax.errors import UserError, one_line
from cail_jax.parallel import Devices
from cail_jax.types import Array, Batch, Clock, LastLayer, Metrics, PyTree, Steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardConfig:
    """The fields of any learned reward."""

    disc_every_updates: int = positive(1)
    """The number of the agent's updates for each update of the reward model."""
    reward_standardize: bool = False
    """Whether rewards are standardised over the batch, to mean 0 and deviation 1."""
    reward_scale: float = positive(1.0)
    """The factor on rewards, which is applied last."""
    discount: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringConfig(RewardConfig):
    """The same, with the fields that say when `Imitation` scores a step."""

    reward_timing: str = choice("sample", "collect")
    """When a step is scored: whenever it is drawn (`sample`), or once as it is taken (`collect`)."""
    reward_steps: str = choice("all", "last")
    """With `sample`, whether to score `all` n steps or to let the `last` stand for each."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImitationConfig(ScoringConfig):
    """All the fields of `Imitation`, with those for a reward model that learns from augmented views."""

    reward_shares_view: bool = False
    """With `sample` and `disc_augmentation=shift`, whether the last step is scored from the shifted view that
    the critics' target encodes.
    """
    disc_augmentation: str = choice("shift", "none", "crop", "cutout", "random")
    """The augmentation of the reward model's inputs: `shift`, `none`, `crop`, `cutout` or `random`."""


class ImitationState(NamedTuple):
    """The states of the actor-critic and of the reward model."""

    ddpg: ActorCriticState
    reward_model: PyTree
    reward_metrics: Metrics
    """The metrics of the reward model's latest update, which are alike on every device."""
    own: PyTree = None
    """Whatever else a subclass keeps."""


def scale_rewards(rewards: Array, config: RewardConfig, devices: Devices) -> Array:
    """Returns learned rewards of any shape, standardised over the global batch if asked, and scaled."""
    if config.reward_standardize:
        rewards = rewards - devices.mean(rewards.mean())
        rewards = rewards * jax.lax.rsqrt(devices.mean(jnp.mean(rewards**2)) + 1e-8)
    return config.reward_scale * rewards


def absorb_terminations(
    batch: Batch, rewards: Array, expert: Expert, config: RewardConfig, agent: ActorCritic
) -> tuple[Batch, Array]:
    """Returns the batch and its rewards, (n, B), with each termination leading to an absorbing state.

    As in Kostrikov et al. (arXiv 1809.02925), that state earns a learned reward for ever. Its whole return is
    added to a terminated segment's rewards, and the segment no longer bootstraps.

    No other state looks like the absorbing one, so its best discriminator is known: D = e / (e + a), where e
    and a are the shares of the expert's and the agent's steps that terminate. Its reward is the batch's
    lowest at D = 0, the mean at a half and the highest at 1, which suits a reward of any scale and offset.
    """
    if batch.terminal_share is None:
        return batch, rewards
    discount, devices = config.discount, agent.devices
    ours, all_rewards = devices.mean(batch.terminal_share), devices.gather(rewards[-1])
    theirs = ours if expert.terminal_share is None else expert.terminal_share
    belief = theirs / jnp.maximum(theirs + ours, 1e-12)
    reward = jnp.interp(
        belief, jnp.array([0, 0.5, 1]), jnp.stack([all_rewards.min(), all_rewards.mean(), all_rewards.max()])
    )
    horizon = 1 / (1 - discount) if discount < 1 else agent.spec.episode_steps
    reached = discount ** jnp.sum(batch.weights > 0, axis=0)
    later = jnp.where(batch.terminated, reached * horizon * reward, 0)
    return batch._replace(discount=batch.discount * ~batch.terminated), rewards.at[0].add(later)


class Imitation(ActorCriticAgent):
    """An actor-critic that learns from a `RewardModel`, and never reads the task's reward."""

    batch_multiple = 2

    def __init__(self, config: ImitationConfig, actor_critic: ActorCritic, reward_model: RewardModel) -> None:
        super().__init__(actor_critic)
        self.config, self.reward_model = config, reward_model
        self.metric_names = (*actor_critic.metric_names, *reward_model.metric_names)
        self.scores_episodes = type(reward_model).score_episode is not RewardModel.score_episode
        if self.scores_episodes and config.reward_timing == "collect":
            raise UserError("this method scores a step as its episode ends; leave out --config.reward_timing")

    def init(self, key: Array) -> ImitationState:
        (ddpg_key, reward_key), spec = jax.random.split(key), self.actor_critic.spec
        ddpg = self.actor_critic.init(ddpg_key)
        example = Steps(spec.blank(), jnp.zeros((1, spec.action_dim)), spec.blank(), jnp.zeros(1, jnp.int32))
        metrics = dict.fromkeys(self.reward_model.metric_names, jnp.float32(0))
        model = self.reward_model.init(reward_key, ddpg, example)
        with _must_return(self.reward_model, "init", "a pytree of numbers, as a checkpoint can hold"):
            model = jax.tree.map(_storable, model)
        return ImitationState(ddpg, model, metrics)

    def reward_to_store(self, state: ImitationState, steps: Steps, task_reward: Array) -> Array:
        if self.config.reward_timing == "collect":
            return self.reward(state, steps)
        return super().reward_to_store(state, steps, task_reward)

    def score_episode(self, state: ImitationState, episode: Steps, length: Array, expert: Expert) -> Array:
        scores = self.reward_model.score_episode(state.reward_model, state.ddpg, episode, length, expert)
        return self._one_a_step(scores, episode, "score_episode")

    def update(
        self, state: ImitationState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> tuple[ImitationState, Metrics]:
        """Updates the reward model if that is due, scores the batch, and updates the actor-critic."""
        reward_key, view_key, ddpg_key, penalty_key = jax.random.split(key, 4)
        state = self.track(state, batch, clock)
        if self.scores_episodes:
            scored = (steps._replace(score=x) for steps, x in zip(batch.steps, batch.rewards, strict=True))
            batch = batch._replace(steps=tuple(scored))

        def update_reward_model() -> ImitationState:
            return self.update_reward_model(state, reward_key, batch, expert, clock)

        if self.config.disc_every_updates == 1:
            state = update_reward_model()
        else:
            is_due = clock.updates % self.config.disc_every_updates == 0
            state = jax.lax.cond(is_due, update_reward_model, lambda: state)
        next_features = self.actor_critic.encode_view(state.ddpg, view_key, batch.last_observation)
        rewards = self.rewards(state, batch, next_features)
        batch, rewards = absorb_terminations(batch, rewards, expert, self.config, self.actor_critic)
        penalty = self.actor_penalty(state, penalty_key, batch, expert)
        ddpg, metrics = self.actor_critic.update(
            state.ddpg, ddpg_key, batch, rewards, clock, next_features, penalty
        )
        return state._replace(ddpg=ddpg), metrics | state.reward_metrics

    def track(self, state: ImitationState, batch: Batch, clock: Clock) -> ImitationState:
        """Returns the state with the encoder's running statistics moved toward the agent's batch."""
        return state._replace(ddpg=self.actor_critic.track(state.ddpg, batch.observation, clock))

    def actor_penalty(
        self, state: ImitationState, key: Array, batch: Batch, expert: Expert
    ) -> ActorPenalty | None:
        """Returns what to add to the actor's loss in this update. A subclass lists its metrics too."""
        return None

    @jax.named_scope("reward_model")
    def update_reward_model(
        self, state: ImitationState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> ImitationState:
        """Takes one step on half of the batch, and as many of the expert's steps."""
        draw_key, key = jax.random.split(key)
        # Every second row is the same half of the global batch on any number of devices.
        own = jax.tree.map(lambda x: x[::2], batch.steps[0])
        theirs = expert.sample(draw_key, len(own.action), self.devices)
        result = self.reward_model.update(state.reward_model, state.ddpg, key, theirs, own, clock)
        model, metrics, encoder = self._checked(result, state.reward_model)
        ddpg = state.ddpg if encoder is None else state.ddpg._replace(encoder=encoder)
        return state._replace(ddpg=ddpg, reward_model=model, reward_metrics=self.devices.mean(metrics))

    @jax.named_scope("rewards")
    def rewards(self, state: ImitationState, batch: Batch, next_features: Array) -> Array:
        """Returns the reward of each step, (n, B). `next_features` encode a view of each last observation."""
        config, rewards = self.config, batch.rewards
        if config.reward_timing == "sample":
            *earlier, last = batch.steps
            shares_view = config.reward_shares_view and config.disc_augmentation == "shift"
            final = self.reward(state, last._replace(next_features=next_features) if shares_view else last)
            score_each = config.reward_steps == "all"
            rewards = jnp.stack(
                [*(self.reward(state, steps) if score_each else final for steps in earlier), final]
            )
        return scale_rewards(rewards, config, self.devices)

    def reward(self, state: ImitationState, steps: Steps) -> Array:
        """Returns the reward model's reward of each step, (B,), before any scaling."""
        if steps.next_features is None:
            features = self.actor_critic.encoder.features(state.ddpg.encoder, steps.next_observation)
            steps = steps._replace(next_features=features)
        return self._one_a_step(
            self.reward_model.reward(state.reward_model, state.ddpg, steps), steps, "reward"
        )

    def learned_reward(self, state: ImitationState, steps: Steps) -> Array:
        return self.reward(state, steps)

    def last_layer(self, state: ImitationState, steps: Steps) -> LastLayer | None:
        def score(features: Array) -> Array:
            return self.reward(state, steps._replace(next_features=features))

        own = self.reward_model.last_layer(state.reward_model, steps)
        return own or self.actor_critic.encoder.last_layer(state.ddpg.encoder, steps.next_observation, score)

    def _one_a_step(self, values: Any, steps: Steps, function: str) -> Array:
        with _must_return(self.reward_model, function, "one number for each step"):
            chex.assert_shape(values, jax.tree.leaves(steps.observation)[0].shape[:1])
        return jnp.float32(values)

    def _checked(self, result: Any, before: PyTree) -> RewardUpdate:
        names = self.reward_model.metric_names
        with _must_return(self.reward_model, "update", "(state, metrics)"):
            model, metrics, encoder = RewardUpdate(*result)
        with _must_return(self.reward_model, "update", "a state shaped like that of init"):
            model = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), model, before)
            chex.assert_trees_all_equal_shapes(model, before)
        with _must_return(
            self.reward_model, "update", f"a scalar for each of its metric_names, {list(names)}"
        ):
            chex.assert_equal(sorted(metrics), sorted(names))
            chex.assert_rank([jnp.asarray(value) for value in metrics.values()], 0)
        return RewardUpdate(model, {name: jnp.float32(metrics[name]) for name in names}, encoder)


def _storable(value: Any) -> Array:
    """Returns a value as a strongly typed array, so that the first update does not change its type."""
    array = jnp.asarray(value)
    if not array.size or jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise ValueError("it holds an empty array or a key; update is given a new key each time")
    return jnp.asarray(array, array.dtype)


@contextlib.contextmanager
def _must_return(model: RewardModel, function: str, wanted: str) -> Iterator[None]:
    """Turns a failed check of a reward model's result into a `UserError` that gives its file and line."""
    try:
        yield
    except (AssertionError, TypeError, ValueError) as error:
        code = getattr(model, function).__code__
        place = f"{code.co_filename}, line {code.co_firstlineno}"
        raise UserError(f"{place}: {function} must return {wanted} ({one_line(error)})") from None
