"""What a method is: a builder of an agent, which says what it needs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import flax.linen as nn
import jax
import optax
from ml_collections import ConfigDict

from cail_jax.agents.actor_critic import ActorCritic, ActorCriticConfig
from cail_jax.agents.agent import Agent
from cail_jax.agents.exploration import Exploration, ExplorationConfig
from cail_jax.agents.imitation import Imitation, ImitationConfig
from cail_jax.agents.reward_model import RewardModel
from cail_jax.augment import augment
from cail_jax.config.fields import declared_by, part
from cail_jax.config.presets import usual_presets
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.networks.config import EncoderConfig, make_encoder
from cail_jax.networks.encoder import Encoder
from cail_jax.optim import Optimiser, OptimiserConfig, adam
from cail_jax.parallel import ONE_DEVICE, Devices
from cail_jax.types import Array, DrawLooks, PyTree

_Part = TypeVar("_Part")

ACTOR_CRITIC_PARTS = ActorCriticConfig, ExplorationConfig
"""The dataclasses that `Setup.actor_critic` reads."""
IMITATION_PARTS = (*ACTOR_CRITIC_PARTS, ImitationConfig)
"""The dataclasses that `Setup.imitation` reads."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method needs of its environment and demonstrations. It sees no other part of the latter."""

    demos: bool = True
    """Whether it imitates. A method with neither this nor `goals` learns from the task's reward."""
    actions: bool = False
    """Whether it reads the expert's actions."""
    whole_steps: bool = False
    """Whether it reads where the expert's steps led, or its whole episodes."""
    goals: bool = False
    """Whether it reaches goals."""
    own_state: bool = False
    """Whether it reads the simulator's state of the agent."""
    images: bool = False
    """Whether it needs pixels, and so refuses `observation=state`."""
    one_camera: bool = False
    """Whether it takes no second camera and no proprioception."""
    any_look: bool = False
    """Whether it has `random_looks`, under which it learns from frames that look unlike the agent's."""
    play: bool = True
    """Whether it steps environments to learn."""

    @property
    def takes_demos(self) -> bool:
        """Whether it accepts `--demos`. A goal method learns from them offline, as transitions."""
        return self.demos or self.goals

    @property
    def has_critics(self) -> bool:
        """Whether it trains critics on a reward, which a goal method or an offline one does not."""
        return self.play and not self.goals


