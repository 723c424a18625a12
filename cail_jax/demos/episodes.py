"""Single episodes as the readers return them, and their conversion to the padded arrays of `Demos`."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cail_jax.demos.reading import AS_STORED, Budget, ReadOptions, naming
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera
from cail_jax.render.resize import as_seen, resized

_log = logging.getLogger(__name__)

_MOST_ROWS, _SAME_RATE, _USUAL_SIZE = 10**7, 0.01, 84


class Episode(NamedTuple):
    """One episode of T steps, as read from another program's files."""

    place: str
    """The file and the episode, to name in error messages."""
    shape: tuple[int, ...]
    """The shape of its images, (T+1, H, W, 3), or (T+1,) if it has none."""
    frames: Iterable[np.ndarray]
    """Its uint8 images, which may be decoded lazily."""
    action: np.ndarray | None = None
    """The actions are (T, A). Action t leads from image t to image t+1."""
    reward: np.ndarray | None = None
    states: Mapping[str, np.ndarray] = {}
    """Any of `state`, `qpos`, `qvel` and `act`, each (T+1, n)."""
    terminated: bool | None = None
    extra_reward: float | None = None
    """The reward of a step that is dropped because one of its two observations is not stored."""
    rate: float | None = None
    """Its rows a second, if the source says so and they have not been matched to a task."""


class Imported(NamedTuple):
    """A source's episodes, and the `fields` of `Demos` that they share, such as `action_repeat`."""

    episodes: list[Episode]
    fields: Mapping[str, Any]


def with_steps(episode: Episode, action: Any, reward: Any, first: int = 0) -> Episode:
    """Returns the episode with the rows of `action` and `reward` that lie between its observations.

    Row `first` is the one that starts at its first observation. Either array may be None.
    """
    kept = slice(first, first + episode.shape[0] - 1)
    if action is not None:
        episode = episode._replace(action=np.reshape(action, (len(action), -1))[kept])
    if reward is None:
        return episode
    if np.size(reward) != len(reward):
        raise UserError(f"its rewards have shape {np.shape(reward)}; store one number a row")
    rest = np.delete(reward := np.ravel(reward), kept)
    return episode._replace(reward=reward[kept], extra_reward=rest.sum(dtype=float) if rest.size else None)


def check_length(images: int) -> None:
    """Raises `UserError` if an episode with this many images has no step."""
    if images < 2:
        raise UserError(f"an episode needs at least 2 images, but this has {images}; remove it")


def nearest(times: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Returns for each of `due` the index of the nearest of the ascending `times`, the earlier in a tie."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, due - 1e-6)


def evenly(times: np.ndarray) -> np.ndarray:
    """Returns which pictures to take for even steps over their `times`, at about their fastest rate."""
    gaps = np.diff(times)
    if np.abs(times - np.linspace(0, times[-1], len(times))).max() < 0.4 * gaps.mean():
        return np.arange(len(times))
    gaps = gaps[gaps > 0]
    step = np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1)])
    return nearest(times, np.linspace(0, times[-1], min(round(times[-1] / step) + 1, _MOST_ROWS)))


def rows_at(name: str, times: np.ndarray, rate: float) -> np.ndarray:
    """Returns which pictures to take for `rate` rows a second, by their even `times`, which start at 0."""
    if not times[-1]:
        raise UserError(
            "its frames have no times; convert it with --action-repeat N, which takes each of them"
        )
    own = (len(times) - 1) / times[-1]
    if abs(own / rate - 1) < _SAME_RATE:
        return np.arange(len(times))
    if (count := int(times[-1] * rate + 1e-3) + 1) > _MOST_ROWS:
        raise UserError(f"{rate:g} images a second would be more than {_MOST_ROWS:,}; lower --fps")
    check_length(count)
    note = ", so some repeat, by which a discriminator can tell them; a higher action_repeat avoids that"
    _log.info(f"{name}: taking {rate:.4g} images a second of its {own:.4g}{note if rate > own else ''}")
    return nearest(times, np.arange(count) / rate)


