"""The methods, and all that a file needs to add one (docs/methods.md). It loads no MuJoCo."""

from cail_jax.agents.actor_critic import ActorPass
from cail_jax.agents.agent import Agent
from cail_jax.agents.cloning import Cloning, CloningConfig
from cail_jax.agents.imitation import Imitation, ImitationConfig
from cail_jax.config.fields import choice, non_negative, positive
from cail_jax.demos.expert import Expert
from cail_jax.methods.method import Method, Needs, Setup, usual_presets
from cail_jax.rewards.model import RewardModel, RewardUpdate
from cail_jax.types import Clock, Steps

# isort: split
from cail_jax.methods.registry import GOAL_METHODS, METHODS

__all__ = [
    "GOAL_METHODS",
    "METHODS",
    "ActorPass",
    "Agent",
    "Clock",
    "Cloning",
    "CloningConfig",
    "Expert",
    "Imitation",
    "ImitationConfig",
    "Method",
    "Needs",
    "RewardModel",
    "RewardUpdate",
    "Setup",
    "Steps",
    "choice",
    "non_negative",
    "positive",
    "usual_presets",
]
