"""The agent sees what a Gymnasium environment's own `render` shows."""

import random

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from conftest import needs_opengl
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

from cail_jax import UserError
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.config import Conventions
from cail_jax.methods.configs import run_config, stored_config
from cail_jax.render.camera import Camera
from cail_jax.render.resize import resized
from cail_jax.runs.assemble import make_environment
from cail_jax.runs.migrate import upgrade_config
from cail_jax.runs.render_options import match_renderer

MODEL = """<mujoco><visual><global offwidth="96" offheight="48"/><headlight ambient=".6 .6 .6"/></visual>
    <worldbody><camera name="top" pos="0 0 3"/>
    <site name="goal" pos="0 .01 0" size=".25" rgba="1 0 0 1" group="4"/>
    <body mocap="true" pos="0 -.8 0"><geom size=".3" rgba="0 0 1 1" group="1" contype="0"/></body>
    <body pos="0 .7 0"><joint type="slide" axis="1 0 0"/><geom size=".25" rgba="0 1 0 1"/></body>
    </worldbody></mujoco>"""
CAMERA = Camera(24, shadows=False, reflections=False)


class Marked(gymnasium.Env):
    """Only `render` moves the red goal, to the side of a wide picture. It hides the blue mocap body."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    action_space = observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode, self.model = render_mode, mujoco.MjModel.from_xml_string(MODEL)
        self.data, self.renderer, self.options = mujoco.MjData(self.model), None, mujoco.MjvOption()
        self.options.sitegroup[4], self.options.geomgroup[1] = 1, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.goal, self.frames = self.np_random.choice([-1, 1]) * self.np_random.uniform(1.5, 2), 0
        return np.float32(self.data.qpos), {}

    def step(self, action):
        self.data.qpos += 0.01 * action
        self.data.mocap_pos[0, 0], self.frames = self.data.qpos[0], self.frames + 1
        return np.float32(self.data.qpos), 0.0, False, False, {}

    def render(self):
        self.model.site_pos[0, 0] = self.goal
        mujoco.mj_forward(self.model, self.data)
        self.renderer = self.renderer or mujoco.Renderer(self.model, 48, 96)
        self.renderer.update_scene(self.data, "top", self.options)
        self.decorate(self.renderer.scene)
        return self.renderer.render()

    def decorate(self, scene):
        pass


class Viewed(Marked):
    """It draws through Gymnasium's viewer, and its `render` also disturbs the simulation."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.model.site_group[0] = 0
        self.mujoco_renderer = MujocoRenderer(self.model, self.data, {"distance": 5.0}, 96, 48)

    def render(self):
        self.model.site_pos[0, 0] = self.goal
        self.data.qpos += 0.001
        mujoco.mj_forward(self.model, self.data)
        return self.mujoco_renderer.render(self.render_mode)


class Decorated(Marked):
    first_frame = 0

    def decorate(self, scene):
        if self.frames >= self.first_frame:
            ball, white = mujoco.mjtGeom.mjGEOM_SPHERE, np.ones(4, "f")
            mujoco.mjv_initGeom(scene.geoms[scene.ngeom], ball, [0.3] * 3, [0] * 3, np.eye(3).ravel(), white)
            scene.ngeom += 1


class Late(Decorated):
    first_frame = 20


class Tinted(Marked):
    def decorate(self, scene):
        scene.geoms[0].rgba[:] = 1


class Captioned(Marked):
    def render(self):
        picture = super().render()
        picture[:8] = 255
        return picture


class Shaken(Marked):
    def reset(self, seed=None, options=None):
        self.model.cam_pos[0, 0] = random.uniform(-0.3, 0.3)
        return super().reset(seed)


class Eager(Marked):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.renderer = mujoco.Renderer(self.model, 48, 96)


class Sensing(Eager):
    """Its observation is a number that it takes from its picture."""

    def step(self, action):
        return np.float32([self.render().mean()]), 0.0, False, False, {}


class Painted(Marked):
    """It has a model, but paints its picture without MuJoCo."""

    def render(self):
        picture = np.zeros((40, 60, 3), np.uint8)
        picture[15:25, 52:58] = 255
        return picture


class Flat(Painted):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.own_model = vars(self).pop("model")

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {}


for kind in (Marked, Viewed, Decorated, Late, Tinted, Captioned, Shaken, Eager, Sensing, Painted, Flat):
    gymnasium.register(f"Picture{kind.__name__}-v0", kind, max_episode_steps=30)


def opened(name, camera=CAMERA, renderer="raycast", picture="auto"):
    return open_environment(f"gym:Picture{name}-v0", camera, renderer, conventions=Conventions(picture))


def seen(environment, seed=0):
    (instance := environment.instance()).reset(seed, 0)
    return environment.images([instance])[0], instance


def colour(image, channel):
    return np.int32(image) @ (3 * np.eye(3)[channel] - 1) > 150


@pytest.fixture
def no_opengl(monkeypatch):
    monkeypatch.setattr(mujoco, "MjrContext", None)


def test_the_whole_picture_is_stretched_to_the_square():
    wide = np.zeros((4, 12, 3), np.uint8)
    wide[:, :3], wide[:, -3:] = 200, 100
    np.testing.assert_array_equal(resized([wide], 4, 4)[0, :, :, 0], [[200, 0, 0, 100]] * 4)
    np.testing.assert_array_equal(resized([wide.swapaxes(0, 1)], 4, 4)[0, :, 0, 0], [200, 0, 0, 100])


