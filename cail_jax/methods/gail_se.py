"""GAIL-SE: the discriminator of Eq. 2 on the agent's own encoder."""

from cail_jax.methods.method import Method
from cail_jax.rewards.adversary import AdversaryConfig
from cail_jax.rewards.discriminator import Discriminator

method = Method(
    "a discriminator alone, on the agent's encoder",
    lambda setup: setup.imitation(Discriminator(setup.config(AdversaryConfig), setup.encoder, setup.devices)),
    settings={"disc_augmentation": "none"},
    has_attention=True,
)
