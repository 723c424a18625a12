"""TD InfoNCE: Contrastive Difference Predictive Coding (arXiv 2310.20141), and its contrastive rivals.

Twin critics f(s, a, g, x) = phi(s, a, g) . psi(x) / temperature say how likely the state x is to follow the
action a in the state s, when the policy heads for the goal g. The actor picks the action that makes its own
goal the likeliest future. No reward is read. The methods at the end differ only in their `Objective`, and
the formula of each loss is in `cail_jax.losses`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cail_jax.augment import augment
from cail_jax.losses import (
    actor_loss,
    binary_nce,
    c_learning,
    goal_actor_loss,
    mc_info_nce,
    relative_td_info_nce,
    td_info_nce,
)
from cail_jax.methods import (
    PRESETS,
    Agent,
    Array,
    Batch,
    Clock,
    ExplorationConfig,
    GoalObservation,
    Method,
    Metrics,
    Needs,
    PyTree,
    Setup,
    UserError,
    choice,
    non_negative,
    positive,
    repeat_settings,
)
from cail_jax.networks import GoalActor, Representations, StateEncoder

_MAX_ADVANTAGE_WEIGHT = 20.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalConfig:
    """The fields of the critics and the actor."""

    goal_hidden_layers: int = positive(4, most=100)
    """The number of layers of width `hidden_dim` in the actor, in phi and in psi."""
    representation_dim: int = positive(16)
    """The length of phi and psi."""
    unit_representations: bool = True
    """Whether phi and psi are scaled to length 1."""
    goal_actor_learning_rate: float = positive(5e-5)
    """The actor's rate. `learning_rate` is that of the critics and the encoders."""
    future_goal_share: float = non_negative(0.0, most=1)
    """The share of the actor's goals that are later states of the same episode, and not any from replay."""
    cloning_weight: float = non_negative(0.2, most=1)
    """Offline, the share of the actor's loss that is its squared distance from the file's action."""
    advantage_scale: float = non_negative(0.0)
    """Offline and above 0, the actor clones the file's actions, weighted by exp(this times the advantage)."""
    occupancy_of: str = choice("actor", "data")
    """Whose futures the critics learn: the `actor`'s, given an action and a goal, or offline the `data`'s,
    given the state alone. `data` needs an `advantage_scale`, and never values an action that the file lacks.
    An online run learns the actor's in either case.
    """
    demos: str
    discount: float
    trunk_dim: int
    hidden_dim: int
    temperature: float
    target_ema: float
    pre_tanh_penalty: float
    shift_pad: int

    def __post_init__(self) -> None:
        if self.occupancy_of == "data" and self.demos and not self.advantage_scale:
            raise UserError(
                "with occupancy_of=data the critics read no action; set advantage_scale above 0, "
                "or occupancy_of=actor"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TemporalConfig:
    """The field of `td_infonce` alone."""

    relative_errors: bool = False
    """Whether the critics learn by `relative_td_info_nce`, which also ranks the ways to a distant goal."""


class Objective(NamedTuple):
    """The two losses of a goal-conditioned method."""

    critic_loss: Callable[..., Array]
    """It takes the arguments of `td_info_nce` if it bootstraps, and otherwise those of `mc_info_nce`."""
    actor_loss: Callable[[Array], Array]
    """It takes both critics' logits of each row's action for each row's goal, (2, B, B)."""
    bootstraps: bool


class GoalState(NamedTuple):
    """The weights, with one encoder for observations and one for goals, and the optimisers' states."""

    encoders: GoalObservation
    actor: PyTree
    critics: PyTree
    target_critics: PyTree
    actor_moments: PyTree
    critic_moments: PyTree


class GoalAgent(Agent):
    """A goal-conditioned actor-critic that trains on states from replay as its goals.

    Its logits are those of the global batch, so the number of devices does not change them.
    """

    metric_names = ("critic_loss", "actor_loss", "cloning_loss")

    def __init__(self, objective: Objective, setup: Setup) -> None:
        self.config = config = setup.config(GoalConfig)
        self.objective, self.spec, self.devices = objective, setup.spec, setup.devices
        self.encoder, self._exploration = setup.encoder, setup.exploration
        self._critic_optimiser = setup.optimiser()
        self._actor_optimiser = setup.optimiser(config.goal_actor_learning_rate, for_actor=True)
        self.reads_futures = bool(config.future_goal_share) or not objective.bootstraps
        self._values_states = config.occupancy_of == "data" and bool(config.demos)
        hidden = (config.hidden_dim,) * config.goal_hidden_layers
        trunk = None if isinstance(self.encoder, StateEncoder) else config.trunk_dim
        self.actor = GoalActor(trunk, hidden, self.spec.action_dim)
        self.critics = Representations(trunk, hidden, config.representation_dim, config.unit_representations)

    def init(self, key: Array) -> GoalState:
        seen, keys = self.spec.blank(), jax.random.split(key, 4)
        encoders = GoalObservation(*map(self.encoder.init_params, keys, seen))
        features, goal = map(self.encoder.features, encoders, seen)
        (action, _), actor = self.actor.init_with_output(keys[2], features, goal)
        critics = self.critics.init(keys[3], features, *self._conditions(action, goal), goal)
        opt_states = self._actor_optimiser.init(actor), self._critic_optimiser.init((encoders, critics))
        return GoalState(encoders, actor, critics, critics, *opt_states)

    def policy(self, state: GoalState) -> PyTree:
        return {"encoders": state.encoders, "actor": state.actor}

    def act(self, policy: PyTree, seen: GoalObservation) -> Array:
        features = map(self.encoder.features, policy["encoders"], seen)
        return jnp.tanh(self.actor.apply(policy["actor"], *features)[0])

    def encode(self, policy: PyTree, observation: Array) -> Array:
        return self.encoder.features(policy["encoders"].observation, observation)

    def explore(self, state: GoalState, key: Array, seen: GoalObservation, clock: Clock) -> Array:
        keys = jax.random.split(key, 3)
        action, _ = self._sample(state.actor, keys[0], *map(self.encoder.features, state.encoders, seen))
        noisy = jnp.clip(action + self._exploration.noise(keys[1], action, clock), -1, 1)
        return self._exploration.or_uniform(keys[2], noisy, clock)

    def update(
        self, state: GoalState, key: Array, batch: Batch, expert: object, clock: Clock
    ) -> tuple[GoalState, Metrics]:
        """Updates the critics and the encoders, then the actor, then the target critics."""
        assert batch.goals is not None
        (critic_key, actor_key), seen = jax.random.split(key), (batch.observation, batch.goals.random)
        encoders = (
            self.encoder.track(params, images, clock.updates, self.devices)
            for params, images in zip(state.encoders, seen, strict=True)
        )
        state = state._replace(encoders=GoalObservation(*encoders))
        state, features, critic_metrics = self.update_critics(state, critic_key, batch, clock)
        state, actor_metrics = self.update_actor(state, actor_key, features, batch, clock)
        target = optax.incremental_update(state.critics, state.target_critics, self.config.target_ema)
        return state._replace(target_critics=target), critic_metrics | actor_metrics

    @jax.named_scope("critics")
    def update_critics(
        self, state: GoalState, key: Array, batch: Batch, clock: Clock
    ) -> tuple[GoalState, GoalObservation, Metrics]:
        """Returns the state after a step on the critics' loss, the features for the actor, and metrics."""
        assert batch.goals is not None
        config, objective, goals, keys = self.config, self.objective, batch.goals, jax.random.split(key, 7)

        def loss(params: PyTree) -> tuple[Array, tuple[GoalObservation, Metrics]]:
            encoders, critics = params
            features = self._view(encoders.observation, keys[0], batch.observation)
            # The next states s', later states of the same episodes, and states from anywhere in replay.
            # The last serve both as the goals g and as the candidate futures x.
            following, future, random = (
                self._view(encoders.goal, key, images) for key, images in zip(keys[1:], goals, strict=False)
            )
            if objective.bootstraps:
                # TD: (1 - gamma) CE(f(s, a, g, s'), identity) + gamma CE(f(s, a, g, x), W). W is the row
                # softmax of the smaller target critic at (s', a', g, x), with a' from the policy.
                after = self._view(encoders.observation, keys[4], batch.steps[0].next_observation)
                action, _ = self._sample(state.actor, keys[5], after, random)
                (target,) = self._logits(state.target_critics, after, action, random, random)
                logits = self._logits(critics, features, batch.action, random, following, random)
                backup = {"target_logits": target.min(axis=0), "discount": config.discount}
            else:
                # Monte Carlo: each row's positive is its own later state, and the others are negatives.
                logits, backup = self._logits(critics, features, batch.action, random, future), {}
            value = jax.vmap(functools.partial(objective.critic_loss, **backup))(*logits).mean()
            is_future = self.devices.draw(jax.random.uniform, keys[6], (len(random), 1))
            share = config.future_goal_share
            actor_goal = jnp.where(is_future < share, future, random) if share else random
            return value, (GoalObservation(features, actor_goal), {"critic_loss": value})

        (encoders, critics), opt_state, (features, metrics) = self._critic_optimiser.step(
            loss, (state.encoders, state.critics), state.critic_moments, clock.progress
        )
        return state._replace(encoders=encoders, critics=critics, critic_moments=opt_state), features, metrics

    @jax.named_scope("actor")
    def update_actor(
        self, state: GoalState, key: Array, seen: GoalObservation, batch: Batch, clock: Clock
    ) -> tuple[GoalState, Metrics]:
        """Takes a step on the actor's loss, given the features of the batch and of its goals, (B, F)."""
        (features, goal), config, taken = seen, self.config, batch.action
        weight = config.cloning_weight if config.demos else 0  # Offline, it stays near the data's actions.

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            # CE(f(s_i, a ~ pi(s_i, g_i), g_i, g_j), identity): each action makes its own goal the likeliest.
            action, mean = self._sample(params, key, features, goal)
            (logits,) = self._logits(state.critics, features, action, goal, goal)
            value, cloning = self.objective.actor_loss(logits), jnp.mean((action - taken) ** 2)
            if config.advantage_scale and config.demos:
                # Critics that read no action judge the stored one by the state that it led to.
                after = self.encoder.features(state.encoders.observation, batch.steps[0].next_observation)
                (stored,) = self._logits(
                    state.critics, after if self._values_states else features, taken, goal, goal
                )
                weights = self._advantage_weights(stored, logits)
                total = jnp.mean(weights * jnp.sum(self.devices.gather((action - taken) ** 2), axis=1))
            else:
                total = (1 - weight) * value + weight * cloning
            total += config.pre_tanh_penalty * jnp.mean(mean**2)
            return total, {"actor_loss": value, "cloning_loss": cloning}

        actor, opt_state, metrics = self._actor_optimiser.step(
            loss, state.actor, state.actor_moments, clock.progress
        )
        return state._replace(actor=actor, actor_moments=opt_state), metrics

    def _advantage_weights(self, stored: Array, own: Array) -> Array:
        """Weighs each stored action by how much likelier it makes the goal than the actor's own does."""
        gains = jax.nn.log_softmax(stored) - jax.nn.log_softmax(own)
        weights = jnp.exp(self.config.advantage_scale * jnp.diagonal(gains, axis1=1, axis2=2).mean(axis=0))
        return jax.lax.stop_gradient(jnp.minimum(weights, _MAX_ADVANTAGE_WEIGHT))

    def _view(self, params: PyTree, key: Array, images: Array) -> Array:
        shifted = augment(key, images, "shift", self.config.shift_pad, self.devices)
        return self.encoder.features(params, shifted)

    def _sample(self, actor: PyTree, key: Array, features: Array, goal: Array) -> tuple[Array, Array]:
        """Returns an action from the tanh-Gaussian policy, and the Gaussian's mean."""
        mean, deviation = map(jnp.asarray, self.actor.apply(actor, features, goal))
        return jnp.tanh(mean + deviation * self.devices.draw(jax.random.normal, key, mean.shape)), mean

    def _conditions(self, action: Array, goal: Array) -> tuple[Array, Array | None]:
        """Returns the action and the goal that phi reads. The data's futures depend on no goal."""
        if self._values_states:
            return action[:, :0], None
        return action, goal if self.objective.bootstraps else None

    def _logits(
        self, critics: PyTree, features: Array, action: Array, goal: Array, *futures: Array
    ) -> list[Array]:
        """Returns both critics' f(s_i, a_i, g_i, x_j), (2, B, B), for each batch of futures x."""
        gather = jax.vmap(self.devices.gather)
        phi, psi = self.critics.apply(critics, features, *self._conditions(action, goal), jnp.vstack(futures))
        phi = gather(phi) / self.config.temperature
        return [
            jnp.matmul(phi, gather(part).mT, precision="highest")
            for part in jnp.split(jnp.asarray(psi), len(futures), axis=1)
        ]


_PAPER: dict[str, Any] = {
    "observation": "state",
    "frame_stack": 1,
    "shift_pad": 0,
    "eval_episodes": 100,
    "hidden_dim": 512,
    "temperature": 1.0,
    "learning_rate": 3e-4,
    "target_ema": 0.005,
    "noise_start": 0.0,
    "noise_end": 0.0,
    "pre_tanh_penalty": 0.0,
    "replay_agent_steps": 1_000_000,
}
_QUICK: dict[str, Any] = _PAPER | {
    "total_frames": 128_000,
    "eval_every_frames": 16_000,
    "action_repeat": 4,
    "hidden_dim": 128,
    "goal_hidden_layers": 3,
    "batch_size": 128,
    "discount": 0.9,
    "temperature": 0.1,
    "learning_rate": 1e-3,
    "goal_actor_learning_rate": 1e-3,
    "final_learning_rate_scale": 0.1,
    "target_ema": 0.02,
    "updates_per_agent_step": 0.25,
    "warmup_frames": 8_000,
    "noise_start": 0.5,
    "noise_end": 0.2,
    "noise_agent_steps": 20_000,
    "pre_tanh_penalty": 0.001,
    # From pixels, it has the imitation methods' small camera and encoder.
    **{
        name: value
        for name, value in PRESETS["quick"].items()
        if name.startswith(("image_size", "grey", "encoder_"))
    },
}
GOAL_PRESETS: dict[str, dict[str, Any]] = {
    "quick": _QUICK,
    "paper": _PAPER,
    "fast": _QUICK | {"num_envs": 64, "batch_size": 256, "updates_per_agent_step": 0.125},
}
"""The presets from states. Here `paper` has the sizes and rates of TD InfoNCE's code."""
_PIXELS: dict[str, Any] = {"frame_stack": 2, "shift_pad": 1, "replay_agent_steps": 150_000}
"""What `observation=pixels` changes in those."""

_UNNORMALISED = {"unit_representations": False, "temperature": 1}
_HINDSIGHT = _UNNORMALISED | {"future_goal_share": 0.5}

GOAL_BENCHMARKS: dict[tuple[str, str], dict[str, Any]] = {
    ("quick", "PointMaze_"): {
        "action_repeat": 10,
        "total_frames": 240_000,
        "eval_every_frames": 60_000,
        "log_every_frames": 20_000,
        "warmup_frames": 20_000,
        "noise_agent_steps": 15_000,
    },
    ("quick", "pointmaze-"): _UNNORMALISED
    | {
        "action_repeat": 10,
        "total_frames": 360_000,
        "eval_every_frames": 180_000,
        "log_every_frames": 20_000,
        "updates_per_agent_step": 1,
        "representation_dim": 32,
        "target_ema": 0.05,
        "final_learning_rate_scale": 0.02,
        "future_goal_share": 0.2,
        "advantage_scale": 30,
    },
    ("quick", "pointmaze-large"): {
        "action_repeat": 20,
        "total_frames": 720_000,
        "eval_every_frames": 360_000,
        "log_every_frames": 40_000,
        "discount": 0.95,
        "representation_dim": 64,
        "target_ema": 0.1,
        "learning_rate": 1.5e-3,
        "goal_actor_learning_rate": 4e-3,
        "advantage_scale": 5,
        "occupancy_of": "data",
        "relative_errors": True,
    },
    ("fast", "antmaze-"): _HINDSIGHT
    | {
        "total_frames": 1_000_000,
        "eval_every_frames": 200_000,
        "updates_per_agent_step": 1,
        "batch_size": 1024,
        "hidden_dim": 512,
        "representation_dim": 256,
        "discount": 0.99,
        "learning_rate": 3e-4,
        "goal_actor_learning_rate": 3e-4,
        "target_ema": 0.005,
    },
}
"""What a preset changes on the `gym:` tasks whose ids begin so, in this order."""


def goal_presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that a preset sets for a goal-conditioned method. See `Method.presets`."""
    settings = GOAL_PRESETS[preset] | repeat_settings(task)
    for (name, start), changes in GOAL_BENCHMARKS.items():
        if name == preset and task.startswith("gym:") and task.rpartition(":")[2].startswith(start):
            settings |= changes
    return settings | (_PIXELS if chosen.get("observation") == "pixels" else {})


_NEEDS = Needs(demos=False, goals=True, one_camera=True)


def _goal_method(summary: str, objective: Objective, settings: Mapping[str, Any]) -> Method:
    return Method(
        summary,
        functools.partial(GoalAgent, objective),
        needs=_NEEDS,
        config=GoalConfig,
        parts=(ExplorationConfig,),
        settings=settings,
        presets=goal_presets,
    )


def _own_goal_loss(logits: Array) -> Array:
    """Returns the actor's loss for critics that classify, whose logits have no free constant to cancel."""
    return actor_loss(jnp.diagonal(logits, axis1=1, axis2=2))


def _td_infonce(setup: Setup) -> GoalAgent:
    loss = relative_td_info_nce if setup.config(TemporalConfig).relative_errors else td_info_nce
    return GoalAgent(Objective(loss, goal_actor_loss, bootstraps=True), setup)


method: Method = Method(
    "goal reaching by TD InfoNCE, from single transitions",
    _td_infonce,
    needs=_NEEDS,
    config=(GoalConfig, TemporalConfig),
    parts=(ExplorationConfig,),
    presets=goal_presets,
)
monte_carlo: Method = _goal_method(
    "goal reaching by InfoNCE on a trajectory's later states",
    Objective(functools.partial(mc_info_nce, logsumexp_weight=0.01), goal_actor_loss, bootstraps=False),
    _HINDSIGHT,
)
monte_carlo_classifier: Method = _goal_method(
    "the same pairs under binary cross-entropy",
    Objective(binary_nce, _own_goal_loss, bootstraps=False),
    _HINDSIGHT,
)
td_classifier: Method = _goal_method(
    "its temporal-difference form", Objective(c_learning, _own_goal_loss, bootstraps=True), _UNNORMALISED
)
