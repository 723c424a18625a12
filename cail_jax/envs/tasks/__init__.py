"""The built-in tasks by their names."""

from cail_jax.envs.tasks import arm_push, point_maze, suite

TASKS = {
    "cartpole_swingup": suite.CARTPOLE_SWINGUP,
    "finger_spin": suite.FINGER_SPIN,
    "cheetah_run": suite.CHEETAH_RUN,
    "hopper_hop": suite.HOPPER_HOP,
    "hopper_stand": suite.HOPPER_STAND,
    "walker_stand": suite.WALKER_STAND,
    "walker_walk": suite.WALKER_WALK,
    "walker_run": suite.WALKER_RUN,
    "quadruped_run": suite.QUADRUPED_RUN,
}
"""The nine tasks of the CAIL paper."""

ARM_TASKS = {"arm_push": arm_push.ARM_PUSH}

GOAL_TASKS = {"point_maze": point_maze.MAZE, "reacher": suite.REACHER}

BUILT_IN_TASKS = TASKS | ARM_TASKS | GOAL_TASKS
