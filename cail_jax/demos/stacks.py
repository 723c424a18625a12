"""Reads stacked observations: ROT's `expert_demos.pkl`, DrQ-v2's episode files, and a dataset's images."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.demos.episodes import Episode, Imported, check_length
from cail_jax.demos.pickles import as_array, as_items, unpickle
from cail_jax.demos.reading import Budget, ReadOptions, array_sizes, naming, read_arrays, reading
from cail_jax.envs.spaces import as_rgb
from cail_jax.errors import UserError

_DRQ_KEYS = ("observation", "action", "reward")
_ROT_KEYS = ("pixels", "actions", "rewards")
_MOST_CHANNELS = 16
_COMPARED, _MOST_LEAN, _LEAST_STILL, _LEAST_DRIFT = 32, 0.3, 0.1, 1.2


def read_pickle(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns the episodes of ROT's pickle, which may unpack to `limit` bytes.

    Action t was taken at observation t, so the last action is dropped. Reward t came with observation t, so
    the first reward is dropped.
    """
    (path,) = paths
    with reading(path, "pickle", "write it with pickle.dump"):
        Budget(limit).spend(path.stat().st_size)
        parts = unpickle(path)
        if not isinstance(parts, list | tuple) or len(parts) != 4:
            raise UserError(
                "it must hold a list of four arrays: pixels, task observations, actions and rewards; "
                "store those, or write a .npz file (docs/formats.md)"
            )
        columns = [as_items(key, part) for key, part in zip(_ROT_KEYS, [parts[0], *parts[2:]], strict=True)]
        counts = [len(column) for column in columns]
        if len(set(counts)) > 1 or not counts[0]:
            raise UserError(
                "'pixels', 'actions' and 'rewards' have {}, {} and {} episodes; "
                "store as many of each, and at least one".format(*counts)
            )
        # A pickle can name one array many times, so its size is no bound on what it unpacks to.
        episodes, unpacked = [], Budget(limit)
        for index, values in enumerate(zip(*columns, strict=True)):
            with naming(f"episode {index}"):
                arrays = {key: as_array(key, v, unpacked) for key, v in zip(_ROT_KEYS, values, strict=True)}
                episodes.append(_episode(f"{path}: episode {index}", arrays, slice(None, -1)))
    return Imported(list(wanted.first(episodes)), {"renderer": "opengl"})


