"""The ray caster against MuJoCo's own rays and, where there is OSMesa, against OpenGL."""

import os

import jax
import mujoco
import numpy as np
import pytest
from dm_control import suite

from cail_jax.envs.mjx import MjxSimulator, load_model
from cail_jax.envs.tasks import get_task
from cail_jax.render.raycast import Camera, render, to_grey
from cail_jax.render.scene import Scene
from cail_jax.render.shapes import MISS, SHAPES
from cail_jax.render.vectors import Vec
from cail_jax.types import UserError

SCENES = ["cartpole_swingup", "finger_spin", "cheetah_run", "hopper_hop", "walker_walk", "quadruped_run"]


def draw(model, data, camera, camera_id=0):
    scene = Scene(model, camera_id)
    return np.asarray(jax.jit(lambda pose: render(scene, pose, camera))(scene.pose(data)))


def placed(xml):
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{xml}</mujoco>")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def played(name):
    env = suite.load(*name.split("_"), task_kwargs={"random": 0})
    env.reset()
    for _ in range(40):
        env.step(np.ones(env.action_spec().shape) / 2)
    return env.physics.model.ptr, env.physics.data.ptr, 2 if name.startswith("quadruped") else 0


@pytest.mark.parametrize("name", SHAPES)
def test_distances_and_normals_are_mujocos(name):
    rng, size = np.random.default_rng(0), np.array([0.3, 0.5, 0.2])
    origins = rng.normal(size=(1000, 3))
    origins *= 2 / np.linalg.norm(origins, axis=1, keepdims=True)
    directions = rng.uniform(-0.6, 0.6, (1000, 3)) - origins
    origins[:3], directions[:3] = 2 * np.eye(3) + 0.05, -np.eye(3)
    kind, normals = getattr(mujoco.mjtGeom, f"mjGEOM_{name.upper()}"), np.zeros((1000, 3))
    rays = zip(origins, directions, normals, strict=True)
    expected = np.array(
        [mujoco.mju_rayGeom(np.zeros(3), np.eye(3).ravel(), size, o, d, kind, n) for o, d, n in rays]
    )

    origin, direction, hit = Vec(*origins.T), Vec(*directions.T), expected > 0
    t = np.asarray(SHAPES[name].enter(Vec(*size), origin, direction))
    assert hit.sum() > 50 and ((t > 0) & (t < MISS) == hit).all()
    np.testing.assert_allclose(t[hit], expected[hit], atol=1e-4)
    normal = SHAPES[name].normal(Vec(*size), origin + direction * t).unit()
    assert normal.dot(Vec(*normals.T))[hit].min() > 0.999


@pytest.mark.parametrize("name", SCENES)
def test_the_body_is_where_mujocos_rays_find_it(name):
    model, data, camera = played(name)
    moves = model.geom_bodyid > 0
    model.geom_matid[:], model.geom_rgba[:], model.site_rgba[:] = -1, (0, 0, 1, 1), 0
    model.geom_rgba[moves] = 1, 0, 0, 1
    image = draw(model, data, Camera(64, supersample=1), camera).astype(int)

    across = np.tan(np.radians(model.cam_fovy[camera]) / 2) * np.linspace(-63 / 64, 63 / 64, 64)
    geom, groups, expected = np.zeros(1, np.int32), np.uint8([1, 1, 1, 0, 0, 0]), np.zeros((64, 64), bool)
    for row, column in np.ndindex(64, 64):
        ray = data.cam_xmat[camera].reshape(3, 3) @ (across[column], -across[row], -1)
        mujoco.mj_ray(model, data, data.cam_xpos[camera], ray, groups, True, -1, geom)
        expected[row, column] = geom[0] >= 0 and moves[geom[0]]
    assert expected.sum() > 30 and ((image[..., 0] > image[..., 2] + 30) != expected).sum() <= 2


@pytest.mark.skipif(os.environ["MUJOCO_GL"] != "osmesa", reason="needs OSMesa")
@pytest.mark.parametrize(("name", "least_db"), list(zip(SCENES, [32, 26, 30, 30, 28, 25], strict=True)))
def test_the_picture_is_close_to_opengls(name, least_db):
    model, data, camera = played(name)
    with mujoco.Renderer(model, 84, 84) as opengl:
        options = mujoco.MjvOption()
        options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        opengl.update_scene(data, camera, options)
        error = opengl.render().astype(float) - draw(model, data, Camera(84), camera)
    assert 10 * np.log10(255**2 / np.mean(error**2)) > least_db


@pytest.mark.parametrize("mode", ["fixed", "track", "trackcom", "targetbody", "targetbodycom"])
def test_lights_move_as_in_mujoco(mode):
    model, data = placed(f"""<worldbody><camera/>
        <body name="other"><freejoint/><geom size=".1" pos=".2 0 0"/></body>
        <body><freejoint/><geom size=".1" pos="0 .3 0"/>
            <light mode="{mode}" target="other" pos="1 2 3"/></body>
    </worldbody>""")
    data.qpos = np.random.default_rng(0).normal(size=model.nq)
    mujoco.mj_forward(model, data)
    pose = Scene(model, 0).pose(data)
    np.testing.assert_allclose(pose.light_positions[0], data.light_xpos[0], atol=1e-5)
    np.testing.assert_allclose(pose.light_directions[0], data.light_xdir[0], atol=1e-5)


def test_lighting_and_shadow_match_the_closed_form():
    """A ball out of view shades the middle of a matt floor, which a light meets at 45 degrees."""
    model, data = placed("""<visual><headlight active="0"/></visual><worldbody><camera pos="0 0 2"/>
        <light directional="true" dir="1 0 -1" diffuse=".8 .8 .8" ambient=".2 .2 .2" specular="0 0 0"/>
        <geom type="plane" size="0 0 1" rgba="1 .5 0 1"/><geom size=".2" pos="-3 0 3"/></worldbody>""")
    shaded, plain = (draw(model, data, Camera(9, shadows=shadows)) for shadows in (True, False))
    lit = 255 * np.array([1, 0.5, 0]) * (0.2 + 0.8 * 0.5**0.5)
    np.testing.assert_allclose([shaded[0, 0], plain[4, 4]], [lit, lit], atol=1)
    np.testing.assert_allclose(shaded[4, 4], 255 * np.array([1, 0.5, 0]) * 0.2, atol=1)
    np.testing.assert_allclose(to_grey(shaded)[..., 0], shaded @ (0.299, 0.587, 0.114), atol=1)


def test_a_mesh_is_refused_by_name():
    model, _ = placed("""<asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>
        <worldbody><camera/><geom name="rock" type="mesh" mesh="m"/></worldbody>""")
    with pytest.raises(UserError, match="'rock', a mesh"):
        Scene(model, 0)


def test_the_simulator_shows_its_present_state():
    simulator, model = MjxSimulator(get_task("cartpole_swingup"), Camera(42)), load_model("cartpole")
    data = mujoco.MjData(model)
    data.qpos = 0.7, 1.0
    mujoco.mj_forward(model, data)
    physics = simulator.reset(jax.random.key(0))._replace(qpos=np.float32(data.qpos))
    expected = draw(model, data, Camera(42)).astype(int)
    for image in (jax.jit(simulator.observe)(physics), simulator.draw_all(data.qpos[None], Camera(42))[0]):
        assert np.abs(image - expected).max() <= 1
