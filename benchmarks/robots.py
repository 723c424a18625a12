"""The ray caster beside `mujoco.Renderer` on other people's models, with their meshes and textures.

    python benchmarks/robots.py [MODEL ...] [--picture FILE.png]

It needs the `dev` extra, which has the models, an OpenGL library and an otherwise idle machine.
"""

import argparse
import importlib.util
import os
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")

import mujoco
import numpy as np
from cameras import SIZE, images_per_s, mean_psnr, save_pairs

from cail_jax.envs.rig import CameraRig
from cail_jax.render.camera import Camera

_GYMNASIUM = ("ant", "half_cheetah", "hopper", "humanoid", "inverted_double_pendulum", "inverted_pendulum")
_GYMNASIUM += ("pusher_v5", "reacher", "swimmer", "walker2d_v5")
MODELS = {
    "ur5e": ("ogbench", "manipspace/descriptions/universal_robots_ur5e/scene.xml", None),
    "fetch": ("gymnasium_robotics", "envs/assets/fetch/pick_and_place.xml", "external_camera_0"),
    **{name: ("gymnasium", f"envs/mujoco/assets/{name}.xml", None) for name in _GYMNASIUM},
}


def rigs_and_poses(name, count):
    """Returns the model under each renderer, and poses whose hinges are up to 0.5 rad from rest."""
    package, file, camera = MODELS[name]
    model = mujoco.MjModel.from_xml_path(str(Path(importlib.util.find_spec(package).origin).parent / file))
    qpos, hinges = np.tile(model.qpos0, (count, 1)), model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
    qpos[:, model.jnt_qposadr[hinges]] += np.random.default_rng(0).uniform(-0.5, 0.5, (count, hinges.sum()))
    return [CameraRig(model, camera, renderer, 1) for renderer in ("raycast", "opengl")], qpos


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="OpenGL above, the ray caster below")
    args, pairs = parser.parse_args(argv), []
    print("| model | PSNR, dB | ray caster, ms | OpenGL, ms |\n|---|--:|--:|--:|")
    for name in args.models:
        rigs, qpos = rigs_and_poses(name, 8)
        renderers = [rig.renderer(Camera(SIZE)) for rig in rigs]
        ours, theirs = (renderer.draw_all(qpos) for renderer in renderers)
        fast, slow = 1000 / images_per_s(renderers, qpos)
        print(f"| {name} | {mean_psnr(ours, theirs):.1f} | {fast:.1f} | {slow:.1f} |", flush=True)
        pairs.append(np.vstack([theirs[-1], ours[-1]]))
    if args.picture:
        save_pairs(pairs, args.picture)


if __name__ == "__main__":
    main()
