"""Culling changes no picture: tiles against every ray cast at every solid."""

import jax
import mujoco
import numpy as np
import pytest
import reference
from lowering import as_on_a_gpu

from cail_jax.envs.catalog import open_environment
from cail_jax.envs.snapshot import Stage
from cail_jax.render import bounds
from cail_jax.render.camera import Camera
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.render.solids import Solids
from cail_jax.render.tiles import render_tiles, suits_tiles
from cail_jax.render.vectors import Vec

SHAPES = {
    "sphere": ".15",
    "capsule": ".04 .4",
    "cylinder": ".2 .05",
    "box": ".05 .4 .2",
    "ellipsoid": ".4 .1 .2",
}
BODIES = "".join(f'<body><freejoint/><geom type="{x}" size="{size}"/></body>' for x, size in SHAPES.items())
JUMBLE = f"""<mujoco><asset>
    <texture type="skybox" builtin="gradient" rgb1=".8 .6 .4" rgb2="0 0 .3" width="32"/>
    <texture name="t" type="2d" builtin="checker" rgb1="0 0 0" rgb2="1 1 1" width="16" height="16"/>
    <material name="floor" texture="t" reflectance=".5"/></asset><worldbody>
    <geom type="plane" size="3 2 .5" material="floor"/>
    <geom type="plane" size="1 1 1" pos="0 2 1" zaxis="0 -1 .2"/>
    <body><freejoint/><geom size=".2" rgba="1 0 0 .5"/></body>{BODIES}
    <body><freejoint/><geom size=".01"/><light pos="0 0 1" cutoff="80" exponent="1"/></body>
    <body><freejoint/><geom size=".01"/><light directional="true" pos="0 0 2"/></body>
    <body name="eye"><freejoint/><geom size=".01" group="3"/>
        <camera mode="targetbody" target="world" fovy="80"/></body>
    </worldbody></mujoco>"""


def jumbles(count):
    """Yields the scene with all of it strewn about, through the floor and behind the camera too."""
    stage, rng = Stage(mujoco.MjModel.from_xml_string(JUMBLE)), np.random.default_rng(0)
    scene = Scene(stage.model, 0)
    for _ in range(count):
        qpos = np.hstack([rng.uniform((-2, -2, -0.2), (2, 2, 1.5), (9, 3)), rng.normal(size=(9, 4))])
        qpos[6:8, 3] += 3
        qpos[8, :3] *= rng.uniform(1, 3)
        stage.set(qpos.ravel())
        yield scene, jax.device_get(scene.pose(stage.data))


def test_tiles_draw_any_jumble_as_all_rays_do():
    camera, (scenes, poses) = Camera(42), zip(*jumbles(16), strict=True)
    assert suits_tiles(scenes[0], camera)
    both = jax.jit(lambda pose: [draw(scenes[0], pose, camera) for draw in (render, render_tiles)])
    whole, tiled = np.swapaxes([both(pose) for pose in poses], 0, 1).astype(int)
    assert whole.std(axis=(1, 2, 3)).min() > 5
    assert np.mean(np.abs(whole - tiled) > 1) < 1e-4


def test_a_cone_reaches_whatever_one_of_its_rays_meets_and_not_much_more():
    rng, spread, met, reached = np.random.default_rng(0), 0.05, 0, 0
    for scene, pose in jumbles(10):
        middles = rng.normal(size=(3, 500))
        middles /= np.linalg.norm(middles, axis=0)
        aside = np.cross(middles, rng.normal(size=(3, 500)), axis=0)
        rays = middles + spread * aside / np.linalg.norm(aside, axis=0)
        near = np.asarray(bounds.reach(scene, pose, Solids(scene, pose), Vec(*middles), spread).seen)
        for solid, shape in enumerate(scene.shapes):
            kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
            place = (
                pose.positions[solid],
                pose.rotations[solid].ravel(),
                pose.sizes[solid],
                pose.camera_position,
            )
            hits = np.array([mujoco.mju_rayGeom(*place, ray, kind) > 0 for ray in rays.T])
            assert near[solid, hits].all()
            met, reached = met + hits.sum(), reached + near[solid].sum()
    assert 200 < met < reached < 2 * met


def test_a_gpu_casts_all_rays_at_once_and_draws_what_the_tiles_do():
    qpos = reference.poses(task := "quadruped_run", 12)
    tiled = open_environment(task, Camera(48), "raycast").renderer.draw_all(qpos)
    with as_on_a_gpu():
        renderer = open_environment(task, Camera(48), "raycast").renderer
        gap = np.abs(renderer.draw_all(qpos).astype(int) - tiled)
    assert not renderer.on_host and (gap > 1).mean() < 1e-4 and gap.mean() < 2e-3


@pytest.mark.parametrize("mode", ["track", "trackcom"])
def test_a_camera_that_follows_a_body_has_constant_axes(mode):
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><body><freejoint/><geom size="1"/><camera mode="{mode}" euler="10 20 30"/>'
        "</body></worldbody></mujoco>"
    )
    (stage := Stage(model)).set(np.arange(7.0))
    np.testing.assert_allclose(Scene(model, 0).fixed_rotation.ravel(), stage.data.cam_xmat[0], atol=1e-6)
