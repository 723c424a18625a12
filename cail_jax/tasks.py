"""Your own task: a file that sets `task = Task(...)`, given to `--task`. See docs/tasks.md."""

from cail_jax.envs.snapshot import Snapshot
from cail_jax.envs.tasks.task import Goal, Task

__all__ = ["Goal", "Snapshot", "Task"]
