"""Regularised optimal transport (Haldar et al., CoRL 2022, arXiv 2206.15469).

The policy is first cloned from the expert's actions, and then learns from the transport reward. Its loss is

    -(1 - lambda) mean Q(s, pi(s)) + alpha lambda (the cloning loss),

where lambda is the share of the batch on which the critics value the cloned policy's action above its own.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from cail_jax.methods import (
    ACTOR_CRITIC_PARTS,
    ActorPass,
    Clock,
    Cloning,
    CloningConfig,
    Expert,
    Imitation,
    ImitationConfig,
    Method,
    Needs,
    ScoringConfig,
    Setup,
    Transport,
    TransportConfig,
    non_negative,
    usual_presets,
)

_QUICK = {
    # Cloning under wide shifts leaves a trunk that cares little where things are, so the costs keep to it.
    **{"pretrain_updates": 2_500, "transport_refresh_agent_steps": 10**9},
    # Under a sharp plan, a step's score depends too much on the rest of its episode for so short a run.
    **{"transport_epsilon": 0.3, "transport_iterations": 10},
    **{"n_step": 2, "noise_start": 0.6, "noise_end": 0.2, "pessimism": 0.3, "target_ema": 0.02},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegulariserConfig:
    """The fields of the pretraining and of the cloning loss."""

    pretrain_updates: int = non_negative(55_000)
    """The number of updates that clone the expert before the first frame."""
    pretrain_shift_pad: int = non_negative(4)
    """The random shift of that cloning, in pixels."""
    regulariser_weight: float = non_negative(0.03)
    """The weight of the cloning loss in the actor's."""


class Rot(Imitation):
    """Imitation from a cloned policy. Its state's `own` holds the clone as pretraining left it."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.config(ImitationConfig), setup.actor_critic, Transport(setup))
        self._regulariser = setup.config(RegulariserConfig)
        usual = setup.config(CloningConfig)
        self._cloning, self._pretraining = (
            Cloning(config, setup.actor_critic, setup.optimiser())
            for config in (usual, dataclasses.replace(usual, shift_pad=self._regulariser.pretrain_shift_pad))
        )
        self.metric_names += ("cloning_loss", "cloning_share")
        self.pretrain_updates = self._regulariser.pretrain_updates

    def init(self, key: Array) -> Any:
        state = super().init(key)
        return state._replace(own=(self._cloning.from_policy(self.policy(state)), jnp.zeros((), jnp.int32)))

    def pretrain(self, state: Any, key: Array, expert: Expert) -> Any:
        cloned, count = state.own
        cloned, _ = self._pretraining.update(cloned, key, None, expert, Clock(count, count, jnp.float32(0)))
        return state._replace(
            ddpg=self.actor_critic.with_policy(state.ddpg, cloned.policy),
            reward_model=state.reward_model._replace(policy=cloned.policy),
            own=(cloned, count + 1),
        )

    def track(self, state: Any, batch: Any, clock: Clock) -> Any:
        """Leaves states standardised as the cloned policy learned them, if there was any pretraining."""
        return state if self.pretrain_updates else super().track(state, batch, clock)

    def actor_penalty(
        self, state: Any, key: Array, batch: Any, expert: Expert
    ) -> Callable[[ActorPass], tuple[Array, dict[str, Array]]]:
        cloned_action = self._cloning.act(state.own[0].policy, batch.observation)
        steps = self._cloning.sample(key, expert)

        def penalty(actor: ActorPass) -> tuple[Array, dict[str, Array]]:
            cloned_value = self.actor_critic.values(actor.state.critics, actor.critic_inputs, cloned_action)
            share = self.devices.mean(jnp.mean(cloned_value.min(axis=0) > actor.value, dtype=jnp.float32))
            loss = self._cloning.loss(self.actor_critic.policy(actor.state), steps)
            total = share * (actor.value.mean() + self._regulariser.regulariser_weight * loss)
            return total, {"cloning_loss": loss, "cloning_share": share}

        return penalty


def _presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    own = {"noise_start": 0.1} if preset == "paper" else _QUICK
    return usual_presets(preset, task, chosen) | own | {"random_agent_steps": 0}


method: Method = Method(
    "the same from a cloned policy, with cloning as an adaptive regulariser",
    Rot,
    needs=Needs(whole_steps=True, actions=True),
    config=(TransportConfig, RegulariserConfig),
    parts=(*ACTOR_CRITIC_PARTS, ScoringConfig),
    settings={"disc_every_updates": 1, "reward_steps": "all"},
    presets=_presets,
)
