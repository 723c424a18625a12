"""Turns a source's own units into a task's: controls into actions, and seconds into frames."""

import logging

import numpy as np

from cail_jax.demos.episodes import check_length
from cail_jax.demos.reading import ReadOptions
from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError

_log = logging.getLogger(__name__)

_MOST_ROWS = 10**7
_SAME_RATE, _RATE_TOLERANCE = 0.01, 0.02
_NO_ACTIONS = "check the task, or leave the actions out with `cail-jax demos convert --no-actions`"


def task_actions(action: np.ndarray, action_range: np.ndarray, task: ActionRange) -> np.ndarray:
    """Scales (N, A) actions to a task's range, given the controls that -1 and 1 stood for, (2, A)."""
    if action.shape[1] != len(task.middle):
        raise UserError(
            f"'action' has {action.shape[1]} columns but the task has {len(task.middle)} actuators; "
            f"{_NO_ACTIONS}"
        )
    low, high = action_range.astype(float)
    if not task.holds(controls := (high + low) / 2 + (high - low) / 2 * action):
        raise UserError(
            f"its actions, from {controls.min():g} to {controls.max():g}, leave the task's range; "
            f"{_NO_ACTIONS}"
        )
    return task.actions(controls)


def check_unit_range(action: np.ndarray) -> None:
    """Refuses actions that no task has scaled, unless a policy's outputs in [-1, 1] can match them."""
    if not ActionRange.between(-1, 1).holds(action):
        raise UserError(
            f"the actions reach {np.abs(action).max():g}, beyond a policy's [-1, 1]; "
            "give the --task that has their range"
        )


def repeat_at(rates: np.ndarray, wanted: ReadOptions) -> int:
    """Returns how many of the task's frames lie between rows at `rates`, which must be a whole number."""
    frames = 1 / (rates * wanted.frame_seconds)
    if np.any(np.abs(frames - round(frames[0])) > _RATE_TOLERANCE * frames):
        raise UserError(
            f"its {rates[0]:g} rows a second are no whole number of the task's {1 / wanted.frame_seconds:g} "
            "frames; store the nearest with `cail-jax demos convert SRC DST.npz --action-repeat N`"
        )
    return round(frames[0])


def nearest(times: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Returns for each of `due` the index of the nearest of the ascending `times`, the earlier in a tie."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, due - 1e-6)


def rows_at(name: str, times: np.ndarray, rate: float) -> np.ndarray:
    """Returns which pictures to take for `rate` rows a second, by their `times`, which start at 0."""
    if not times[-1]:
        raise UserError(
            "its frames have no times; convert it with --action-repeat N, which takes each of them"
        )
    own = (len(times) - 1) / times[-1]
    if abs(own / rate - 1) < _SAME_RATE and np.diff(times).max() < 1.5 / rate:
        return np.arange(len(times))
    if (count := int(times[-1] * rate + 1e-3) + 1) > _MOST_ROWS:
        raise UserError(f"{rate:g} images a second would be more than {_MOST_ROWS:,}; lower --fps")
    check_length(count)
    note = ", so some repeat, by which a discriminator can tell them; a higher action_repeat avoids that"
    _log.info(f"{name}: taking {rate:.4g} images a second of its {own:.4g}{note if rate > own else ''}")
    return nearest(times, np.arange(count) / rate)
