"""Stateless losses: arrays in, a scalar out, under `jit`, `grad` and `vmap`. Importing them loads no MuJoCo.

Equation numbers are those of the CAIL paper, arXiv 2401.11396.
"""

from cail_jax.losses.adversarial import discriminator_loss, gradient_penalty
from cail_jax.losses.contrastive import calibrated_sup_con, info_nce, sup_con
from cail_jax.losses.control import actor_loss, td_loss
from cail_jax.losses.temporal import (
    binary_nce,
    c_learning,
    goal_actor_loss,
    mc_info_nce,
    relative_td_info_nce,
    td_info_nce,
)

__all__ = [
    "actor_loss",
    "binary_nce",
    "c_learning",
    "calibrated_sup_con",
    "discriminator_loss",
    "goal_actor_loss",
    "gradient_penalty",
    "info_nce",
    "mc_info_nce",
    "relative_td_info_nce",
    "sup_con",
    "td_info_nce",
    "td_loss",
]
