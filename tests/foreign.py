"""Writes demonstrations as other programs do. An episode is (images, actions, rewards), without padding."""

import pickle
from collections import deque

import imageio.v3 as iio
import numpy as np
from PIL import Image


def stacked(images, depth=3):
    """As DrQ-v2's wrapper stacks them: channels first, oldest first, and the first image repeated."""
    window, stacks = deque([images[0]] * depth, maxlen=depth), []
    for image in images:
        window.append(image)
        stacks.append(np.concatenate([np.atleast_3d(old).transpose(2, 0, 1) for old in window]))
    return np.array(stacks)


def rot_parts(episodes):
    """ROT records before each step, so its last action leads to an image that it does not keep."""
    rows = [
        (stacked(images), np.zeros((len(images), 5)), np.vstack([action, -action[-1:]]), np.append(0, reward))
        for images, action, reward in episodes
    ]
    return [list(part) for part in zip(*rows, strict=True)]


def as_numpy(arrays):
    """What `np.array` made of a list before NumPy 1.24."""
    is_even = len({len(array) for array in arrays}) == 1
    return np.array(arrays) if is_even else np.fromiter(arrays, object)


def write_rot(folder, episodes):
    (folder / "expert_demos.pkl").write_bytes(pickle.dumps([as_numpy(part) for part in rot_parts(episodes)]))


def drqv2_arrays(images, action, reward):
    return {
        "observation": stacked(images),
        "action": np.vstack([np.zeros_like(action[:1]), action]),
        "reward": np.append(0, reward)[:, None].astype(np.float32),
        "discount": np.ones((len(images), 1), np.float32),
    }


def write_drqv2(folder, episodes):
    for number, episode in enumerate(episodes, 9):
        name = f"20240101T120000_{number}_{len(episode[1])}.npz"
        np.savez_compressed(folder / name, **drqv2_arrays(*episode))


def write_mp4(folder, episodes):
    for number, (images, *_) in enumerate(episodes, 9):
        iio.imwrite(folder / f"{number}.mp4", images, plugin="pyav", codec="libx264", fps=25)


def write_gif(folder, episodes):
    for number, (images, *_) in enumerate(episodes, 9):
        first, *rest = map(Image.fromarray, images)
        first.save(folder / f"{number}.gif", save_all=True, append_images=rest, duration=40)


def write_png(folder, episodes, suffix="png"):
    for number, (images, *_) in enumerate(episodes, 9):
        (folder / f"episode {number}").mkdir()
        for row, image in enumerate(images):
            Image.fromarray(image).save(folder / f"episode {number}/{row}.{suffix}", quality=95)


def write_jpeg(folder, episodes):
    write_png(folder, episodes, "jpeg")


WRITERS = {
    "rot": write_rot,
    "drqv2": write_drqv2,
    "mp4": write_mp4,
    "gif": write_gif,
    "png": write_png,
    "jpeg": write_jpeg,
}


def noise(lengths=(4, 2), size=16, actions=1):
    """Small episodes, quick to make, in which no two images or actions are alike."""
    rng = np.random.default_rng(0)
    return [
        (
            rng.integers(0, 256, (steps + 1, size, size, 3), np.uint8),
            rng.uniform(-1, 1, (steps, actions)).astype(np.float32),
            rng.uniform(0, 2, steps).astype(np.float32),
        )
        for steps in lengths
    ]


def assert_holds(demos, episodes):
    """The same images and, if the format has them, actions and rewards."""
    assert demos.length.tolist() == [len(images) - 1 for images, *_ in episodes]
    for name, parts in zip(("frames", "action", "reward"), zip(*episodes, strict=True), strict=True):
        if getattr(demos, name) is not None:
            np.testing.assert_array_equal(demos.rows(name), np.concatenate(parts))
