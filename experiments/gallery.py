"""Films the first seed of each task's `grounded` run, side by side in one GIF."""

import argparse

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw

from cail_jax.arguments import exit_status
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.tasks import TASKS
from cail_jax.files import check_new, local_path
from cail_jax.methods.configs import shown_name
from cail_jax.render.camera import Camera
from cail_jax.runs.folder import read_config
from cail_jax.runs.playback import play

SIZE, FPS, SECONDS, ACROSS = 128, 12.5, 8, 3


def clip(run):
    """The start of the first episode of the run's last evaluation, in real time."""
    config, played = read_config(run), play(run)
    environment = open_environment(config.task, Camera(SIZE), config.renderer)
    steps = np.arange(0, SECONDS, 1 / FPS) / (environment.rig.frame_seconds * config.action_repeat)
    qpos = played.first_qpos
    images = [
        *map(
            Image.fromarray, environment.renderer.draw_all(qpos[np.minimum(steps.astype(int), len(qpos) - 1)])
        )
    ]
    score = "diverged" if played.diverged[0] else f"{played.returns[0]:.0f}"
    for image in images:
        ImageDraw.Draw(image).text((3, 1), f"{config.task}: {score}")
        ImageDraw.Draw(image).text((3, SIZE - 13), shown_name(config))
    return np.stack(images)


def film(root, path):
    check_new(path)
    runs = [root / task / "grounded/seed-0" for task in TASKS]
    for run in runs:
        read_config(run)  # Names a missing one before any is played.
    clips = [clip(run) for run in runs]
    rows = [np.concatenate(clips[at : at + ACROSS], axis=2) for at in range(0, len(clips), ACROSS)]
    iio.imwrite(path, np.concatenate(rows, axis=1), extension=".gif", duration=1000 / FPS, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=local_path, metavar="DIR", help="the --out of grounded.py")
    parser.add_argument("path", type=local_path, metavar="FILE.gif")
    raise SystemExit(exit_status(parser.prog, lambda: film(**vars(parser.parse_args()))))
