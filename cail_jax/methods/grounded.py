"""Grounded imitation: adversarial imitation on states that are estimated from pixels.

The simulator knows the agent's own state, so the encoder can be taught to estimate it. The same estimate is
then made of the expert's video, which comes with none, and a discriminator compares the two.

For video of another look, a second estimator takes that part. It learns from the agent's poses drawn again in
random looks, so the policy's encoder need not see through them.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from cail_jax.losses import discriminator_loss
from cail_jax.methods import (
    ACTOR_CRITIC_PARTS,
    PRESETS,
    ActorCritic,
    ActorCriticAgent,
    ActorCriticState,
    ActorPass,
    Array,
    Batch,
    Clock,
    Discriminator,
    Expert,
    LastLayer,
    Method,
    Metrics,
    Needs,
    Pace,
    PyTree,
    RewardConfig,
    Setup,
    Steps,
    UserError,
    absorb_terminations,
    paced,
    positive,
    scale_rewards,
    usual_presets,
)
from cail_jax.networks import MLP, ContrastEncoder

_LEAST_SIZE = 16
"""The side of the smallest image that `ContrastEncoder` can take."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedConfig:
    """The fields of the estimator and of the discriminator."""

    estimate_weight: float = positive(3.0)
    """The weight of the estimated state's squared error, beside the actor's loss."""
    looks_every_updates: int = positive(4)
    """Under `random_looks`, the agent's updates for each of the second estimator and the discriminator."""
    looks_learning_rate: float = positive(2e-3)
    """The rate of those two."""
    trunk_dim: int
    hidden_dim: int
    disc_hidden_dim: int
    disc_learning_rate: float
    penalty_weight: float
    reward_form: str


class TrainedState(NamedTuple):
    """A network's weights, its optimiser's state and its metrics."""

    params: PyTree
    moments: PyTree
    metrics: Metrics
    """The metrics of its latest update, which are alike on every device."""


class GroundedState(NamedTuple):
    """The actor-critic's state, the estimator's weights and the discriminator's state."""

    ddpg: ActorCriticState
    estimator: PyTree
    """The network from the actor's trunk to the standardised state. The actor's optimiser trains it."""
    discriminator: TrainedState
    looks: Any = None
    """Under `random_looks`, the second estimator."""