def test_our_camera_shows_the_marker_the_groups_and_the_width_of_render_without_opengl(no_opengl):
    environment = opened("Marked")
    for seed in range(3):
        image, instance = seen(environment, seed)
        half_width = 2 * 3 * np.tan(np.radians(22.5))
        column = np.argwhere(colour(image, 0))[:, 1].mean()
        assert column == pytest.approx(11.5 + 12 * instance._inner.goal / half_width, abs=0.6)
        assert colour(image, 1).any() and not colour(image, 2).any()
    assert environment.sensors and mujoco.MjrContext is None


@needs_opengl
@pytest.mark.parametrize("name", ["Marked", "Viewed"])
def test_our_opengl_camera_draws_the_environments_own_picture(name):
    environment = opened(name, Camera(48), "opengl")
    theirs = gymnasium.make(f"Picture{name}-v0", render_mode="rgb_array", disable_env_checker=True)
    theirs.reset(seed=0)
    wanted, image = resized([theirs.render()], 48, 48)[0], seen(environment)[0]
    assert environment.sensors and np.abs(np.int32(image) - wanted).mean() < 0.15 * wanted.mean()


def test_an_expert_records_the_marker_and_being_watched_leaves_its_episode_alone(no_opengl):
    environment = opened("Viewed", None)
    assert environment.prepare_recording(24)
    (instance := environment.instance()).reset(5, 0)
    stored, stage = environment.stored(instance, with_frames=True), environment.rig.stage
    stage.set(stored["qpos"], stored["scene"])
    assert stage.data.site_xpos[0, 0] == pytest.approx(instance._inner.goal)
    assert "frames" not in stored and instance._inner.data.qpos[0] == 0


@pytest.mark.parametrize("name", ["Decorated", "Tinted", "Captioned", "Shaken"])
def test_a_picture_that_our_camera_cannot_draw_is_refused_without_opengl(name, no_opengl):
    with pytest.raises(UserError, match=r"must see what its `render` returns.*libosmesa6"):
        opened(name)
    assert opened(name, None).rig, "a run from states needs no picture"


@needs_opengl
def test_with_opengl_such_a_picture_is_seen_and_recorded_as_it_is():
    image, instance = seen(environment := opened("Decorated"))
    np.testing.assert_array_equal(image, resized([instance._inner.render()], 24, 24)[0])
    assert environment.rig is None and image[12, 12].min() > 150
    (expert := opened("Decorated", None)).prepare_recording(24)
    (instance := expert.instance()).reset(0, 0)
    np.testing.assert_array_equal(expert.stored(instance, with_frames=True)["frames"], image)


def test_a_renderer_that_is_made_with_the_environment_needs_no_opengl_unless_steps_use_it(no_opengl):
    assert opened("Eager", None).draws_itself() is False
    (instance := opened("Sensing", None).instance()).reset(0, 0)
    with pytest.raises(UserError, match="draws as it steps"):
        instance.step(np.zeros(1))


@needs_opengl
def test_an_observation_that_comes_from_the_picture_is_really_drawn():
    (instance := opened("Sensing", None).instance()).reset(0, 0)
    instance.step(np.zeros(1))
    assert instance.observation[0] == np.float32(instance._inner.render().mean()) > 0


def test_a_marker_that_appears_late_stops_the_run_with_the_cure(no_opengl):
    physics = opened("Late").vectorise("own", 1, 1).physics(jax.random.PRNGKey(0), [0])
    with pytest.raises(UserError, match=r"draws markers.*picture=render"):
        for _ in range(Late.first_frame):
            physics.step(np.zeros((1, 1), "f"))


@pytest.mark.parametrize("name", ["Painted", "Flat"])
def test_a_wide_render_keeps_its_sides(name, no_opengl):
    assert seen(opened(name))[0][12, 22].min() > 200


def test_a_stored_run_of_the_last_release_keeps_its_pictures_its_starts_and_its_actions():
    def as_released(task):
        config = run_config("drqv2", task, "quick", {"image_size": 24}).to_dict()
        return stored_config(upgrade_config({x: config[x] for x in config.keys() - Conventions._fields}))

    assert not seen(make_environment(as_released("gym:PictureFlat-v0")))[0].any()
    environment = make_environment(as_released("gym:PictureMarked-v0"))
    (instance := environment.instance()).reset(0, 0)
    environment.stored(instance)
    assert instance._inner.model.site_pos[0, 0] == 0
    for task, wanted in [("arm.xml", ("plain", "none", False)), ("walker_walk", Conventions())]:
        assert tuple(as_released(task)[name] for name in Conventions._fields) == wanted


def test_demonstrations_without_the_scene_that_the_agent_sees_are_refused(tmp_path, no_opengl):
    task, path = "gym:PictureMarked-v0", str(tmp_path / "demos.npz")
    np.savez(path, version=2, task=task, action_repeat=1, length=[2], qpos=np.zeros((1, 3, 1), "f"))
    with pytest.raises(UserError, match="have no 'scene'"):
        match_renderer(run_config("cail", task, "quick", {"demos": path}), may_choose=())


def test_fetch_opens_and_shows_its_goal_where_it_is(no_opengl):
    pytest.importorskip("gymnasium_robotics")
    environment = open_environment(
        "gym:gymnasium_robotics:FetchReach-v4", Camera(64, 1, False, False), "raycast"
    )
    (first, _), (second, _) = seen(environment, 0), seen(environment, 1)
    goals = [np.argwhere(colour(image, 0)) for image in (first, second)]
    assert all(map(len, goals)) and np.abs(goals[0].mean(axis=0) - goals[1].mean(axis=0)).max() > 0.5
