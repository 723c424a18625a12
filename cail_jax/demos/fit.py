"""Checks that demonstrations are of an environment."""

from cail_jax.demos.format import MAX_BYTES, Demos
from cail_jax.envs.catalog import AnyEnvironment
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError

_FRAMES_A_RETURN_MAY_LACK = 0.002
"""This is a share of an episode. ROT's file lacks the last of 500 steps."""


def check_task(demos: Demos, task: str) -> None:
    if demos.task and demos.task != task:
        raise UserError(
            f"the demonstrations are of {demos.task!r}, not {task!r}; change the task or --demos, "
            "or if only the name is wrong, run `cail-jax demos convert SRC DST.npz --task TASK`"
        )


def check_action_width(demos: Demos, environment: AnyEnvironment) -> None:
    if demos.action is not None and demos.action.shape[-1] != environment.action_dim:
        raise UserError(
            f"'action' has {demos.action.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{environment.action_dim} actuators; check the task"
        )


def check_widths(demos: Demos, environment: AnyEnvironment) -> None:
    """Refuses states of another model, and its actions where no name vouches for them."""
    if demos.qpos is not None and environment.rig and demos.qpos.shape[-1] != environment.rig.model.nq:
        raise UserError(
            f"'qpos' has {demos.qpos.shape[-1]} columns but {demos.task or 'the task'} has "
            f"{environment.rig.model.nq}; check the task, and store MuJoCo's qpos, not the task's observation"
        )
    if not demos.task:
        check_action_width(demos, environment)


def check_size(demos: Demos, size: int) -> None:
    if demos.is_real("frames" if demos.qpos is None else "qpos").size * size**2 * 3 > MAX_BYTES:
        raise UserError(
            f"at size {size} the frames would pass the limit of {MAX_BYTES >> 30} GiB; use a smaller size"
        )


def check_states(demos: Demos, environment: Environment, method: str) -> None:
    """Refuses demonstrations that lack any of MuJoCo's state."""
    for name, width in environment.state_widths.items():
        check_array(demos, name, width, method)


def check_array(demos: Demos, name: str, width: int, method: str) -> None:
    if (array := getattr(demos, name)) is None:
        raise UserError(f"{method} needs {name!r} of each transition, but the file has none; store it")
    if array.shape[-1] != width:
        raise UserError(
            f"{name!r} has {array.shape[-1]} columns but {demos.task} has {width}; check the task"
        )


def expert_return(demos: Demos | None, environment: AnyEnvironment) -> dict[str, float]:
    """The mean over whole episodes, which alone compare with a policy's return."""
    if demos is None or (returns := demos.returns()) is None:
        return {}
    lacking = 1 - demos.length * demos.action_repeat / environment.episode_frames
    whole = environment.terminates | ((lacking >= 0) & (lacking.round(6) <= _FRAMES_A_RETURN_MAY_LACK))
    return {"expert_return": returns[whole].mean()} if whole.any() else {}
