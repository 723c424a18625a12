"""Imitation with `observation=state`."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import toy

import cail_jax
from cail_jax.cli import main
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.host import HostEnv


@pytest.mark.parametrize(
    ("task", "unshown"), [("walker_walk", 0), ("hopper_stand", 2), ("quadruped_run", 27)]
)
def test_a_stored_state_shows_what_the_agent_saw_there_but_for_forces(task, unshown):
    environment, rng = open_environment(task, None, "raycast"), np.random.default_rng(0)
    env = HostEnv(environment, 2, 1)
    physics = env.physics(jax.random.PRNGKey(0), [0] * 3)
    for action in rng.uniform(-1, 1, (30, 3, environment.action_dim)):
        rows = physics.step(action).frames[:, -1]
    played = env.packer.unpack(rows)
    demos = Demos(task, 2, np.array([2]), played.qpos[None], played.qvel[None], played.act[None])
    seen, stored, hidden = (
        np.array(jax.vmap(environment.show)(played)),
        drawn_rows(demos, environment),
        list(environment.unshown()),
    )
    assert len(hidden) == unshown
    seen[:, hidden] = 0
    np.testing.assert_allclose(stored, seen, atol=1e-4)


def test_a_run_from_states_is_labelled_and_its_policy_ignores_what_demonstrations_cannot_show(
    tmp_path, capsys
):
    words = [
        *toy.words(tmp_path / "run", "gail", observation="state", total_frames=2000),
        "--task=hopper_stand",
    ]
    save_demos(dataclasses.replace(load_demos("hopper_stand"), qvel=None), tmp_path / "a.npz")
    assert main([*words, f"--demos={tmp_path / 'a.npz'}"]) == 2 and "needs 'qvel'" in capsys.readouterr().err
    assert main(words) == 0
    summary, policy = (
        json.loads((tmp_path / "run/summary.json").read_text()),
        cail_jax.load_policy(tmp_path / "run"),
    )
    assert summary["reads_own_state"] and summary["updates"] == 5
    slopes = jax.jacobian(policy)(np.full((3, 15), 0.1, np.float32))
    assert np.abs(slopes).max(axis=(0, 1)).astype(bool).tolist() == [True] * 13 + [False] * 2
