"""The ray caster against MuJoCo's own rays and, where there is OSMesa, against OpenGL."""

import jax
import mujoco
import numpy as np
import pytest
import reference
from conftest import needs_opengl

from benchmarks.cameras import body_pixels, mean_psnr
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.host import HostEnv, HostPhysics
from cail_jax.envs.mjx import MjxSimulator
from cail_jax.envs.rig import CameraRig
from cail_jax.errors import UserError
from cail_jax.render.camera import Camera, to_grey
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.render.shapes import MISS, SHAPES
from cail_jax.render.vectors import Vec


def draw(model, data, camera, camera_id=0):
    scene = Scene(model, camera_id)
    return np.asarray(jax.jit(lambda pose: render(scene, pose, camera))(scene.pose(data)))


def placed(xml):
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{xml}</mujoco>")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def played(name):
    env = reference.load(name)
    for _ in range(40):
        env.step(np.ones(env.action_spec().shape) / 2)
    return env.physics.model.ptr, env.physics.data.ptr, 2 if name.startswith("quadruped") else 0


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "mesh"])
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


@pytest.mark.parametrize("name", ["cartpole_swingup", "finger_spin", "quadruped_run"])
def test_the_body_is_where_mujocos_rays_find_it(name):
    """These have every shape, and every kind of camera, that the other scenes have."""
    model, data, camera = played(name)
    moves = model.geom_bodyid > 0
    model.geom_matid[:], model.geom_rgba[:], model.site_rgba[:] = -1, (0, 0, 1, 1), 0
    model.geom_rgba[moves] = 1, 0, 0, 1
    image = draw(model, data, Camera(64, supersample=1, reflections=False), camera).astype(int)

    across = np.tan(np.radians(model.cam_fovy[camera]) / 2) * np.linspace(-63 / 64, 63 / 64, 64)
    geom, groups, expected = np.zeros(1, np.int32), np.uint8([1, 1, 1, 0, 0, 0]), np.zeros((64, 64), bool)
    for row, column in np.ndindex(64, 64):
        ray = data.cam_xmat[camera].reshape(3, 3) @ (across[column], -across[row], -1)
        mujoco.mj_ray(model, data, data.cam_xpos[camera], ray, groups, True, -1, geom)
        expected[row, column] = geom[0] >= 0 and moves[geom[0]]
    assert expected.sum() > 30 and ((image[..., 0] > image[..., 2] + 30) != expected).sum() <= 2


@needs_opengl
@pytest.mark.parametrize("name", ["cartpole_swingup", "finger_spin", "cheetah_run", "quadruped_run"])
def test_the_ray_caster_is_close_to_opengl_and_opengl_is_dm_controls(name):
    """The cheetah stands for the hopper and the walker, which are also capsules that a camera follows."""
    environments = [open_environment(name, Camera(84), renderer) for renderer in ("raycast", "opengl")]
    qpos, env = reference.poses(name, 6), reference.load(name)
    ours, theirs = (environment.renderer.draw_all(qpos) for environment in environments)
    assert mean_psnr(ours, theirs) >= 36
    assert mean_psnr(ours, theirs, body_pixels(environments[0], qpos)) >= 24
    with env.physics.reset_context():
        env.physics.data.qpos[:] = qpos[-1]
    np.testing.assert_array_equal(theirs[-1], env.physics.render(84, 84, 2 if "quadruped" in name else 0))
    env.physics.free()


@needs_opengl
@pytest.mark.parametrize(
    ("camera", "settings"),
    [
        ("", {}),
        ('<camera pos="2 -2 1" mode="targetbody" target="ball"/>', {"shadows": False}),
        ('<camera pos="-1 2 .2" mode="targetbody" target="ball" fovy="90"/>', {"reflections": False}),
    ],
)
def test_other_cameras_and_the_switches_match_opengl(camera, settings):
    model, data = placed(f"""<asset>
        <texture type="skybox" builtin="gradient" rgb1=".8 .6 .4" rgb2="0 0 .3" width="256"/>
        <texture name="t" type="2d" builtin="checker" rgb1=".2 .3 .4" rgb2=".5 .5 .5" width="64" height="64"/>
        <material name="floor" texture="t" texrepeat="3 2" reflectance=".5"/></asset>
        <worldbody>{camera}<light pos="1 0 3"/><geom type="plane" size="2 1.5 .1" material="floor"/>
        <site type="box" size=".2 .1 .3" pos=".7 0 .3" rgba="0 1 0 1"/>
        <body name="ball" pos="0 0 .6"><freejoint/><geom size=".4" rgba="1 .2 .2 1"/></body></worldbody>""")
    ours, theirs, plain = (
        CameraRig(model, None, renderer, 1).renderer(Camera(64, **switches)).draw_all(data.qpos[None])
        for renderer, switches in [("raycast", settings), ("opengl", settings), ("opengl", {})]
    )
    assert mean_psnr(ours, theirs) > 32
    assert not settings or mean_psnr(ours, plain) < mean_psnr(ours, theirs)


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
        <light directional="true" pos="-4 0 4" dir="1 0 -1" diffuse=".8 .8 .8"
            ambient=".2 .2 .2" specular="0 0 0"/>
        <geom type="plane" size="0 0 1" rgba="1 .5 0 1"/><geom size=".2" pos="-3 0 3"/></worldbody>""")
    shaded, plain = (draw(model, data, Camera(9, shadows=shadows)) for shadows in (True, False))
    lit = 255 * np.array([1, 0.5, 0]) * (0.2 + 0.8 * 0.5**0.5)
    np.testing.assert_allclose([shaded[0, 0], plain[4, 4]], [lit, lit], atol=1)
    assert not shaded[4, 4].any(), "a shadow also takes away its light's ambient part"
    np.testing.assert_allclose(to_grey(shaded)[..., 0], shaded @ (0.299, 0.587, 0.114), atol=1)


@pytest.mark.parametrize(
    ("lens", "parts", "message"),
    [
        ("", '<geom name="rock" type="hfield" hfield="h"/>', "the height field 'rock'"),
        ('name="flat" projection="orthographic"', "", "the orthographic camera 'flat'"),
        ("", '<flexcomp name="f" count="2 2 1" dim="2"><edge equality="true"/></flexcomp>', "a flex"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(lens, parts, message):
    model, _ = placed(f"""<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>
        <worldbody><camera {lens}/><geom size="1"/>{parts}</worldbody>""")
    with pytest.raises(UserError, match=f"{message}; use --config.renderer=opengl"):
        Scene(model, 0)


@pytest.mark.parametrize("renderer", ["raycast", pytest.param("opengl", marks=needs_opengl)])
def test_both_backends_show_the_present_state_as_demonstrations_are_drawn(renderer):
    environment, key = open_environment("walker_walk", Camera(42, grey=True), renderer), jax.random.key(0)
    physics, env, simulator = (
        HostPhysics(environment, 2, key, [0, 499]),
        HostEnv(environment, 2, 1),
        MjxSimulator(environment),
    )
    state = jax.jit(env.begin)(physics.first)
    state, _ = jax.jit(env.step)(state, physics.step(np.ones((2, 6), np.float32)))
    qpos = np.float32(physics.batch.qpos)
    on_device = jax.jit(jax.vmap(simulator.reset))(jax.random.split(key))._replace(qpos=qpos)
    expected = environment.renderer.draw_all(qpos).astype(int)
    for images in (state.observation[:, 0], jax.jit(jax.vmap(simulator.observe))(on_device)):
        assert images.shape == (2, 42, 42, 1) and np.mean(np.abs(images - expected) > 1) < 0.002
