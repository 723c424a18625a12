"""Films a task's shipped demonstrations as MP4s, through MuJoCo's own OpenGL renderer and in another look.

It shares no code with the random looks that `grounded` trains on.
"""

import argparse
import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("MUJOCO_GL", "osmesa")

import imageio.v3 as iio
import mujoco
import numpy as np
from PIL import Image

from cail_jax.demos import load_demos
from cail_jax.envs.tasks import BUILT_IN_TASKS

SIDE, QUALITY = 128, 28
"""The videos' size in pixels, and H.264's constant rate factor."""


class Set(NamedTuple):
    """How a film looks. Colours are RGB, and the camera moves round its subject by two angles, in degrees."""

    body: tuple
    floor: tuple
    """Two colours, and their pattern: `checker`, `grain` or `plain`."""
    sky: tuple
    """Two colours, and their pattern: `gradient` or `grain`."""
    light: tuple
    """Its direction and its colour."""
    sideways: float
    upward: float


SETS = {
    "meadow": Set(
        (0.2, 0.7, 0.25),
        ((0.45, 0.3, 0.15), (0.3, 0.2, 0.1), "grain"),
        ((0.6, 0.75, 0.95), (0.95, 0.95, 0.9), "gradient"),
        ((0.5, 0.4, -1), (0.7, 0.65, 0.5)),
        8,
        -4,
    ),
    "hall": Set(
        (0.15, 0.15, 0.2),
        ((0.8, 0.8, 0.75), (0.55, 0.55, 0.55), "checker"),
        ((0.75, 0.55, 0.45), (0.5, 0.35, 0.3), "grain"),
        ((-0.6, 0.2, -1), (0.5, 0.5, 0.6)),
        -6,
        8,
    ),
    "dusk": Set(
        (0.9, 0.9, 0.95),
        ((0.2, 0.35, 0.2), (0.1, 0.2, 0.1), "grain"),
        ((0.15, 0.1, 0.35), (0.8, 0.4, 0.25), "gradient"),
        ((0.7, -0.3, -1), (0.7, 0.5, 0.4)),
        -9,
        3,
    ),
    "studio": Set(
        (0.8, 0.15, 0.2),
        ((0.6, 0.62, 0.65), (0.6, 0.62, 0.65), "plain"),
        ((0.55, 0.7, 0.7), (0.3, 0.45, 0.5), "grain"),
        ((-0.3, 0.6, -1), (0.6, 0.6, 0.6)),
        5,
        7,
    ),
}


def dress(spec, look):
    """Gives the model's floor, sky, moving parts and lights the set's look."""

    def paint(texture, first, second, pattern, cells):
        texture.mark, texture.rgb1, texture.rgb2 = mujoco.mjtMark.mjMARK_NONE, first, second
        texture.width = texture.height = 128
        is_sky = texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX
        texture.height *= 6 if is_sky else 1
        if pattern != "grain":
            names = {"checker": "CHECKER", "gradient": "GRADIENT", "plain": "FLAT"}
            texture.builtin = getattr(mujoco.mjtBuiltin, f"mjBUILTIN_{names[pattern]}")
            return
        noise = np.random.default_rng(0).random((cells * texture.height // 128, cells), np.float32)
        share = np.asarray(Image.fromarray(noise).resize((128, texture.height))).clip(0, 1)[..., None]
        texture.builtin, texture.nchannel = mujoco.mjtBuiltin.mjBUILTIN_NONE, 3
        texture.data = np.uint8(255 * (share * first + (1 - share) * second)).tobytes()

    for texture in spec.textures:
        is_sky = texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX
        paint(texture, *(look.sky if is_sky else look.floor), cells=24 if is_sky else 6)
    spec.material("self").rgba[:3] = look.body
    spec.material("grid").reflectance = 0
    for light in spec.lights:
        light.active = False
    direction, colour = look.light
    sun = spec.worldbody.first_body().add_light(dir=direction, pos=-3 * np.array(direction), diffuse=colour)
    sun.type, sun.mode = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    spec.visual.quality.shadowsize, spec.visual.quality.offsamples = 256, 0
    spec.visual.quality.numslices, spec.visual.quality.numstacks, spec.visual.quality.numquads = 12, 6, 1


@contextlib.contextmanager
def whole_folder(folder):
    """Yields a folder to fill, which takes its name only once the block has succeeded."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        (partial := Path(scratch, folder.name)).mkdir()
        yield partial
        partial.rename(folder)


def film(name, look, folder, episodes=None):
    """Writes an MP4 for each demonstration into a new folder."""
    task, demos = BUILT_IN_TASKS[name], load_demos(name)
    edit = task.edit or (lambda spec: None)
    model = dataclasses.replace(task, edit=lambda spec: (edit(spec), dress(spec, look))).load_model()
    data, lens = mujoco.MjData(model), model.camera(task.camera or 0).id
    rate = round(1 / (model.opt.timestep * task.substeps * demos.action_repeat))
    view, distance = mujoco.MjvCamera(), None
    model.vis.global_.fovy = model.cam_fovy[lens]
    with mujoco.Renderer(model, SIDE, SIDE) as renderer, whole_folder(folder) as partial:
        for number, (poses, steps) in list(enumerate(zip(demos.qpos, demos.length, strict=True)))[:episodes]:
            frames = []
            for data.qpos in poses[: steps + 1]:
                mujoco.mj_fwdPosition(model, data)
                eye, ahead = data.cam_xpos[lens], -data.cam_xmat[lens][2::3]
                distance = distance or ahead @ (data.subtree_com[1] - eye)
                view.lookat, view.distance = eye + distance * ahead, distance
                view.azimuth = np.degrees(np.arctan2(ahead[1], ahead[0])) + look.sideways
                view.elevation = np.degrees(np.arcsin(ahead[2])) - look.upward
                renderer.update_scene(data, view)
                frames.append(renderer.render())
            with iio.imopen(partial / f"{number}.mp4", "w", plugin="pyav") as video:
                video.init_video_stream("libx264", fps=rate)
                video._video_stream.options = {"crf": str(QUALITY)}
                video.write(np.array(frames))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=BUILT_IN_TASKS)
    parser.add_argument("look", choices=SETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, help="default: all")
    args = parser.parse_args()
    film(args.task, SETS[args.look], args.folder, args.episodes)
