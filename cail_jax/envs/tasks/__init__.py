"""The tasks, a file per domain."""

from cail_jax.envs.tasks import cartpole
from cail_jax.envs.tasks.task import Task
from cail_jax.types import lookup

TASKS = {"cartpole_swingup": cartpole.SWINGUP}


def get_task(name: str) -> Task:
    return lookup("task", name, TASKS)
