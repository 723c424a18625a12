"""Flax modules. The encoders are public, and load no MuJoCo."""

from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.networks.patches import PatchEncoder
from cail_jax.networks.states import StateEncoder

__all__ = ["ConvEncoder", "PatchEncoder", "StateEncoder"]
