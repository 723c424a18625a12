"""The real learner learns from pixels. The probe's return is at most 20; standing still gets 6."""

import pytest
from probe import GOALLESS, LEARNING, median_score, probe_config, probe_expert, probe_learner

from cail_jax.methods import Discriminator

LEARNED = 10
# Their own scale suits episodes of 500 steps.
TRANSPORT = {"total_frames": 2400, "reward_standardize": True, "reward_steps": "all"}
SETTINGS = {
    "bc": {"total_frames": 800},
    "grounded": {"total_frames": 2400, "encoder": "patch", "encoder_widths": (8, 8, 32), "shift_pad": 0}
    | {"pessimism": 0.3, "noise_start": 0.6},
    # Convolutions alone are slow to notice where the bar is, and in differences they see only that it rests.
    "patchail": {"total_frames": 3200, "encoder_input": "plain", "disc_learning_rate": 4e-3},
    "ot": TRANSPORT | {"transport_refresh_agent_steps": 1000},
    "rot": TRANSPORT,
}


def median_return(method, bar=LEARNED, **settings):
    learner = probe_learner(probe_config(method, **LEARNING | SETTINGS.get(method, {}) | settings))
    return median_score(learner, probe_expert(method), 32, lambda played: played.returns.mean(), bar)


@pytest.mark.parametrize("method", GOALLESS)
def test_learns_the_probe(method):
    assert median_return(method) > LEARNED


def test_learns_the_probe_with_critics_on_the_state():
    assert median_return("gail_se", critic_input="state") > LEARNED


def test_learns_the_probe_in_bfloat16():
    assert median_return("cail", compute_dtype="bfloat16") > LEARNED


def test_the_proof_fails_when_the_reward_is_flipped(monkeypatch):
    reward = Discriminator.reward
    monkeypatch.setattr(Discriminator, "reward", lambda *args: -reward(*args))
    assert median_return("cail", LEARNED / 2) < LEARNED / 2
