"""Other libraries' observations and actions, as the arrays that an agent takes and gives."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cail_jax.errors import UserError, lookup

_UNBOUNDED = 1e9
_GOAL_KEYS = ("achieved_goal", "desired_goal")


class ActionRange(NamedTuple):
    """Stretches actions in [-1, 1] over the controls that an environment takes, from `low` to `high`."""

    middle: np.ndarray
    reach: np.ndarray
    low: Any = -np.inf
    high: Any = np.inf

    @classmethod
    def between(cls, low: Any, high: Any) -> "ActionRange":
        """Returns the range from `low` to `high`.

        A control that lacks a limit gets [-1, 1], shifted as far as it must be to lie within the other limit.
        """
        low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
        is_closed = _is_closed(low, high)
        middle = np.where(low > -_UNBOUNDED, np.maximum(low + 1, 0), np.minimum(high - 1, 0))
        first, last = np.where(is_closed, low, middle - 1), np.where(is_closed, high, middle + 1)
        return cls((last + first) / 2, (last - first) / 2, low, high)

    def unshifted(self) -> "ActionRange":
        """Returns the range in which a control that lacks a limit is the action, clipped to the other."""
        return self._replace(middle=np.where(_is_closed(self.low, self.high), self.middle, 0))

    @classmethod
    def of(cls, space: Any) -> "ActionRange":
        """Returns the range of Gymnasium's `Box` or dm_env's `BoundedArray`."""
        limits = [
            getattr(space, name) for name in ("low", "high", "minimum", "maximum") if hasattr(space, name)
        ]
        if len(limits) != 2 or np.dtype(space.dtype).kind != "f":
            raise UserError(f"actions must be continuous, as in a Box of floats, not {space}")
        return cls.between(*(np.broadcast_to(limit, space.shape) for limit in limits))

    def controls(self, action: Any) -> Any:
        """Maps (..., A) actions to controls, which not even rounding takes beyond their limits."""
        return (self.middle + self.reach * action.clip(-1, 1)).clip(self.low, self.high)

    def holds(self, controls: np.ndarray) -> bool:
        """Returns whether all controls are in range, or overshoot it by at most a tenth."""
        return bool(np.all(np.abs(controls - self.middle) <= 1.1 * self.reach + 1e-6 * np.abs(self.middle)))

    def actions(self, controls: np.ndarray) -> np.ndarray:
        """Maps (..., A) controls to actions, and clips those to [-1, 1]. A constant control gives 0."""
        return ((controls - self.middle) / np.where(self.reach > 0, self.reach, np.inf)).clip(-1, 1)


def _is_closed(low: Any, high: Any) -> np.ndarray:
    return (low > -_UNBOUNDED) & (high < _UNBOUNDED)


class Parts(NamedTuple):
    """An observation of another library, split into its numbers and its images."""

    state: np.ndarray
    """All but the images, as (..., n) float32. A goal dict has its achieved goal first, its desired last."""
    images: dict[str, np.ndarray]
    """Each is (..., H, W, 3) uint8."""
    goal_size: int
    """The length of a goal dict's goals, or 0."""

    @classmethod
    def of(cls, observation: Any, leading: tuple[int, ...] = ()) -> "Parts":
        """Splits an array, or a nested dict or tuple of arrays, whose first axes have the shape `leading`."""
        arrays = dict(_leaves(observation, ""))
        images = {name: as_rgb(x, len(leading)) for name, x in arrays.items() if is_image(x, len(leading))}
        if odd := [name for name, x in arrays.items() if x.dtype.kind not in "biuf"]:
            raise UserError(
                f"observations must be numbers, but {odd[0] or 'this one'} is {arrays[odd[0]].dtype}"
            )
        numbers = {name: x.reshape(*leading, -1) for name, x in arrays.items() if name not in images}
        state = np.concatenate([np.empty((*leading, 0)), *numbers.values()], axis=-1, dtype=np.float32)
        return cls(state, images, numbers[_GOAL_KEYS[1]].shape[-1] if numbers.keys() >= {*_GOAL_KEYS} else 0)


def is_image(array: Any, leading: int = 0) -> bool:
    """Returns whether an array's shape, after its `leading` axes, and its dtype are those of an image."""
    shape = array.shape[leading:]
    is_shaped = len(shape) == 2 or (len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3)))
    return is_shaped and array.dtype == np.uint8


def as_rgb(images: np.ndarray, leading: int = 0) -> np.ndarray:
    """Returns (..., H, W, 3) images: it puts the channels last, repeats grey and drops alpha."""
    if images.ndim == leading + 2:
        images = images[..., None]
    elif images.shape[-1] not in (1, 3, 4):
        images = np.moveaxis(images, leading, -1)
    return np.broadcast_to(images[..., :3], (*images.shape[:-1], 3))


def choose_camera(names: list[str], wanted: str, flag: str) -> str:
    """Returns the one of `names` that `wanted` means. An error tells the user to set `flag`.

    `wanted` may leave out all up to a name's last dot, and an ending `_image`.
    """
    if not wanted:
        if len(names) > 1:
            raise UserError(f"there are several cameras; choose one with {flag}: {', '.join(names)}")
        return names[0]
    alike = [name for name in names if name.rpartition(".")[2].removesuffix("_image") == wanted]
    return (
        alike[0]
        if len(alike) == 1 and wanted not in names
        else lookup("camera", wanted, {x: x for x in names})
    )


def _leaves(value: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the named arrays in sorted order, since files and spaces order their keys differently."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield name, np.asarray(value)
        return
    for key in sorted(sorted(value), key=lambda key: (key == _GOAL_KEYS[1]) - (key == _GOAL_KEYS[0])):
        yield from _leaves(value[key], f"{name}.{key}" if name else str(key))
