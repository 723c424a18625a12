"""Other people's models under the ray caster, against `mujoco.Renderer`."""

import imageio.v3 as iio
import mujoco
import numpy as np
import pytest
from conftest import needs_opengl

from benchmarks.cameras import mean_psnr
from benchmarks.robots import rigs_and_poses
from cail_jax.envs.rig import CameraRig
from cail_jax.render.camera import Camera

pytestmark = needs_opengl

USUAL = {"top": "", "lens": "", "room": "", "body": '<geom size=".25" rgba=".9 .2 .6 1"/>'}
PHOTO = '<asset><texture name="t" type="{kind}" file="{{folder}}/photo.png"/><material name="m" texture="t"/>'
CASES = {
    "a wide sensor": {"lens": 'resolution="640 360" sensorsize=".008 .0045" focal=".005 .005"'},
    "a principal point": {
        "lens": 'resolution="64 64" sensorsize=".01 .01" focal=".01 .01" principal="-.002 .001"'
    },
    "the far plane": {"top": '<statistic extent="1"/><visual><map zfar="2.2"/></visual>'},
    "the near plane": {"room": '<geom type="box" size=".1 .1 .001" pos="0 0 1.996"/>'},
    "glass": {"room": '<geom type="box" size=".5 .5 .02" pos="0 0 .6" rgba=".2 .6 1 .3"/>'},
    "emission": {
        "top": '<asset><material name="m" emission=".8" rgba="0 .5 1 1"/></asset>',
        "body": '<geom size=".3" material="m"/>',
    },
    "attenuation": {"room": '<light pos=".3 0 2" attenuation="1 .3 .3" castshadow="false"/>'},
    "a roof behind a light": {
        "room": '<light directional="true" pos="0 0 1" specular="0 0 0"/>'
        '<geom type="box" size="3 3 .1" pos="0 0 3"/>'
    },
    "flush faces": {
        "body": "".join(f'<geom type="box" size=".3 .2 .1" rgba="{x} 1"/>' for x in ("1 1 0", "0 0 1"))
    },
    "a photo on a box": {
        "top": PHOTO.format(kind="2d") + "</asset>",
        "body": '<geom type="box" size=".4 .3 .1" material="m"/>',
    },
    "a cube map on a ball": {
        "top": PHOTO.format(kind="cube") + "</asset>",
        "body": '<geom size=".4" material="m"/>',
    },
    "a mesh and its shadow": {
        "top": '<asset><mesh name="m" vertex="0 0 .4 .4 0 0 -.2 .3 0 -.2 -.3 0"/></asset>',
        "room": '<light pos="1 1 3" dir="-1 -1 -3"/>',
        "body": '<geom type="mesh" mesh="m" rgba="1 .8 .2 1"/>',
    },
    "a tendon": {
        "top": '<tendon><spatial width=".04" rgba="1 1 0 1">'
        '<site site="a"/><site site="b"/></spatial></tendon>',
        "room": '<site name="a" pos="0 .7 0"/>',
        "body": '<geom size=".1"/><site name="b"/>',
    },
}
# Each scene is a program to compile, so features that do not hide one another share one.
SHARED = [
    ("a wide sensor", "emission", "attenuation"),
    ("a principal point", "flush faces", "the near plane"),
    ("the far plane", "a tendon"),
    ("glass", "a roof behind a light"),
]
SCENES = [*SHARED, *((name,) for name in CASES if not any(name in names for names in SHARED))]


def by_mujoco(model, poses, camera=0):
    data, images = mujoco.MjData(model), []
    with mujoco.Renderer(model, 84, 84) as renderer:
        for data.qpos in poses:
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, camera)
            images.append(renderer.render())
    return np.array(images)


def model_of(names, folder):
    parts = {part: "".join(CASES[name].get(part, "") for name in names) or USUAL[part] for part in USUAL}
    text = """<mujoco>{top}<worldbody><camera pos="0 0 2" {lens}/>{room}
        <geom type="plane" size="2 2 .1" pos="0 0 -.3" rgba=".4 .4 .3 1"/>
        <body><joint type="slide" axis="1 0 0"/>{body}</body></worldbody></mujoco>"""
    return mujoco.MjModel.from_xml_string(text.format(**parts).replace("{folder}", str(folder)))


@pytest.mark.parametrize("names", SCENES, ids=", ".join)
def test_a_feature_is_drawn_as_mujoco_draws_it(tmp_path, names):
    rows, columns = np.indices((32, 32))
    iio.imwrite(tmp_path / "photo.png", np.uint8(np.dstack([8 * rows, 8 * columns, 255 * (rows > columns)])))
    model, poses = model_of(names, tmp_path), np.array([[-0.35], [0.2]])
    ours, theirs = (
        CameraRig(model, 0, "raycast", 1).renderer(Camera(84)).draw_all(poses),
        by_mujoco(model, poses),
    )
    assert mean_psnr(ours, theirs) > 35


@pytest.mark.parametrize(("name", "least"), [("ur5e", 28), ("fetch", 28), ("swimmer", 35), ("humanoid", 35)])
def test_robots_with_meshes_and_textures_are_close_to_opengl(name, least):
    (rig, _), poses = rigs_and_poses(name, 2)
    theirs = by_mujoco(rig.model, poses, rig.lens if isinstance(rig.lens, int) else -1)
    assert mean_psnr(rig.renderer(Camera(84)).draw_all(poses), theirs) > least
