"""The real learner learns from pixels. The probe's return is at most 20; standing still gets 6."""

import pytest
from probe import probe_config, train_on_probe

from cail_jax.methods import METHODS
from cail_jax.rewards.gail_se import Discriminator

LEARNED = 15


def final_return(method):
    return train_on_probe(probe_config(method))[-1].row["eval_return"]


@pytest.mark.parametrize("method", METHODS)
def test_learns_the_probe(method):
    assert final_return(method) > LEARNED


def test_the_proof_fails_when_the_reward_is_flipped(monkeypatch):
    reward = Discriminator.reward
    monkeypatch.setattr(Discriminator, "reward", lambda *args: -reward(*args))
    assert final_return("cail") < LEARNED / 3
