"""Episodes that end early, as in Kostrikov et al., ICLR 2019 (arXiv 1809.02925).

A termination leads to an absorbing state, which earns a learned reward for ever. So ending is worth as
much as it makes the agent like the expert, whatever the sign of the other rewards.
"""

import jax.numpy as jnp

from cail_jax.agents.actor_critic import ActorCritic
from cail_jax.demos.expert import Expert
from cail_jax.types import Array, Batch


def absorbed(batch: Batch, rewards: Array, expert: Expert, agent: ActorCritic) -> tuple[Batch, Array]:
    """Gives each terminated stretch the absorbing state's whole return in place of a value to bootstrap from.

    No other state looks like the absorbing one, so the best discriminator of it is known: D = e / (e + a),
    where e and a are the shares of the expert's and the agent's steps that terminate. Its reward is the
    batch's lowest at D = 0, the mean at a half, and the highest at 1. That serves every reward model, at any
    scale and offset.
    """
    if batch.terminal_share is None:
        return batch, rewards
    discount, devices = agent.config.discount, agent.devices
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