class Grounded(ActorCriticAgent):
    """An actor-critic whose critics read the agent's state, and whose reward reads estimates of states.

    Of the expert it reads the images alone, and it never reads the task's reward.
    """

    metric_names: tuple[str, ...] = (*ActorCritic.metric_names, "estimate_error", *Discriminator.metric_names)
    batch_multiple = 2

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.actor_critic)
        self.config = config = setup.config(GroundedConfig)
        self._rewards = setup.config(RewardConfig)
        self._estimator = MLP((config.hidden_dim, setup.spec.state_dim))
        self._discriminator = MLP((config.disc_hidden_dim, config.disc_hidden_dim, 1))
        self._optimiser = setup.optimiser(config.disc_learning_rate)

    def init(self, key: Array) -> GroundedState:
        keys = jax.random.split(key, 3)
        estimate, estimator = self._estimator.init_with_output(keys[1], jnp.zeros((1, self.config.trunk_dim)))
        ddpg = self.actor_critic.init(keys[0], extra=estimator)._replace(extra=None)
        params = self._discriminator.init(keys[2], estimate)
        metrics = dict.fromkeys(Discriminator.metric_names, jnp.float32(0))
        return GroundedState(ddpg, estimator, TrainedState(params, self._optimiser.init(params), metrics))

    def update(
        self, state: GroundedState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> tuple[GroundedState, Metrics]:
        """Updates the discriminator if that is due, then the critics, then all that reads pixels.

        One view of each segment's last observation serves the discriminator, the reward and the target.
        """
        view_key, reward_key, key = jax.random.split(key, 3)
        next_features = self.actor_critic.encode_view(state.ddpg, view_key, batch.last_observation)
        estimate = self._estimate(state, next_features)

        def update_discriminator() -> TrainedState:
            draw_key, view_key, mix_key = jax.random.split(reward_key, 3)
            seen = expert.sample(draw_key, len(estimate) // 2, self.devices).observation
            theirs = self._estimate(state, self.actor_critic.encode_view(state.ddpg, view_key, seen))
            # Every second row is the same half of the global batch on any number of devices.
            return self._update_discriminator(state.discriminator, mix_key, theirs, estimate[::2], clock)

        is_due = clock.updates % self._rewards.disc_every_updates == 0
        state = state._replace(
            discriminator=jax.lax.cond(is_due, update_discriminator, lambda: state.discriminator)
        )
        rewards = self._reward(state.discriminator, estimate)
        state, metrics = self._update_actor_critic(state, key, batch, rewards, next_features, expert, clock)
        return state, metrics | state.discriminator.metrics

    def imitation_features(self, state: GroundedState, observation: PyTree) -> Array:
        return self._estimate(state, self.encode(self.policy(state), observation))

    def learned_reward(self, state: GroundedState, steps: Steps) -> Array:
        return self._reward(state.discriminator, self.imitation_features(state, steps.next_observation))

    def last_layer(self, state: GroundedState, steps: Steps) -> LastLayer | None:
        def score(features: Array) -> Array:
            return self._reward(state.discriminator, self._estimate(state, features))

        return self.actor_critic.encoder.last_layer(state.ddpg.encoder, steps.next_observation, score)

    def _update_actor_critic(
        self,
        state: GroundedState,
        key: Array,
        batch: Batch,
        rewards: Array,
        next_features: Array,
        expert: Expert,
        clock: Clock,
    ) -> tuple[GroundedState, Metrics]:
        """Takes a step on `rewards`, (B,), where that of a segment's end stands for all its steps."""
        rewards = jnp.broadcast_to(scale_rewards(rewards, self._rewards, self.devices), batch.weights.shape)
        batch, rewards = absorb_terminations(batch, rewards, expert, self._rewards, self.actor_critic)
        # The actor's optimiser trains the estimator too, as the actor-critic's `extra` weights.
        ddpg, metrics = self.actor_critic.update(
            state.ddpg._replace(extra=state.estimator),
            key,
            batch,
            rewards,
            clock,
            next_features,
            self._estimate_error,
        )
        return state._replace(ddpg=ddpg._replace(extra=None), estimator=ddpg.extra), metrics

    @jax.named_scope("reward_model")
    def _update_discriminator(
        self, state: TrainedState, key: Array, theirs: Array, ours: Array, clock: Clock
    ) -> TrainedState:
        """Takes a step on CAIL's Eq. 2 over estimates, plus the squared slope at their mixtures.

        `theirs` and `ours` are estimates of the expert's states and of the agent's, each (N, S).
        """
        mixtures = ours + self.devices.draw(jax.random.uniform, key, (len(ours), 1)) * (theirs - ours)

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            experts, agents = jnp.split(self._logits(params, jnp.concatenate([theirs, ours])), 2)
            slopes = jax.grad(lambda x: self._logits(params, x).sum())(mixtures)
            classification, penalty = discriminator_loss(experts, agents), jnp.sum(slopes**2, axis=1).mean()
            terms = classification, penalty, experts.mean(), agents.mean()
            metrics = dict(zip(Discriminator.metric_names, terms, strict=True))
            return classification + self.config.penalty_weight * penalty, metrics

        params, opt_state, metrics = self._optimiser.step(loss, *state[:2], clock.progress)
        return TrainedState(params, opt_state, self.devices.mean(metrics))

    def _estimate_error(self, actor: ActorPass) -> tuple[Array, Metrics]:
        """Returns the estimator's loss, which trains the encoder and the actor's trunk as well."""
        estimate = jnp.asarray(self._estimator.apply(actor.state.extra, actor.hidden))
        error = jnp.mean((estimate - actor.critic_inputs) ** 2)
        return self.config.estimate_weight * error, {"estimate_error": error}

    def _estimate(self, state: GroundedState, features: Array) -> Array:
        hidden = self.actor_critic.actor.hidden(state.ddpg.actor, features)
        return jnp.asarray(self._estimator.apply(state.estimator, hidden))

    def _logits(self, params: PyTree, estimate: Array) -> Array:
        return jnp.asarray(self._discriminator.apply(params, estimate))[:, 0]

    def _reward(self, discriminator: TrainedState, estimate: Array) -> Array:
        logits = self._logits(discriminator.params, estimate)
        return jax.nn.softplus(logits) if self.config.reward_form == "softplus" else logits


class _StateHead(nn.Module):
    """Maps the features of the second estimator's encoder to the standardised state."""

    hidden_dim: int
    state_dim: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return MLP((self.state_dim,))(nn.relu(nn.LayerNorm()(MLP((self.hidden_dim,))(features))))


class GroundedInAnyLook(Grounded):
    """The same, where the discriminator reads the second estimator, and the reward is that of the true state.

    The agent's side of the discriminator is estimated from random looks too, so both sides err alike.
    """

    metric_names = (*Grounded.metric_names, "looks_error")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if (size := setup.spec.observation.shape[1]) < _LEAST_SIZE:
            raise UserError(f"random_looks needs an image_size of at least {_LEAST_SIZE}, not {size}")
        self._draw, self._optimiser = setup.looks, setup.optimiser(self.config.looks_learning_rate)
        self._eyes, self._head = ContrastEncoder(), _StateHead(self.config.hidden_dim, setup.spec.state_dim)

    def init(self, key: Array) -> GroundedState:
        keys = jax.random.split(key, 3)
        features, encoder = self._eyes.init_with_output(
            keys[1], self._eyes.inputs(self.actor_critic.spec.blank())
        )
        params = {"encoder": encoder, "head": self._head.init(keys[2], features)}
        looks = TrainedState(params, self._optimiser.init(params), {"looks_error": jnp.float32(0)})
        return super().init(keys[0])._replace(looks=looks)

    def update(
        self, state: GroundedState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> tuple[GroundedState, Metrics]:
        """Updates the actor-critic, and then the second estimator and the discriminator if that is due."""
        view_key, reward_key, key = jax.random.split(key, 3)
        next_features = self.actor_critic.encode_view(state.ddpg, view_key, batch.last_observation)
        rewards = self._reward(
            state.discriminator, self.actor_critic.standardised(state.ddpg, batch.states[1])
        )
        state, metrics = self._update_actor_critic(state, key, batch, rewards, next_features, expert, clock)
        looks, discriminator = jax.lax.cond(
            clock.updates % self.config.looks_every_updates == 0,
            lambda: self._update_reward(state, reward_key, batch, expert, clock),
            lambda: (state.looks, state.discriminator),
        )
        return state._replace(
            looks=looks, discriminator=discriminator
        ), metrics | looks.metrics | discriminator.metrics

    def imitation_features(self, state: GroundedState, observation: PyTree) -> Array:
        return self._seen_through(state.looks.params, self._eyes.inputs(observation))

    def last_layer(self, state: GroundedState, steps: Steps) -> LastLayer | None:
        def score(features: Array) -> Array:
            return self._reward(
                state.discriminator, jnp.asarray(self._head.apply(state.looks.params["head"], features))
            )

        return self._eyes.last_layer(state.looks.params["encoder"], steps.next_observation, score)

    def _update_reward(
        self, state: GroundedState, key: Array, batch: Batch, expert: Expert, clock: Clock
    ) -> tuple[TrainedState, TrainedState]:
        """Updates the second estimator and the discriminator, with half of the batch drawn in new looks.

        The estimator also learns from the other half as the agent saw it, which costs no drawing.
        """
        assert self._draw
        look_key, draw_key, mix_key = jax.random.split(key, 3)
        truth = self.actor_critic.standardised(state.ddpg, batch.states[1])
        keys = self.devices.draw(jax.random.bits, look_key, (len(truth) // 2, 2))
        images = self._draw(keys, batch.poses[::2]), batch.last_observation[1::2]
        inputs, truth = (
            jnp.vstack([self._eyes.inputs(x) for x in images]),
            jnp.stack([truth[::2], truth[1::2]]),
        )
        theirs = self.imitation_features(state, expert.sample(draw_key, len(keys), self.devices).observation)

        def loss(params: PyTree) -> tuple[Array, tuple[Array, Array]]:
            estimates = self._seen_through(params, inputs).reshape(truth.shape)
            errors = jnp.mean((estimates - truth) ** 2, axis=(1, 2))
            return errors.mean(), (errors[0], estimates[0])

        params, opt_state, (error, ours) = self._optimiser.step(
            loss, state.looks.params, state.looks.moments, clock.progress
        )
        looks = TrainedState(params, opt_state, {"looks_error": self.devices.mean(error)})
        return looks, self._update_discriminator(state.discriminator, mix_key, theirs, ours, clock)

    def _seen_through(self, params: PyTree, inputs: Array) -> Array:
        return jnp.asarray(self._head.apply(params["head"], self._eyes.apply(params["encoder"], inputs)))


_QUICK: dict[str, Any] = {
    # A task's `Pace` replaces these, and the schedules after them follow.
    "action_repeat": 2,
    "discount": 0.97,
    "total_frames": 240_000,
    "eval_every_frames": 40_000,
    "log_every_frames": 8_000,
    "warmup_frames": 8_000,
    "random_agent_steps": 4_000,
    "noise_agent_steps": 72_000,
    # The camera and the networks.
    "image_size": 64,
    "encoder": "patch",
    # The actor-critic.
    "n_step": 2,
    "target_ema": 0.04,
    "pessimism": 0.3,
    "pre_tanh_penalty": 0.003,
    "shift_pad": 0,
    # The learned reward.
    "estimate_weight": 10.0,
    "disc_hidden_dim": 128,
    "disc_learning_rate": 5e-4,
    "disc_every_updates": 2,
    "early_expert_share": 0.15,
    "penalty_weight": 2.0,
    "reward_form": "logit",
    "reward_scale": 0.5,
}
"""What `grounded` changes in the shared `quick` and `fast`."""

_PACES = {
    "arm_push": Pace(2, 0.97, 360_000),
    "cartpole_swingup": Pace(8, 0.96, 480_000),
    "finger_spin": Pace(2, 0.97, 400_000),
    "walker_stand": Pace(2, 0.97, 120_000),
    "walker_run": Pace(2, 0.97, 360_000),
    "cheetah_run": Pace(2, 0.98, 360_000),
    "hopper_stand": Pace(4, 0.97, 960_000),
    "hopper_hop": Pace(4, 0.97, 1_200_000),
    "quadruped_run": Pace(4, 0.97, 1_200_000),
}
"""The tasks whose pace is not that of `_QUICK`."""

_REPLAY_AGENT_STEPS = 150_000, 512_000
"""The least and the most that a preset gives replay."""


def _presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a preset's fields: the shared ones, under its own recipe and the task's pace."""
    if preset == "paper":
        return usual_presets(preset, task, chosen)
    settings = paced(PRESETS[preset] | _QUICK, _PACES, task)
    return settings | {"replay_agent_steps": _whole_run(settings | dict(chosen))}


def _whole_run(run: Mapping[str, Any]) -> int:
    """Returns a replay that keeps the run's first, random steps. A good policy can collapse once they go."""
    least, most = _REPLAY_AGENT_STEPS
    if run["image_size"] > _QUICK["image_size"] or run.get("cameras"):
        return least  # The most is sized for the preset's own images.
    return min(max(run["total_frames"] // run["action_repeat"] * 11 // 10, least), most)


method: Method = Method(
    "a discriminator on states estimated from pixels; it reads the agent's own state to train",
    lambda setup: (GroundedInAnyLook if setup.random_looks else Grounded)(setup),
    needs=Needs(own_state=True, images=True, any_look=True),
    config=GroundedConfig,
    parts=(*ACTOR_CRITIC_PARTS, RewardConfig),
    presets=_presets,
    has_attention=True,
)
