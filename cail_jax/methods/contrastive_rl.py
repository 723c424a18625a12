"""Contrastive RL: a classifier of Monte Carlo futures."""

from cail_jax import losses
from cail_jax.agents.goal import Objective, own_goals_logit
from cail_jax.methods.reaching import HINDSIGHT, goal_method

method = goal_method(
    "the same pairs under binary cross-entropy",
    Objective(losses.binary_nce, own_goals_logit, bootstraps=False),
    HINDSIGHT,
)
