"""Random looks: how they are drawn, what replay keeps for them, and `grounded` on video of another look."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import toy
from conftest import needs_opengl
from hypothesis import given
from hypothesis import strategies as st

import cail_jax
from cail_jax.cli import main
from cail_jax.demos import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.renderers import OpenGlRenderer
from cail_jax.envs.snapshot import Snapshot, Stage
from cail_jax.networks import ContrastEncoder
from cail_jax.render.camera import Camera
from cail_jax.render.lens import FreeView
from cail_jax.render.looks import random_look, restyled_poses, restyled_scene
from cail_jax.render.raycast import render
from cail_jax.render.scene import Scene
from cail_jax.replay import Replay, Transition
from cail_jax.runs.folder import read_config, read_rows
from examples import make_videos
from experiments import filming

KEY = jax.random.PRNGKey(0)
BARS = """
<mujoco><worldbody>
  <geom type="box" size=".5 .1 .1" pos="0 0 .4"/><geom type="capsule" size=".1 .3" pos=".3 0 -.4"/>
</worldbody></mujoco>"""


@needs_opengl
def test_a_looks_camera_and_colours_are_those_of_mujocos_own_view_from_there():
    model, camera = mujoco.MjModel.from_xml_string(BARS), Camera(32, 2, False, False)
    stage, usual = Stage(model), FreeView((0, 0, 0), 3, 90, 0)
    stage.set(model.qpos0)
    scene = Scene(model, usual)

    @jax.jit
    def draw():
        look = jax.tree.map(jnp.zeros_like, random_look(KEY, scene))._replace(
            colours=jnp.tile(jnp.array([0.0, 1, 0]), (2, 1)),
            sun=jnp.array([0.0, 0, -1]),
            light=jnp.zeros((3, 3)).at[0].set(1),
            orbit=jnp.radians(jnp.array([0.0, 40])),
            distance=jnp.float32(0.8),
        )
        pose = jax.tree.map(lambda x: x[None], scene.pose(Snapshot.of(stage.data)))
        pose = jax.tree.map(lambda x: x[0], restyled_poses(scene, pose, look))
        return render(restyled_scene(scene, look), pose, camera)

    ours, views = np.asarray(draw()), [usual._replace(azimuth=130, distance=2.4), usual]
    moved, unmoved = (OpenGlRenderer(Stage(model), x, camera).draw_all(np.zeros((1, 0)))[0] for x in views)
    wrong, far_off = (np.sum((ours[..., 1] > 30) != (image[..., 1] > 10)) for image in (moved, unmoved))
    assert wrong < 0.2 * far_off and ours[..., 1].max() == 255 and not ours[..., ::2].any()


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2]), min_size=3, max_size=25))
def test_a_batchs_poses_are_those_of_its_last_images(endings):
    """An image and its pose are the same serial number. An ending of 2 diverges."""
    state, number = REPLAY.init(np.zeros((1, 1), np.uint8), 1), 0
    for ending in [*endings, 0]:
        states = np.float32([[[-1, number], [-1, number + 1]]])
        seen, ends = (
            np.full((1, 3, 1), number + 1, np.uint8),
            np.array([[ending > 0], [False], [ending == 2]]),
        )
        step = Transition(np.zeros((1, 1)), np.zeros(1), seen, ends[0], seen[:, 0] + 1, *ends[1:], states)
        state, number = ADD(state, step), number + 1 + (ending > 0)
    batch = SAMPLE(state)
    assert np.array_equal(batch.poses, batch.last_observation) and (batch.states == -1).all()


REPLAY = Replay(9, 3, 2, 0.9, (1,), state_dim=1, pose_dim=1)
ADD, SAMPLE = jax.jit(REPLAY.add), jax.jit(lambda state: REPLAY.sample(state, KEY, 50))


def test_contrasts_are_alike_in_exchanged_inverted_and_grey_colours():
    inputs, images = (
        jax.jit(ContrastEncoder().inputs),
        np.random.default_rng(0).integers(0, 256, (2, 3, 16, 16, 3), "u1"),
    )
    np.testing.assert_allclose(inputs(255 - images[..., ::-1]), inputs(images), atol=1e-4)
    np.testing.assert_allclose(inputs(images[..., :1]), inputs(images[..., [0, 0, 0]]), atol=1e-4)
    assert (inputs(images[:, [0, 0, 0]])[..., 3:] == -0.5).all() and np.std(inputs(images)[..., 3:]) > 0.1


def test_grounded_takes_the_tutorials_videos_with_no_flag_and_cail_names_it(tmp_path, capsys):
    make_videos.write_videos(videos := tmp_path / "videos")
    settings = {"image_size": 16, "encoder": "patch", "encoder_widths": "4,4,8", "total_frames": 3000}
    flags = toy.flags(toy.read_by("grounded", toy.CONFIG) | settings)
    words = ["train", f"--task={toy.PUCK}", f"--demos={videos}", f"--out={(run := tmp_path / 'run')}"]
    assert main([*words, "--method=cail"]) == 2 and "--method grounded" in capsys.readouterr().err
    with toy.stopped_at(2000):
        assert main([*words, "--method=grounded", *flags]) == 143
    assert main([*words, "--method=grounded"]) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "warning" in line]
    assert all("score has not passed" in line for line in warnings)  # So short a run need not learn.
    assert read_config(run).random_looks and 0 < read_rows(run)[-2]["looks_error"] < 100
    frames = load_demos(str(videos)).frames[0, ::12]
    reward = cail_jax.load_reward(run)
    np.testing.assert_allclose(reward(255 - frames[:, ::15, ::15]), reward(frames[:, ::15, ::15]), atol=1e-4)
    assert np.ptp(reward(frames)) > 0 and cail_jax.load_policy(run)(frames[:3, :16, :16]).shape == (1,)


def test_random_looks_need_a_model_of_ours():
    with pytest.raises(cail_jax.UserError, match="task file"):
        open_environment("gym:gyms:Slide-v0", Camera(16), "raycast").mount_looks()


@needs_opengl
def test_a_film_shows_the_demonstration_in_the_sets_look(tmp_path):
    filming.film("arm_push", filming.SETS["meadow"], tmp_path / "a", episodes=1)
    frames = load_demos(str(tmp_path / "a")).frames[0]
    red, _, blue = frames.mean(axis=(0, 1, 2))
    assert (
        len(frames) in (50, 51) and red > 1.5 * blue and np.abs(np.int16(frames[0]) - frames[-1]).max() > 100
    )
