"""CAIL: Visual Imitation Learning with Calibrated Contrastive Representation (arXiv 2401.11396).

A discriminator on the agent's encoder learns to tell the expert's observations from the agent's, and gives
the agent its reward. Two contrastive losses shape the encoder beside it. `Cail.loss` is the paper's Eq. 8:

    Eq. 2 (discriminator) + unsup_weight * Eq. 4 (InfoNCE) + sup_weight * Eq. 7 (calibrated SupCon).

The formula of each term is in `cail_jax.losses`. The agent that learns from the reward, by Eq. 9 and Eq. 10,
is the actor-critic that `setup.imitation` builds. The defaults of the fields below are the `paper` preset,
and `cail_jax.config.presets` has the smaller sizes that CAIL shares with its rivals.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cail_jax.losses import calibrated_sup_con, discriminator_loss, gradient_penalty, info_nce, sup_con
from cail_jax.methods import (
    Array,
    Clock,
    Method,
    Metrics,
    PyTree,
    RewardModel,
    RewardUpdate,
    Setup,
    Steps,
    choice,
    non_negative,
    positive,
)
from cail_jax.networks import MLP, Trunk


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscriminatorConfig:
    """The fields of Eq. 2 and of the reward."""

    disc_hidden_dim: int = positive(1024)
    """The width of the discriminator's two hidden layers, or of `pcil`'s three."""
    disc_learning_rate: float = positive(1e-4)
    """The rate of the reward model's own Adam, which also steps any encoder that the model trains."""
    penalty_weight: float = non_negative(10.0)
    """The weight of the gradient penalty."""
    penalty_at: str = choice("images", "head")
    """Where the penalty mixes agent and expert: at the encoder's `images` (or states), or after the trunk, at
    the `head`. That is cheaper, but does not bound the slope of the layers before it. Under `paper`, `pcil`
    has `head`.
    """
    reward_form: str = choice("softplus", "logit")
    """The reward: `softplus` is -log(1 - D), and `logit` is the discriminator's logit."""
    trunk_dim: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class SharedEncoderConfig:
    """The field of a discriminator that shares the agent's encoder."""

    disc_trains_encoder: bool = True
    """Whether the discriminator's losses train the agent's encoder."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContrastConfig:
    """The fields of the two contrastive terms of Eq. 8."""

    projection_input: str = choice("features", "trunk")
    """What the contrastive heads read: the encoder's `features`, or the discriminator's `trunk`."""
    projection_hidden_dim: int = positive(256)
    """The width of each contrastive head's hidden layer."""
    projection_dim: int = positive(128)
    """The length of a contrastive embedding."""
    temperature: float = positive(0.1)
    """The divisor of the similarities in a contrastive loss."""
    unsup_weight: float = non_negative(1.0)
    """The weight of InfoNCE, which is the first lambda of Eq. 8."""
    sup_weight: float = non_negative(1.0)
    """The weight of SupCon, calibrated or not, which is the second lambda of Eq. 8."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrationConfig:
    """The schedule of alpha in Eq. 7."""

    alpha_start: float = non_negative(0.3, most=1)
    """The chance that an agent's state is as good as an expert's (alpha in Eq. 7) when the run starts."""
    alpha_end: float = non_negative(0.5, most=1)
    """The value that alpha reaches, linearly, when the run ends."""


class DiscriminatorState(NamedTuple):
    """The weights of the trunk and of each head by name, and the state of their optimiser."""

    params: dict[str, PyTree]
    moments: PyTree


class Views(NamedTuple):
    """V augmented views of N observations each. The expert's view is first, and the agent's follow."""

    inputs: list[Array]
    """Each view as the encoder's input, (N, ...)."""
    features: Array
    """The encoder's output, (V * N, F)."""
    hidden: Array
    """The output of the discriminator's trunk, (V * N, trunk_dim)."""
    mix: Array
    """The expert's share in each of the gradient penalty's mixtures, (N,)."""


