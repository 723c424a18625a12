"""Flax modules and layers for a method's file. Importing them loads no MuJoCo."""

from cail_jax.networks.contrast import ContrastEncoder
from cail_jax.networks.convolution import convolve
from cail_jax.networks.convolutional import ConvEncoder
from cail_jax.networks.encoder import StateEncoder
from cail_jax.networks.goal import GoalActor, Representations, unit
from cail_jax.networks.heads import MLP, Trunk, orthogonal_for_relu
from cail_jax.networks.patches import PatchEncoder

__all__ = [
    "MLP",
    "ContrastEncoder",
    "ConvEncoder",
    "GoalActor",
    "PatchEncoder",
    "Representations",
    "StateEncoder",
    "Trunk",
    "convolve",
    "orthogonal_for_relu",
    "unit",
]