def read_episodes(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns an episode for each of DrQ-v2's files, which together may unpack to `limit` bytes.

    Action t and reward t led to observation t, so the first of each is a dummy and is dropped.
    """
    budget, episodes, paths = Budget(limit), [], list(wanted.first(paths))
    for path in paths:
        sizes = array_sizes(path)
        with naming(path):
            budget.spend(sum(sizes.get(key, 0) for key in _DRQ_KEYS))
    for path in paths:
        arrays = read_arrays(path, _DRQ_KEYS)
        with naming(path):
            if missing := [key for key in _DRQ_KEYS if key not in arrays]:
                raise UserError(
                    f"the key {missing[0]!r} of a DrQ-v2 episode is missing; add it, or remove the file"
                )
            episodes.append(_episode(str(path), arrays, slice(1, None)))
    return Imported(episodes, {"renderer": "opengl"})


def has_images(rows: Any) -> bool:
    """Returns whether each row of a dataset's array is an image or a stack of images."""
    is_shaped = rows.ndim in (3, 5) or (rows.ndim == 4 and min(rows.shape[1::2]) <= _MOST_CHANNELS)
    return is_shaped and rows.dtype == np.uint8


def dataset_images(key: str, rows: np.ndarray) -> np.ndarray:
    """Returns the newest image in each row of an array that `has_images`, as (N, H, W, 3)."""
    if rows.ndim == 5 and _advances(rows, 1):
        rows = rows[:, -1]
    if rows.ndim == 3:
        return as_rgb(rows, 1)
    if rows.ndim == 4:
        stacks = (
            np.moveaxis(rows, 3, 1) if rows.shape[3] in (1, 3, 4) or rows.shape[3] < rows.shape[1] else rows
        )
        if (depth := _advance(stacks) or stacks.shape[1]) in (1, 3, 4):
            return as_rgb(np.moveaxis(stacks[:, -depth:], 1, 3), 1)
    raise UserError(
        f"cannot tell whether {key!r}, of shape {rows.shape[1:]}, is a stack of images or several cameras; "
        "store one image a row"
    )


def _advances(stacks: np.ndarray, count: int) -> bool:
    """Returns whether each stack is the one before it, moved on by `count` along its first axis."""
    return all(np.array_equal(new[:-count], old[count:]) for old, new in itertools.pairwise(stacks))


def _advance(stacks: np.ndarray) -> int | None:
    """Returns the channels by which (N, C, H, W) stacks move on each step, or None if they do not overlap."""
    channels = stacks.shape[1]
    return next((n for n in (1, 3, 4) if channels > n and not channels % n and _advances(stacks, n)), None)


def _episode(place: str, arrays: Mapping[str, np.ndarray], taken: slice) -> Episode:
    """Builds an episode from `arrays`: observations, actions and rewards, under the file's own keys.

    `taken` selects the actions that are not dummies.
    """
    (pixel_key, stacks), (action_key, action), (reward_key, reward) = arrays.items()
    frames = _newest_images(pixel_key, stacks)
    action = _numbers(action_key, action, len(frames), taken)
    reward = _numbers(reward_key, reward, len(frames), slice(1, None))
    if np.abs(action).max() > 1 + 1e-6:
        raise UserError(f"{action_key!r} leaves [-1, 1]; rescale it from the actuators' range")
    if reward.shape[1] != 1:
        raise UserError(f"{reward_key!r} has {reward.shape[1]} columns; store one number a row")
    return Episode(place, frames.shape, frames, action, reward[:, 0])


def _numbers(key: str, array: np.ndarray, rows: int, real: slice) -> np.ndarray:
    if array.ndim not in (1, 2) or len(array) != rows or not array.size:
        raise UserError(f"{key!r} has shape {array.shape}; store a row for each of the {rows} observations")
    array = array.reshape(rows, -1)[real]
    if array.dtype.kind not in "iuf" or not np.all(np.abs(array) <= np.finfo(np.float32).max):
        raise UserError(f"{key!r} must hold finite numbers; drop or shorten the episode")
    return array.astype(np.float32)


def _newest_images(key: str, stacks: np.ndarray) -> np.ndarray:
    if stacks.ndim == 4 and stacks.shape[1] > _MOST_CHANNELS >= stacks.shape[3]:
        stacks = stacks.transpose(0, 3, 1, 2)
    if stacks.ndim != 4 or not all(stacks.shape[1:]) or stacks.shape[1] > _MOST_CHANNELS:
        raise UserError(
            f"{key!r} has shape {stacks.shape}; store each observation as images, such as (9, 84, 84)"
        )
    with naming(repr(key)):
        check_length(len(stacks))
    if stacks.dtype.kind not in "iu" or stacks.min() < 0 or stacks.max() > 255:
        raise UserError(f"{key!r} must hold integers from 0 to 255; convert its {stacks.dtype} to uint8")
    depth = _channels_of_an_image(key, stacks)
    return as_rgb(np.moveaxis(stacks[:, -depth:], 1, 3).astype(np.uint8, copy=False), 1)


def _channels_of_an_image(key: str, stacks: np.ndarray) -> int:
    """Returns how many channels of a stack make one image: 1, 3 or 4.

    A stack advances by one image each step, which tells three grey images from one in colour.
    """
    channels, depth = stacks.shape[1], _advance(stacks)
    # Grey stacks of which every third was kept move on by three channels too.
    if depth == 1 or (channels > 1 and _is_thinned_grey(key, stacks)):
        return 1
    if depth:
        return depth
    if channels % 3 and channels not in (1, 4):
        raise UserError(f"{key!r} has {channels} channels; store RGB images, oldest first")
    return channels if channels % 3 else 3


def _is_thinned_grey(key: str, stacks: np.ndarray) -> bool:
    """Returns whether the channels are grey images, in stacks of which only every n-th was kept.

    Neighbouring grey images differ by motion, which darkens as much as it lightens. Neighbouring colour
    channels differ mostly in one direction. An episode's first stack repeats one image.
    """
    changes = np.diff(stacks[:: -(-len(stacks) // _COMPARED)].astype(np.int16), axis=1)
    lean, size = np.abs(changes.sum(axis=(0, 2, 3))), np.abs(changes).sum(axis=(0, 2, 3))
    if not size.any() or np.any(lean > _MOST_LEAN * size):
        return False
    is_alike = stacks.shape[1] > 2 and not changes[:, -2:].any()  # Either reading gives this image.
    if is_alike or (not changes[0].any() and np.ptp(stacks[0])):
        return True
    # Three channels on, a colour comes round again, but a grey image has moved further.
    if (
        stacks.shape[1] > 3
        and np.abs(changes[:, :-2] + changes[:, 1:-1] + changes[:, 2:]).mean()
        < _LEAST_DRIFT * np.abs(changes).mean()
    ):
        return False
    if np.mean(~changes.any(axis=1)) > _LEAST_STILL:
        raise UserError(
            f"cannot tell whether the {stacks.shape[1]} channels of {key!r} are colours or a stack of grey "
            "images; store each step's newest image alone, as one channel if it is grey"
        )
    return False
