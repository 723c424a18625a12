"""Writes the tutorial's videos into a new folder: python examples/make_videos.py videos

In each, a blue puck on a wooden table slides to the right and stops. Pillow draws them, with no simulator.
"""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw

EPISODES, SECONDS, FPS = 5, 10, 25
SIDE, PIXELS_A_METRE, RADIUS = 240, 96, 0.2


def picture(table, x):
    image, middle = table.copy(), SIDE / 2
    pen = ImageDraw.Draw(image)
    for shift, colour in [(4, "#6b4a2b"), (0, "#2f5fd0")]:  # The shadow, then the puck.
        pen.circle((middle + PIXELS_A_METRE * x + shift, middle + shift), PIXELS_A_METRE * RADIUS, colour)
    return np.asarray(image)


def write_videos(folder):
    rng, times = np.random.default_rng(0), np.arange(SECONDS * FPS) / FPS
    grain = np.uint8([205, 160, 110] * rng.uniform(0.85, 1, (30, 3, 1)))
    table = Image.fromarray(grain).resize((SIDE, SIDE))
    folder.mkdir()
    for number in range(EPISODES):
        end, seconds = rng.uniform(0.55, 0.65), rng.uniform(0.8, 1.2)
        places = end * (1 - np.cos(np.pi * np.minimum(times / seconds, 1))) / 2
        frames = np.array([picture(table, x) for x in places])
        iio.imwrite(folder / f"{number}.mp4", frames, plugin="pyav", codec="libx264", fps=FPS)


if __name__ == "__main__":
    write_videos(Path(sys.argv[1]))
