"""The one table from a method's name to its parts."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from cail_jax.agents.adversarial import Adversarial
from cail_jax.agents.ddpg import DDPG
from cail_jax.parallel import Devices
from cail_jax.rewards.cail import Cail, UncalibratedCail
from cail_jax.rewards.gail import Discriminator
from cail_jax.types import Agent, RewardModel, lookup


@dataclasses.dataclass(frozen=True)
class Method:
    summary: str
    reward_model: Callable[[ConfigDict, Devices], RewardModel] | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Config fields that the method sets over the preset's."""

    @property
    def imitates(self) -> bool:
        return self.reward_model is not None

    def agent(self, config: ConfigDict, action_dim: int, devices: Devices) -> Agent:
        ddpg = DDPG(config, action_dim, devices)
        return Adversarial(ddpg, self.reward_model(config, devices)) if self.reward_model else ddpg


METHODS = {
    "cail": Method("adversarial imitation with InfoNCE and calibrated SupCon", Cail),
    "cail_uncalibrated": Method("CAIL with plain SupCon in place of the calibrated loss", UncalibratedCail),
    "gail_se": Method(
        "a discriminator alone, on the agent's encoder", Discriminator, {"disc_augment": False}
    ),
    "drqv2": Method("the same agent on the task's true reward, without demonstrations"),
}


def get_method(name: str) -> Method:
    return lookup("method", name, METHODS)
