"""Opens the environment that `--task` names."""

import contextlib
import dataclasses
import functools
import io
from pathlib import Path
from typing import Any

from cail_jax.config.presets import DMC, GYM
from cail_jax.envs.brax import BraxSimulator
from cail_jax.envs.config import USUAL_CONVENTIONS, USUAL_SENSES, Conventions, Senses
from cail_jax.envs.environment import Environment
from cail_jax.envs.foreign.environment import ForeignEnvironment
from cail_jax.envs.foreign.instances import GymInstance, SuiteInstance
from cail_jax.envs.generators import Generators
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.envs.tasks import BUILT_IN_TASKS
from cail_jax.envs.tasks.task import Task
from cail_jax.errors import UserError, lookup
from cail_jax.render.camera import Camera
from cail_jax.scripts import is_script, run_script

TASK_FORMS = "MODEL.xml, TASK.py, dmc:DOMAIN_TASK, gym:ID or brax:NAME"

_BRAX = "brax:"
_SUFFIXES = (".xml", ".py")


def is_file(task: str) -> bool:
    """Returns whether the task is the path of an MJCF or Python file."""
    return task.lower().endswith(_SUFFIXES)


def is_foreign(task: str) -> bool:
    """Returns whether the task is a `dmc:` or `gym:` one, which its own library steps."""
    return task.startswith((DMC, GYM))


def runs_code(task: str) -> bool:
    """Returns whether opening the task runs a file or imports a module that its name gives."""
    return task.lower().endswith(".py") or (task.startswith(GYM) and task.count(":") > 1)


def locate(task: str) -> str:
    """Checks that a task exists, and returns its name, or the absolute path of its file."""
    if is_file(task):
        path = Path(task).expanduser().resolve()
        if not path.is_file():
            raise UserError(f"no task file at {task}; check the path")
        if is_script(path.name) and not is_script(task):
            raise UserError(f"{task} is a link to the code in {path}; if you trust that, name it instead")
        return str(path)
    if not task.startswith((_BRAX, DMC, GYM)):
        try:
            lookup("task", task, BUILT_IN_TASKS)
        except UserError as error:
            raise UserError(f"{error}; or give {TASK_FORMS}") from None
    return task


def short_name(task: str) -> str:
    """Returns the name that demonstrations store: for a file, its name without folder or suffix."""
    if task.startswith(GYM):
        return GYM + task.rpartition(":")[2]
    return Path(task).stem if is_file(task) else task


def open_environment(
    task: str,
    camera: Camera | None,
    renderer: str,
    senses: Senses = USUAL_SENSES,
    *,
    goals: bool = False,
    visible_state: bool = True,
    conventions: Conventions = USUAL_CONVENTIONS,
) -> Environment:
    """Returns the environment of a task.

    Args:
        task: A built-in task's name, or one of `TASK_FORMS`.
        camera: The images' size and options, or None for state observations.
        renderer: `raycast` or `opengl`.
        senses: Any further cameras, and proprioception.
        goals: Whether a Gymnasium environment that has goals is opened as a goal task.
        visible_state: If False, critics read the task's full `state` even if it defines a visible one.
        conventions: How the task's picture, start and action space are taken.
    """
    if conventions.picture == "render" and not task.startswith(GYM):
        raise UserError(f"only a gym: task has a `render` of its own; leave out --config.picture for {task}")
    if is_foreign(task):
        make = functools.partial(
            SuiteInstance if task.startswith(DMC) else GymInstance, task.partition(":")[2]
        )
        return ForeignEnvironment(short_name(task), make, camera, renderer, senses, conventions, goals=goals)
    with Generators(0):
        found = _find(locate(task))
    if not isinstance(found, Task):
        return BraxSimulator(found, camera, renderer, senses, conventions)
    found = found if visible_state else dataclasses.replace(found, visible_state=None)
    return MujocoEnvironment(found, camera, renderer, senses, conventions)


def _find(task: str) -> Any:
    if task.startswith(_BRAX):
        with contextlib.redirect_stdout(io.StringIO()):
            from brax import envs
        return lookup("Brax environment", task.removeprefix(_BRAX), envs._envs)()
    if not is_file(task):
        return BUILT_IN_TASKS[task]
    return Task(task) if task.lower().endswith(".xml") else _run_script(task)


def _run_script(path: str) -> Any:
    folder, found = Path(path).parent, run_script(path).get("task")
    if isinstance(found, Task):
        return dataclasses.replace(found, xml=folder / Path(found.xml).expanduser())
    if not hasattr(found, "action_size"):
        raise UserError(f"{path} must set `task` to a cail_jax.tasks.Task or to a Brax environment")
    return found
