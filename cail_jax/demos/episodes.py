"""Episodes as other programs store them, one by one, and how they become padded arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cail_jax.demos.reading import Budget, naming
from cail_jax.demos.resize import resized
from cail_jax.errors import UserError


class Episode(NamedTuple):
    place: str
    """Where it was read, for errors."""
    frames: np.ndarray
    """(T+1, H, W, 3) uint8."""
    action: np.ndarray | None = None
    """(T, A). Action t leads from image t to image t+1."""
    reward: np.ndarray | None = None


def check_length(images: int) -> None:
    if images < 2:
        raise UserError(f"an episode needs at least 2 images, but this has {images}; remove it")


def padded(episodes: Sequence[Episode], limit: int) -> dict[str, np.ndarray]:
    """The arrays of `Demos`. Where episodes differ in their images' size, all take the smallest."""
    length = np.array([len(episode.frames) - 1 for episode in episodes])
    height, width = min((episode.frames.shape[1:3] for episode in episodes), key=min)
    first, steps = episodes[0], int(length.max())
    with naming(episodes[int(length.argmax())].place):
        Budget(limit).spend(len(episodes) * (steps + 1) * height * width * 3)
    arrays = {"length": length, "frames": np.zeros((len(episodes), steps + 1, height, width, 3), np.uint8)}
    for name in ("action", "reward"):
        if (rows := getattr(first, name)) is not None:
            arrays[name] = np.zeros((len(episodes), steps, *rows.shape[1:]), np.float32)
    for index, episode in enumerate(episodes):
        arrays["frames"][index, : len(episode.frames)] = resized(episode.frames, height, width)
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