def cropped(images: np.ndarray, crop: tuple[int, ...] | None) -> np.ndarray:
    """Returns the box `crop` = (left, top, width, height) of (..., H, W, 3) images, or all for None."""
    if not crop:
        return images
    (left, top, width, height), (rows, columns) = crop, images.shape[-3:-1]
    if min(left, top, width - 1, height - 1) < 0 or left + width > columns or top + height > rows:
        raise UserError(f"--crop {left} {top} {width} {height} is no box inside images of {columns}x{rows}")
    return images[..., top : top + height, left : left + width, :]


def padded(episodes: list[Episode], limit: int, wanted: ReadOptions = AS_STORED) -> dict[str, Any]:
    """Stacks episodes into the arrays of `Demos`, padded to the longest, and returns them by name.

    It empties `episodes`, so that no image is held twice. Episodes that differ in image size all take the
    smallest. Raises `UserError` if the arrays would take more than `limit` bytes.
    """
    length, first = np.array([episode.shape[0] - 1 for episode in episodes]), episodes[0]._replace(frames=())
    steps = int(length.max())
    shapes = {name: (steps + (name in first.states), *x.shape[1:]) for name, x in _numbers(first).items()}
    sizes = {name: 4 * np.prod(shape, dtype=float) for name, shape in shapes.items()}
    if len(first.shape) > 1:
        height, width = _image_size(episodes, wanted)
        shapes["frames"], sizes["frames"] = (steps + 1, height, width, 3), (steps + 1) * height * width * 3
    with naming(episodes[int(length.argmax())].place):
        Budget(limit).spend(len(episodes) * sum(sizes.values()))
    arrays = {
        name: np.zeros((len(length), *shape), "u1" if name == "frames" else "f4")
        for name, shape in shapes.items()
    }
    for name in ("terminated", "extra_reward", "rate"):
        if None not in (values := [getattr(episode, name) for episode in episodes]):
            arrays[name] = np.array(values)
    for index in range(len(episodes)):
        episode = episodes[index]
        episodes[index] = first
        for row, image in enumerate(episode.frames):
            box = [cropped(image, wanted.crop)]
            is_centred = wanted.keeps_centre and height == width
            arrays["frames"][index, row] = (
                as_seen(box, Camera(height, crops=True)) if is_centred else resized(box, height, width)
            )[0]
        _check_alike(episode, first)
        for name, rows in _numbers(episode).items():
            arrays[name][index, : len(rows)] = rows
    episodes.clear()
    return arrays | {"length": length}


def _image_size(episodes: list[Episode], wanted: ReadOptions) -> tuple[int, ...]:
    """Returns the height and the width at which the episodes' images will be stored."""
    sizes = []
    for episode in episodes:
        with naming(episode.place):
            sizes.append(cropped(np.broadcast_to(0, episode.shape[1:]), wanted.crop).shape[:2])
    side = wanted.size or (wanted.keeps_centre and len(set(sizes)) > 1 and min(map(min, sizes)))
    height, width = (side, side) if side else min(sizes, key=min)
    size = len(episodes) * max(episode.shape[0] for episode in episodes) * height * width * 3
    if wanted.size or not 0 < wanted.most_video_bytes < size or min(height, width) <= _USUAL_SIZE:
        return height, width
    _log.info(
        f"at {width}x{height} the images would take {size / 1e9:.1f} GB, so they are shrunk to "
        f"{_USUAL_SIZE}x{_USUAL_SIZE}; `demos convert --size` sets another side"
    )
    return _USUAL_SIZE, _USUAL_SIZE


def _numbers(episode: Episode) -> dict[str, np.ndarray]:
    every = {"action": episode.action, "reward": episode.reward, **episode.states}
    return {name: rows for name, rows in every.items() if rows is not None}


def _check_alike(episode: Episode, first: Episode) -> None:
    own, usual = _numbers(episode), _numbers(first)
    if odd := sorted(own.keys() ^ usual.keys()):
        raise UserError(
            f"only one of {first.place} and {episode.place} has {odd[0]!r}; keep episodes of one kind"
        )
    for name, rows in own.items():
        if len(rows) != (count := episode.shape[0] - (name not in episode.states)):
            raise UserError(
                f"{episode.place}: {name!r} has {len(rows)} rows, not {count}; remove the episode"
            )
        if rows.shape[1:] != usual[name].shape[1:]:
            raise UserError(
                f"{episode.place}: {name!r} has {rows[0].size} columns, but {usual[name][0].size} in "
                f"{first.place}; keep the episodes of one task"
            )
