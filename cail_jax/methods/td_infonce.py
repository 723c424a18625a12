"""TD InfoNCE (arXiv 2310.20141)."""

from cail_jax import losses
from cail_jax.agents.goal import Objective
from cail_jax.methods.reaching import goal_method

method = goal_method(
    "goal reaching by TD InfoNCE, from single transitions",
    Objective(losses.td_info_nce, losses.goal_actor_loss, bootstraps=True),
    {},
)
