"""The one table from a method's name to its parts."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from cail_jax.agents import goal
from cail_jax.agents.adversarial import Adversarial
from cail_jax.agents.asymmetric import Asymmetric
from cail_jax.agents.bc import Cloning
from cail_jax.agents.ddpg import DDPG
from cail_jax.agents.grounded import Grounded
from cail_jax.configs.build import make_config, reads_own_state
from cail_jax.configs.presets import GOAL_PIXELS, GOAL_PRESETS, PRESETS, grounded_settings, task_settings
from cail_jax.parallel import Devices
from cail_jax.rewards.cail import Cail, UncalibratedCail
from cail_jax.rewards.gail import Gail
from cail_jax.rewards.gail_se import Discriminator
from cail_jax.rewards.patchail import PatchAil
from cail_jax.rewards.pcil import Pcil
from cail_jax.types import Agent, RewardModel, Sight, UserError, lookup


@dataclasses.dataclass(frozen=True)
class Method:
    summary: str
    reward_model: Callable[[ConfigDict, Devices], RewardModel] | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Config fields that the method sets over the preset's."""
    sight: Sight = "observations"
    objective: goal.Objective | None = None
    """Of a method that reaches goals."""
    imitator: Callable[[Asymmetric], Agent] | None = None
    """Of a method that learns its reward inside the agent's own update."""

    @property
    def clones(self) -> bool:
        return self.sight == "actions"

    @property
    def imitates(self) -> bool:
        return self.clones or self.learns_reward

    @property
    def learns_reward(self) -> bool:
        return bool(self.reward_model or self.imitator)

    @property
    def takes_demos(self) -> bool:
        return self.imitates or self.objective is not None

    def is_offline(self, config: ConfigDict) -> bool:
        return self.clones or bool(self.objective and config.demos)

    def agent(self, config: ConfigDict, action_dim: int, devices: Devices, state_dim: int = 0) -> Agent:
        if self.objective:
            return goal.GoalAgent(self.objective, config, action_dim, devices)
        if self.clones:
            return Cloning(config, action_dim, devices)
        if self.imitator:
            return self.imitator(Asymmetric(config, action_dim, state_dim, devices))
        if config.critic_input == "state":
            ddpg: DDPG = Asymmetric(config, action_dim, state_dim, devices)
        else:
            ddpg = DDPG(config, action_dim, devices)
        return (
            Adversarial(ddpg, self.reward_model(config, devices), self.sight) if self.reward_model else ddpg
        )


_UNAUGMENTED = {"disc_augmentation": "none"}
_ANY_LENGTH = {"unit_representations": False, "temperature": 1}
_HINDSIGHT = _ANY_LENGTH | {"future_goal_share": 0.5}

METHODS = {
    "cail": Method("adversarial imitation with InfoNCE and calibrated SupCon", Cail),
    "cail_uncalibrated": Method("CAIL with plain SupCon in place of the calibrated loss", UncalibratedCail),
    "gail": Method("a discriminator alone, on an encoder of its own", Gail, _UNAUGMENTED),
    "gail_se": Method("a discriminator alone, on the agent's encoder", Discriminator, _UNAUGMENTED),
    "pcil": Method(
        "the cosine to the mean expert embedding", Pcil, {"temperature": 1, "projection_dim": 256}
    ),
    "patchail": Method("a discriminator for each patch of two observations", PatchAil, sight="pairs"),
    "grounded": Method(
        "a discriminator on states estimated from pixels; it reads the agent's own state to train",
        settings={"critic_input": "state"},
        imitator=Grounded,
    ),
    "bc": Method(
        "cloning of the expert's actions",
        None,
        {"batch_size": 128, "updates_per_agent_step": 0.11},
        "actions",
    ),
    "drqv2": Method("the same agent on the task's true reward, without demonstrations"),
    "td_infonce": Method("goal reaching by TD InfoNCE, from single transitions", objective=goal.TD_INFO_NCE),
    "mc_infonce": Method(
        "goal reaching by InfoNCE on a trajectory's later states",
        None,
        _HINDSIGHT,
        objective=goal.MC_INFO_NCE,
    ),
    "contrastive_rl": Method(
        "the same pairs under binary cross-entropy",
        None,
        _HINDSIGHT,
        objective=goal.CONTRASTIVE_RL,
    ),
    "c_learning": Method("its temporal-difference form", None, _ANY_LENGTH, objective=goal.C_LEARNING),
}
OWN_STATE = "[own state]"
GOAL_METHODS = [name for name, method in METHODS.items() if method.objective]


def get_method(name: str) -> Method:
    return lookup("method", name, METHODS)


def shown_name(config: ConfigDict) -> str:
    """A run's method, wherever its results are shown. The goal methods' papers read states themselves."""
    is_marked = reads_own_state(config) and config.method not in GOAL_METHODS
    return f"{config.method} {OWN_STATE}" if is_marked else config.method


def run_config(method: str, task: str, preset: str, *settings: Mapping[str, Any]) -> ConfigDict:
    """The preset, under what the task changes in it, then the method, then each of `settings`."""
    layers, chosen = [lookup("preset", preset, PRESETS), task_settings(preset, task)], get_method(method)
    if chosen.imitator:
        layers.append(grounded_settings(preset, task))
    if chosen.objective:
        observation = collections.ChainMap(*map(dict, reversed(settings))).get("observation")
        layers = [GOAL_PRESETS[preset], GOAL_PIXELS if observation == "pixels" else {}]
    config = make_config(
        *layers, chosen.settings, *settings, {"method": method, "task": task, "preset": preset}
    )
    _check_critics(chosen, config)
    return config


def _check_critics(method: Method, config: ConfigDict) -> None:
    if method.imitator and config.critic_input != "state":
        raise UserError(f"the critics of {config.method} read the state; leave out --config.critic_input")
    if config.critic_input == "state" and (method.clones or method.objective):
        raise UserError(f"{config.method} has no critics of a reward; leave out --config.critic_input")
