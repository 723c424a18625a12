"""Episodes as other programs store them, one by one, and how they become padded arrays."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cail_jax.demos.reading import Budget, naming
from cail_jax.demos.resize import resized
from cail_jax.errors import UserError


class Episode(NamedTuple):
    place: str
    """Where it was read, for errors."""
    shape: tuple[int, ...]
    """The shape of its images, (T+1, H, W, 3)."""
    frames: Iterable[np.ndarray]
    """Its images as uint8, which may be decoded only as they are asked for."""
    action: np.ndarray | None = None
    """The actions are (T, A). Action t leads from image t to image t+1."""
    reward: np.ndarray | None = None


def check_length(images: int) -> None:
    if images < 2:
        raise UserError(f"an episode needs at least 2 images, but this has {images}; remove it")


def padded(episodes: list[Episode], limit: int) -> dict[str, np.ndarray]:
    """Returns the arrays of `Demos`, and empties the list so that no image is held twice.

    Where episodes differ in their images' size, all take the smallest.
    """
    length = np.array([episode.shape[0] - 1 for episode in episodes])
    height, width = min((episode.shape[1:3] for episode in episodes), key=min)
    first, steps = episodes[0]._replace(frames=()), int(length.max())
    with naming(episodes[int(length.argmax())].place):
        Budget(limit).spend(len(episodes) * (steps + 1) * height * width * 3)
    arrays = {"length": length, "frames": np.zeros((len(episodes), steps + 1, height, width, 3), np.uint8)}
    for name in ("action", "reward"):
        if (rows := getattr(first, name)) is not None:
            arrays[name] = np.zeros((len(episodes), steps, *rows.shape[1:]), np.float32)
    for index in range(len(episodes)):
        episode = episodes.pop(0)
        for row, image in enumerate(episode.frames):
            arrays["frames"][index, row] = resized([image], height, width)[0]
        if episode.action is None:
            continue
        if episode.action.shape[1] != arrays["action"].shape[2]:
            raise UserError(
                f"{episode.place}: 'action' has {episode.action.shape[1]} columns, but "
                f"{arrays['action'].shape[2]} in {first.place}; keep the episodes of one task"
            )
        arrays["action"][index, : length[index]] = episode.action
        arrays["reward"][index, : length[index]] = episode.reward
    return arrays
