"""Fits demonstrations to an environment: how to read them, and checks that raise `UserError` with a cure."""

import dataclasses
import logging
from typing import Any

import numpy as np

from cail_jax.config.presets import repeat_settings
from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.demos.reading import ReadOptions
from cail_jax.envs.catalog import short_name
from cail_jax.envs.environment import Environment
from cail_jax.envs.spaces import ActionRange
from cail_jax.envs.tasks import BUILT_IN_TASKS
from cail_jax.errors import UserError

_log = logging.getLogger(__name__)

_FRAMES_A_RETURN_MAY_LACK = 0.002
"""This is a share of an episode. ROT's file lacks the last of 500 steps."""


def read_options_for(environment: Environment, **more: Any) -> ReadOptions:
    """Returns the options for reading demonstrations of the environment, with `more` laid over them."""
    rig = environment.rig
    joints = (rig.model.nq, rig.model.nv, rig.model.na) if rig else None
    name = getattr(environment, "name", "")
    usual = repeat_settings(name) if name else {}
    known = ReadOptions(
        usual_repeat=usual.get("action_repeat", ReadOptions.video_repeat),
        frame_seconds=environment.frame_seconds,
        action_range=environment.action_range,
        joints=joints,
        keeps_centre=bool(environment.camera and environment.camera.crops),
    )
    return dataclasses.replace(known, **more)


def check_task(demos: Demos, task: str) -> None:
    """Refuses demonstrations that name another task."""
    if task and demos.task and demos.task != task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {task!r}; change the task or --demos, "
            "or if only the name is wrong, run `cail-jax demos convert SRC DST.npz --task TASK`"
        )


def renamed(demos: Demos, task: str, environment: Environment) -> Demos:
    """Returns the demonstrations under the name of `task`, if their arrays fit its environment."""
    name = short_name(task)
    check_widths(dataclasses.replace(demos, task=demos.task and name), environment)
    if (demos.task in BUILT_IN_TASKS or demos.task.endswith(")")) and demos.task != name:
        _log.warning(
            f"only the name changes; if these are {demos.task}'s states and rewards, they do not show {name}"
        )
    return dataclasses.replace(demos, task=name)


def check_action_width(demos: Demos, environment: Environment) -> None:
    """Refuses actions of another size than the environment's."""
    _check_width(demos, "action", environment.action_dim, " actuators; check the task")


def check_unit_range(action: np.ndarray) -> None:
    """Refuses actions that no task has scaled, unless a policy's outputs in [-1, 1] can match them."""
    if not ActionRange.between(-1, 1).holds(action):
        raise UserError(
            f"the actions reach {np.abs(action).max():g}, beyond a policy's [-1, 1]; "
            "give the --task that has their range"
        )


def check_widths(demos: Demos, environment: Environment) -> None:
    """Refuses states of another model. Of demonstrations that name no task, it checks the actions too."""
    if rig := environment.rig:
        cure = "; check the task, and "
        _check_width(demos, "qpos", rig.model.nq, f"{cure}store MuJoCo's qpos, not the task's observation")
        _check_width(demos, "scene", rig.stage.width, f"{cure}the release of the library that it is from")
    if not demos.task:
        check_action_width(demos, environment)


def check_size(demos: Demos, size: int) -> None:
    """Refuses demonstrations whose frames at that size would take too much memory."""
    if demos.is_real("frames" if demos.qpos is None else "qpos").size * size**2 * 3 > MAX_BYTES:
        raise UserError(
            f"at size {size} the frames would pass the limit of {MAX_BYTES >> 30} GiB; use a smaller size"
        )


def warn_of_a_lost_scene(demos: Demos, environment: Environment) -> None:
    """Warns if the task's resets move parts of the scene that the demonstrations do not store."""
    if demos.qpos is not None and demos.scene is None and environment.changes_scene():
        _log.warning(
            "the task moves parts of its scene at each reset, but the demonstrations "
            "have no 'scene', so those parts are shown in one place; record new ones with `cail-jax expert`"
        )


def is_derived(demos: Demos, environment: Environment) -> bool:
    """Returns whether state observations are computed from MuJoCo's state, and not read from `state`."""
    return bool(environment.state_widths) and (demos.qpos is not None or demos.state is None)


def check_states(demos: Demos, environment: Environment, method: str) -> None:
    """Refuses demonstrations that lack any of the state."""
    if not is_derived(demos, environment):
        if demos.state is None and demos.frames is not None:
            raise UserError("the demonstrations have images but no states; set --config.observation=pixels")
        desired = (demos.goal_size or 0) if environment.has_goals else 0
        return check_array(demos, "state", environment.observed_dim + desired, method)
    for name, width in environment.state_widths.items():
        check_array(demos, name, width, method)


def check_array(demos: Demos, name: str, width: int, method: str) -> None:
    """Refuses demonstrations without an array `name` of that width, which `method` needs."""
    if getattr(demos, name) is None:
        raise UserError(f"{method} needs {name!r} of each transition, but the file has none; store it")
    _check_width(demos, name, width, "; check the task")


def _check_width(demos: Demos, name: str, width: int, ending: str) -> None:
    if (array := getattr(demos, name)) is not None and array.shape[-1] != width:
        task = demos.task or "the task"
        raise UserError(f"{name!r} has {array.shape[-1]} columns but {task} has {width}{ending}")


def expert_return(demos: Demos | None, environment: Environment) -> dict[str, float]:
    """Returns `expert_return`, the mean over the whole episodes, or nothing if none has a return."""
    if demos is None or (returns := demos.returns()) is None:
        return {}
    lacking = 1 - demos.length * demos.action_repeat / environment.episode_frames
    counted = 0 if demos.extra_reward is None else demos.action_repeat / environment.episode_frames
    whole = environment.terminates | (
        (lacking >= 0) & ((lacking - counted).round(6) <= _FRAMES_A_RETURN_MAY_LACK)
    )
    return {"expert_return": returns[whole].mean()} if whole.any() else {}