class Discriminator(RewardModel):
    """The discriminator D of Eq. 2: the agent's encoder f, then the head h_d, which is a trunk and an MLP.

    Alone it is GAIL-SE. `Cail` adds the contrastive heads.
    """

    metric_names: tuple[str, ...] = ("disc_loss", "gradient_penalty", "expert_logit", "agent_logit")

    def __init__(self, setup: Setup, *, owns_encoder: bool = False) -> None:
        self.setup, self.encoder, self.devices = setup, setup.encoder, setup.devices
        self.config = config = setup.config(DiscriminatorConfig)
        self.trains_encoder = owns_encoder or setup.config(SharedEncoderConfig).disc_trains_encoder
        self.trunk = Trunk(config.trunk_dim)
        self.heads = {"logit": MLP((config.disc_hidden_dim, config.disc_hidden_dim, 1))}
        self.heads_on_trunk = {"logit"}  # Any other head reads the encoder's features.
        self.optimiser = setup.optimiser(config.disc_learning_rate)

    def init(self, key: Array, agent: Any, example: Steps) -> DiscriminatorState:
        trunk_key, *keys = jax.random.split(key, 1 + len(self.heads))
        features = self.encoder.features(agent.encoder, example.observation)
        hidden, trunk = self.trunk.init_with_output(trunk_key, features)
        params = {"trunk": trunk} | {
            name: head.init(key, hidden if name in self.heads_on_trunk else features)
            for key, (name, head) in zip(keys, self.heads.items(), strict=True)
        }
        return DiscriminatorState(params, self.optimiser.init(self._trained(params, agent.encoder)))

    def reward(self, state: DiscriminatorState, agent: Any, steps: Steps) -> Array:
        """Returns -log(1 - D(v)), which is softplus(logit), of the observation v that each step led to."""
        logits = self._logits(state.params, self._hidden(state.params, steps.next_features))
        return jax.nn.softplus(logits) if self.config.reward_form == "softplus" else logits

    def update(
        self, state: DiscriminatorState, agent: Any, key: Array, expert: Steps, own: Steps, clock: Clock
    ) -> RewardUpdate:
        """Takes one gradient step on `loss`, for the heads and for the encoder that the agent shares."""

        def loss(trained: PyTree) -> tuple[Array, Metrics]:
            params = {"encoder": agent.encoder} | trained
            return self.loss(params, key, expert.observation, own.observation, clock)

        trained = self._trained(state.params, agent.encoder)
        params, opt_state, metrics = self.optimiser.step(loss, trained, state.moments, clock.progress)
        encoder = params.pop("encoder", None)
        return RewardUpdate(DiscriminatorState(params, opt_state), metrics, encoder)

    def loss(
        self, params: PyTree, key: Array, expert: PyTree, agent: PyTree, clock: Clock
    ) -> tuple[Array, Metrics]:
        """Returns the objective and its terms, for N observations each of the `expert` and of the `agent`.

        `params` holds the weights of the encoder, the trunk and the heads, by name.
        """
        return self.adversarial_loss(params, self.encode_views(params, key, [expert, agent]))

    def encode_views(self, params: PyTree, key: Array, batches: Sequence[PyTree]) -> Views:
        """Augments each batch of N observations on its own, and encodes them all in one pass."""
        inputs, mix = self.setup.draw_views(key, batches, self.encoder)
        features = self._features(params, jnp.concatenate(inputs))
        return Views(inputs, features, self._hidden(params, features), mix)

    def adversarial_loss(self, params: PyTree, views: Views) -> tuple[Array, Metrics]:
        """Returns Eq. 2 plus the gradient penalty, on the expert's view and the agent's first."""
        n = len(views.inputs[0])
        hidden = views.hidden[: 2 * n]
        expert_logits, agent_logits = jnp.split(self._logits(params, hidden), 2)

        # The penalty holds the slope of the logit near 1, at random mixtures of expert and agent.
        def logits_of_images(inputs: Array) -> Array:
            return self._logits(params, self._hidden(params, self._features(params, inputs)))

        if self.config.penalty_at == "images":
            penalty = gradient_penalty(logits_of_images, views.inputs[0], views.inputs[1], views.mix)
        else:
            expert, agent = jnp.split(hidden, 2)
            penalty = gradient_penalty(lambda x: self._logits(params, x), expert, agent, views.mix)

        # Eq. 2: -log D(expert) - log(1 - D(agent)), where D is the sigmoid of the logit.
        classification = discriminator_loss(expert_logits, agent_logits)
        return classification + self.config.penalty_weight * penalty, {
            "disc_loss": classification,
            "gradient_penalty": penalty,
            "expert_logit": expert_logits.mean(),
            "agent_logit": agent_logits.mean(),
        }

    def _trained(self, params: PyTree, encoder_params: PyTree) -> PyTree:
        return params | {"encoder": encoder_params} if self.trains_encoder else params

    def _features(self, params: PyTree, inputs: Array) -> Array:
        return jnp.asarray(self.encoder.apply(params["encoder"], inputs))

    def _hidden(self, params: PyTree, features: Array) -> Array:
        return jnp.asarray(self.trunk.apply(params["trunk"], features))

    def _logits(self, params: PyTree, hidden: Array) -> Array:
        return jnp.asarray(self.heads["logit"].apply(params["logit"], hidden))[:, 0]


