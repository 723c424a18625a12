"""InfoNCE on Monte Carlo futures."""

import functools

from cail_jax import losses
from cail_jax.agents.goal import Objective
from cail_jax.methods.reaching import HINDSIGHT, goal_method

method = goal_method(
    "goal reaching by InfoNCE on a trajectory's later states",
    Objective(
        functools.partial(losses.mc_info_nce, logsumexp_weight=0.01), losses.goal_actor_loss, bootstraps=False
    ),
    HINDSIGHT,
)
