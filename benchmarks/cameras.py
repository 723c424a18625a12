"""The ray caster beside OpenGL on each of the suite's scenes: how alike their pictures are, and how fast.

    python benchmarks/cameras.py [--states 64] [--picture FILE.png]

Half of the states come from random play and half from the shipped expert. The body's pixels are those that
OpenGL's segmentation gives to a geom that can move. It needs an OpenGL library and an otherwise idle machine.
"""

import argparse
import os
import time
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")

import jax
import mujoco
import numpy as np
from PIL import Image

from cail_jax.demos.format import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.host import HostPhysics
from cail_jax.render.camera import Camera

SCENES = ["cartpole_swingup", "finger_spin", "cheetah_run", "hopper_hop", "walker_walk", "quadruped_run"]
SIZE, ROUNDS = 84, 5


def played_states(task, count):
    environment, rng, half = open_environment(task, None, "raycast"), np.random.default_rng(0), count // 2
    physics, random = HostPhysics(environment, 2, jax.random.PRNGKey(0), [0] * 4), []
    for _ in range(200):
        physics.step(rng.uniform(-1, 1, (4, environment.action_dim)))
        random += list(physics.batch.qpos.copy())
    return np.vstack([rng.choice(random, half), rng.choice(load_demos(task).rows("qpos"), half)])


def body_pixels(environment, qpos):
    model, masks = environment.model, []
    data = mujoco.MjData(model)
    with mujoco.Renderer(model, SIZE, SIZE) as renderer:
        renderer.enable_segmentation_rendering()
        for data.qpos in qpos:
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, environment.task.camera or 0)
            ids, kinds = np.moveaxis(renderer.render(), -1, 0)
            masks.append(
                (kinds == mujoco.mjtObj.mjOBJ_GEOM) & np.isin(ids, np.flatnonzero(model.geom_bodyid))
            )
    return np.array(masks)


def mean_psnr(ours, theirs, masks=True):
    error = np.mean((ours.astype(float) - theirs) ** 2, axis=-1)
    return np.mean(10 * np.log10(255**2 / error.mean(axis=(1, 2), where=masks)))


def images_per_s(renderers, qpos):
    """The median of rounds in which the renderers take turns. A first round only warms up."""
    rates = np.zeros((1 + ROUNDS, len(renderers)))
    for round_, column in np.ndindex(rates.shape):
        started, drawn = time.perf_counter(), 0
        while time.perf_counter() - started < 0.5:
            drawn += len(renderers[column].draw_all(qpos))
        rates[round_, column] = drawn / (time.perf_counter() - started)
    return np.median(rates[1:], axis=0)


def save_pairs(pairs, path):
    Image.fromarray(np.hstack(pairs).repeat(2, axis=0).repeat(2, axis=1)).save(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--states", type=int, default=64)
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="OpenGL above, the ray caster below")
    args = parser.parse_args(argv)
    print("| scene | PSNR, dB | body's PSNR, dB | ray caster, images/s | OpenGL, images/s | ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    pairs = []
    for task in SCENES:
        environments = [open_environment(task, Camera(SIZE), renderer) for renderer in ("raycast", "opengl")]
        qpos, renderers = (
            played_states(task, args.states),
            [environment.renderer for environment in environments],
        )
        ours, theirs = (renderer.draw_all(qpos) for renderer in renderers)
        whole, body = mean_psnr(ours, theirs), mean_psnr(ours, theirs, body_pixels(environments[0], qpos))
        fast, slow = images_per_s(renderers, qpos)
        speeds = f"{fast:,.0f} | {slow:.0f} | {fast / slow:.0f}"
        print(f"| {task.partition('_')[0]} | {whole:.1f} | {body:.1f} | {speeds} |", flush=True)
        pairs.append(np.vstack([theirs[-1], ours[-1]]))
    if args.picture:
        save_pairs(pairs, args.picture)


if __name__ == "__main__":
    main()
