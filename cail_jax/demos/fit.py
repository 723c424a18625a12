"""Checks that demonstrations fit an environment. Each check raises `UserError` with the cure."""

import logging

from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError

_log = logging.getLogger(__name__)

_FRAMES_A_RETURN_MAY_LACK = 0.002
"""This is a share of an episode. ROT's file lacks the last of 500 steps."""


def check_task(demos: Demos, task: str) -> None:
    """Refuses demonstrations that name another task."""
    if task and demos.task and demos.task != task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {task!r}; change the task or --demos, "
            "or if only the name is wrong, run `cail-jax demos convert SRC DST.npz --task TASK`"
        )


def check_action_width(demos: Demos, environment: Environment) -> None:
    """Refuses actions of another size than the environment's."""
    if demos.action is not None and demos.action.shape[-1] != environment.action_dim:
        raise UserError(
            f"'action' has {demos.action.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{environment.action_dim} actuators; check the task"
        )


def check_widths(demos: Demos, environment: Environment) -> None:
    """Refuses states of another model. Of demonstrations that name no task, it checks the actions too."""
    if demos.qpos is not None and environment.rig and demos.qpos.shape[-1] != environment.rig.model.nq:
        raise UserError(
            f"'qpos' has {demos.qpos.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{environment.rig.model.nq}; check the task, and store MuJoCo's qpos, not the task's observation"
        )
    if demos.scene is not None and environment.rig and demos.scene.shape[-1] != environment.rig.stage.width:
        raise UserError(
            f"'scene' has {demos.scene.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{environment.rig.stage.width}; check the task, and the release of the library that it is from"
        )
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
    if (array := getattr(demos, name)) is None:
        raise UserError(f"{method} needs {name!r} of each transition, but the file has none; store it")
    if array.shape[-1] != width:
        raise UserError(
            f"{name!r} has {array.shape[-1]} columns but {demos.task or 'the task'} has {width}; "
            "check the task"
        )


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
