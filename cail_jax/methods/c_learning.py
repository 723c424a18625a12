"""C-learning: a classifier of futures that bootstraps."""

from cail_jax import losses
from cail_jax.agents.goal import Objective, own_goals_logit
from cail_jax.methods.reaching import ANY_LENGTH, goal_method

method = goal_method(
    "its temporal-difference form", Objective(losses.c_learning, own_goals_logit, bootstraps=True), ANY_LENGTH
)
