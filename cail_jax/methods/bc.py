"""Behaviour cloning."""

from cail_jax.agents.cloning import Cloning, CloningConfig
from cail_jax.methods.method import Method, Needs

method = Method(
    "cloning of the expert's actions",
    lambda setup: Cloning(setup.config(CloningConfig), setup.actor_critic, setup.optimiser()),
    needs=Needs(actions=True, play=False),
    settings={"batch_size": 128, "updates_per_agent_step": 0.11},
)