class Cail(Discriminator):
    """CAIL's reward model: the discriminator with the projection heads h_unsup and h_sup.

    A variant overrides `unsupervised_loss` or `supervised_loss`. Their arguments are a head's embeddings,
    each (N, projection_dim), of the global batch. Row i of `view_a` and of `view_b` show the same state.
    """

    metric_names = (*Discriminator.metric_names, "unsup_loss", "sup_loss")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.contrast = setup.config(ContrastConfig)
        projection = MLP((self.contrast.projection_hidden_dim, self.contrast.projection_dim))
        self.heads |= {"unsup": projection, "sup": projection}
        if self.contrast.projection_input == "trunk":
            self.heads_on_trunk |= {"unsup", "sup"}

    def loss(
        self, params: PyTree, key: Array, expert: PyTree, agent: PyTree, clock: Clock
    ) -> tuple[Array, Metrics]:
        """Returns Eq. 8 with the gradient penalty, and its terms."""
        # Each expert state is augmented once and each agent state twice, which makes 3N views.
        views = self.encode_views(params, key, [expert, agent, agent])
        adversarial, metrics = self.adversarial_loss(params, views)  # Eq. 2

        rows = views.hidden if self.contrast.projection_input == "trunk" else views.features
        agent_rows = rows[len(views.inputs[0]) :]
        view_a, view_b = self._project("unsup", params, agent_rows, count=2)
        unsup = self.unsupervised_loss(view_a, view_b)  # Eq. 4
        experts, view_a, view_b = self._project("sup", params, rows, count=3)
        sup = self.supervised_loss(experts, view_a, view_b, clock)  # Eq. 7

        total = adversarial + (self.contrast.unsup_weight * unsup + self.contrast.sup_weight * sup)  # Eq. 8
        return total, metrics | {"unsup_loss": unsup, "sup_loss": sup}

    def unsupervised_loss(self, view_a: Array, view_b: Array) -> Array:
        """Returns Eq. 4, InfoNCE: each agent view picks out the other view of its state among the agent's."""
        return info_nce(view_a, view_b, temperature=self.contrast.temperature)

    def supervised_loss(self, experts: Array, view_a: Array, view_b: Array, clock: Clock) -> Array:
        """Returns Eq. 7, calibrated SupCon, in which each agent view is contrasted with all other views.

        With weight alpha the view counts as an expert's, so its positives are the N experts and the other
        view of its state. With weight 1 - alpha that other view is its only positive.
        """
        calibration = self.setup.config(CalibrationConfig)
        start, end = calibration.alpha_start, calibration.alpha_end
        alpha = start + (end - start) * clock.progress  # It rises over the run, as the agent improves.
        return calibrated_sup_con(experts, view_a, view_b, alpha=alpha, temperature=self.contrast.temperature)

    def _project(self, head: str, params: PyTree, rows: Array, count: int) -> list[Array]:
        """Returns a head's embeddings of each of `count` views, gathered from every device."""
        embeddings = jnp.asarray(self.heads[head].apply(params[head], rows))
        return [self.devices.gather(view) for view in jnp.split(embeddings, count)]


class UncalibratedCail(Cail):
    """The paper's CAIL without calibration, which is not the same as alpha = 0."""

    def supervised_loss(self, experts: Array, view_a: Array, view_b: Array, clock: Clock) -> Array:
        """Returns Eq. 6, SupCon: each expert view picks out the other experts among all other views."""
        return sup_con(experts, view_a, view_b, temperature=self.contrast.temperature)


method: Method = Method(
    "adversarial imitation with InfoNCE and calibrated SupCon",
    lambda setup: setup.imitation(Cail(setup)),
    config=(DiscriminatorConfig, SharedEncoderConfig, ContrastConfig, CalibrationConfig),
    has_attention=True,
)

uncalibrated: Method = Method(
    "CAIL with plain SupCon in place of the calibrated loss",
    lambda setup: setup.imitation(UncalibratedCail(setup)),
    config=(DiscriminatorConfig, SharedEncoderConfig, ContrastConfig),
    has_attention=True,
)