class Setup:
    """What a method builds its agent from: the environment's `spec`, the `devices` and shared parts."""

    def __init__(
        self,
        config: ConfigDict,
        spec: EnvSpec,
        devices: Devices = ONE_DEVICE,
        optimiser: optax.GradientTransformation | None = None,
        looks: DrawLooks | None = None,
    ) -> None:
        self._config, self.spec, self.devices, self._optimiser = config, spec, devices, optimiser
        self.random_looks, self.looks = bool(config.get("random_looks")), looks
        """Under `random_looks`, `looks` draws `Batch.poses`. It is None where the agent does not train."""
        self._own_encoder: nn.Module | None = None

    def with_encoder(self, module: nn.Module) -> "Setup":
        """Returns a setup whose `encoder` is the given module."""
        setup = Setup(self._config, self.spec, self.devices, self._optimiser, self.looks)
        setup._own_encoder = module
        return setup

    def config(self, kind: type[_Part]) -> _Part:
        """Returns the dataclass `kind`, filled with the run's values.

        It refuses one that the method does not declare, whose defaults would silently replace the presets.
        """
        names = declared_by(kind)
        if names and kind not in IMITATION_PARTS and not any(name in self._config for name in names):
            raise UserError(
                f"the method reads {kind.__name__} without declaring it; add it to the method's `config`"
            )
        return part(kind, self._config)

    def optimiser(self, learning_rate: float | None = None, *, for_actor: bool = False) -> Optimiser:
        """Returns the agent's optimiser, or Adam at another rate on the same schedule.

        An optimiser that the user gave to `make_agent` replaces the former, and the latter `for_actor`.
        """
        if (learning_rate is None or for_actor) and self._optimiser:
            return Optimiser(self._optimiser, self.devices)
        config = self.config(OptimiserConfig)
        return Optimiser(
            adam(learning_rate or config.learning_rate, config.final_learning_rate_scale), self.devices
        )

    @functools.cached_property
    def encoder(self) -> Encoder:
        """The agent's encoder, for the environment's observations."""
        return make_encoder(
            self.config(EncoderConfig), self.spec.observation, self.spec.unshown, self._own_encoder
        )

    @functools.cached_property
    def exploration(self) -> Exploration:
        """The schedule of the agent's action noise."""
        return Exploration(self.config(ExplorationConfig), self.devices)

    @functools.cached_property
    def actor_critic(self) -> ActorCritic:
        """The actor-critic over `encoder` that the imitation methods share."""
        config = self.config(ActorCriticConfig)
        return ActorCritic(config, self.spec, self.encoder, self.exploration, self.optimiser(), self.devices)

    def draw_views(
        self, key: Array, batches: Sequence[PyTree], encoder: Encoder
    ) -> tuple[list[Array], Array]:
        """Augments batches of N observations for a reward model, each on its own, by `disc_augmentation`.

        Returns each view as the `inputs` of `encoder`, and uniform weights, (N,), for a gradient penalty.
        """
        kind, pad = self._config.disc_augmentation, self._config.shift_pad
        mix_key, *view_keys = jax.random.split(key, 1 + len(batches))
        views = [
            encoder.inputs(augment(view_key, batch, kind, pad, self.devices))
            for view_key, batch in zip(view_keys, batches, strict=True)
        ]
        return views, self.devices.draw(jax.random.uniform, mix_key, (len(views[0]),))

    def imitation(self, reward_model: RewardModel) -> Imitation:
        """Returns the agent that learns from this reward."""
        if not isinstance(reward_model, RewardModel):
            raise TypeError(f"imitation takes an instance of a RewardModel, not {reward_model!r}")
        return Imitation(self.config(ImitationConfig), self.actor_critic, reward_model)


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to learn. A method's file sets `method` to one of these."""

    summary: str
    build: Callable[[Setup], Agent]
    _: dataclasses.KW_ONLY
    needs: Needs = dataclasses.field(default_factory=Needs)
    config: type | tuple[type, ...] = ()
    """One or more frozen dataclasses. A field with a default is new, and one without reads a built-in one."""
    parts: tuple[type, ...] = IMITATION_PARTS
    """The dataclasses of the shared parts that it builds on. A run has their fields and those of `config`."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The config fields that it sets over every preset."""
    presets: Callable[[str, str, Mapping[str, Any]], Mapping[str, Any]] = usual_presets
    """Returns a preset's fields, given its name, the task and the fields that the user chose."""
    has_attention: bool = False
    """Whether reports draw the Grad-CAM of its reward."""
    encoder: nn.Module | None = None
    """Any Flax module, to replace the encoder that the config chooses."""

    def __post_init__(self) -> None:
        if not isinstance(self.encoder, nn.Module | None):
            raise UserError(f"an encoder must be an instance of a flax.linen.Module, not {self.encoder!r}")

    @property
    def configs(self) -> tuple[type, ...]:
        """All the dataclasses that it declares, in `parts` and in `config`."""
        return (*self.parts, *(self.config if isinstance(self.config, tuple) else [self.config]))

    def is_offline(self, config: ConfigDict) -> bool:
        """Returns whether a run with this config learns without stepping an environment."""
        return not self.needs.play or (self.needs.goals and bool(config.demos))

    def agent(self, setup: Setup) -> Agent:
        """Returns the agent that `build` makes, and refuses anything else."""
        setup = setup if self.encoder is None else setup.with_encoder(self.encoder)
        if not isinstance(agent := self.build(setup), Agent):
            raise UserError(
                f"a method's builder must return an agent, as setup.imitation does, not {agent!r}"
            )
        return agent
