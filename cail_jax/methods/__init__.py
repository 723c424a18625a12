"""The methods, and the names that a method's file builds on (docs/methods.md). It loads no MuJoCo.

The built-in methods import only public names, so a copy of one of their files is a method of your own.
"""

from cail_jax.agents.actor_critic import (
    ActorCritic,
    ActorCriticAgent,
    ActorCriticState,
    ActorPass,
    UpdateKeys,
)
from cail_jax.agents.agent import Agent
from cail_jax.agents.cloning import Cloning, CloningConfig
from cail_jax.agents.exploration import ExplorationConfig
from cail_jax.agents.imitation import (
    Imitation,
    ImitationConfig,
    RewardConfig,
    ScoringConfig,
    absorb_terminations,
    scale_rewards,
)
from cail_jax.agents.reward_model import RewardModel, RewardUpdate
from cail_jax.config.fields import choice, non_negative, positive
from cail_jax.config.presets import PRESETS, Pace, paced, repeat_settings, usual_presets
from cail_jax.demos.expert import Expert
from cail_jax.errors import UserError
from cail_jax.methods.method import ACTOR_CRITIC_PARTS, IMITATION_PARTS, Method, Needs, Setup
from cail_jax.types import Array, Batch, Clock, GoalObservation, LastLayer, Metrics, PyTree, Steps

# These files import the names above, and the registry's other files import these in turn.
# isort: split
from cail_jax.methods.cail import Cail, Discriminator, DiscriminatorConfig, SharedEncoderConfig
from cail_jax.methods.ot import Transport, TransportConfig
from cail_jax.methods.td_infonce import goal_presets

# isort: split
from cail_jax.methods.registry import GOAL_METHODS, METHODS

__all__ = [
    "ACTOR_CRITIC_PARTS",
    "GOAL_METHODS",
    "IMITATION_PARTS",
    "METHODS",
    "PRESETS",
    "ActorCritic",
    "ActorCriticAgent",
    "ActorCriticState",
    "ActorPass",
    "Agent",
    "Array",
    "Batch",
    "Cail",
    "Clock",
    "Cloning",
    "CloningConfig",
    "Discriminator",
    "DiscriminatorConfig",
    "Expert",
    "ExplorationConfig",
    "GoalObservation",
    "Imitation",
    "ImitationConfig",
    "LastLayer",
    "Method",
    "Metrics",
    "Needs",
    "Pace",
    "PyTree",
    "RewardConfig",
    "RewardModel",
    "RewardUpdate",
    "ScoringConfig",
    "Setup",
    "SharedEncoderConfig",
    "Steps",
    "Transport",
    "TransportConfig",
    "UpdateKeys",
    "UserError",
    "absorb_terminations",
    "choice",
    "goal_presets",
    "non_negative",
    "paced",
    "positive",
    "repeat_settings",
    "scale_rewards",
    "usual_presets",
]
