"""`success_rate` outside goal tasks, and the arm task."""

import dataclasses

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import toy
from records import tables_of

from cail_jax.cli import main
from cail_jax.demos import load_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.mujoco_task import MujocoEnvironment
from cail_jax.runs.evaluate import Evaluator
from cail_jax.runs.folder import read_summary


def stand_still(env, episodes=12):
    return Evaluator(env, lambda policy, seen: jnp.zeros((len(seen), 1)), episodes, ())((), 0)


@pytest.mark.parametrize("backend", ["dm_control", "mjx"])
def test_an_episode_succeeds_by_the_state_that_it_ends_in(backend):
    task = dataclasses.replace(
        open_environment(toy.PUCK, None, "raycast").task,
        success=lambda model, data: data.qpos[0] > 0,
        terminate=lambda model, data: data.qpos[0] > 0.7,
        episode_frames=200,
    )
    played = stand_still(MujocoEnvironment(task, None).vectorise(backend, 50, 1))
    last = played.states["qpos"][np.arange(12), played.length, 0]
    assert np.ptp(played.length) and 0 < np.mean(last > 0) < 1
    assert played.goal_scores == {"success_rate": np.mean(last > 0)}


def test_a_gym_tasks_success_is_shown_beside_its_return(tmp_path, capsys):
    settings = toy.TRIVIAL_CONFIG | {
        "action_repeat": 1,
        "total_frames": 40,
        "warmup_frames": 20,
        "eval_episodes": 30,
    }
    words = ["train", f"--method={toy.TRIVIAL}", "--task=gym:gyms:Slide-v0", f"--out={tmp_path}"]
    assert main([*words, *toy.flags(settings)]) == 0
    summary, last = read_summary(tmp_path), capsys.readouterr().out.splitlines()[-1]
    assert 0 < summary["success_rate"] + summary["random_success_rate"] < 1
    assert last.startswith("return ") and f"; success {summary['success_rate']:.0%}" in last
    assert main(["report", str(tmp_path)]) == 0
    assert {"Returns", "Imitation and success"} <= (found := tables_of(tmp_path / "report").keys())
    assert "Goals" not in found


def test_the_arms_demonstrations_replay_in_mujoco_and_end_on_the_pad():
    demos, environment = load_demos("arm_push"), open_environment("arm_push", None, "raycast")
    for qpos, actions, rewards in zip(demos.qpos, demos.action, demos.reward, strict=True):
        data = mujoco.MjData(environment.model)
        data.qpos = qpos[0]
        for action in actions:
            data.ctrl = 1.5 * action
            mujoco.mj_step(environment.model, data, 8)
        np.testing.assert_allclose(data.qpos, qpos[-1], atol=5e-3)
        start, end = (np.linalg.norm(each[2:4] - each[4:]) for each in (qpos[0], data.qpos))
        assert end < 0.05 < 0.1 < start and (rewards[0], rewards[-1]) == (0, 2)
    assert np.ptp(demos.qpos[:, 0, 4]) > 0.15 and not np.ptp(demos.qpos[..., 4:], axis=1).any()
