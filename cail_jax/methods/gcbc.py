"""Goal-conditioned behaviour cloning."""

from cail_jax.agents.goal import GoalConfig
from cail_jax.agents.goal_cloning import GoalCloning
from cail_jax.methods.method import Method, Setup
from cail_jax.methods.reaching import GOAL_NEEDS, goal_presets


def _build(setup: Setup) -> GoalCloning:
    config = setup.config(GoalConfig)
    return GoalCloning(config, setup.spec, setup.encoder, setup.exploration, setup.optimiser(), setup.devices)


method = Method(
    "goal reaching by cloning, with a trajectory's later states as its goals",
    _build,
    needs=GOAL_NEEDS,
    config=GoalConfig,
    presets=goal_presets,
)
