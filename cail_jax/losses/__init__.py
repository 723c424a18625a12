"""Stateless losses: arrays in, a scalar out, under `jit`, `grad` and `vmap`. Importing them loads no MuJoCo.

Equation numbers are those of the CAIL paper, arXiv 2401.11396.
"""

from cail_jax.losses.adversarial import discriminator_loss, gradient_penalty
from cail_jax.losses.contrastive import calibrated_sup_con, info_nce, sup_con
from cail_jax.losses.control import actor_loss, td_loss

__all__ = [
    "actor_loss",
    "calibrated_sup_con",
    "discriminator_loss",
    "gradient_penalty",
    "info_nce",
    "sup_con",
    "td_loss",
]
