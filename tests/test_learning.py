"""The real learner learns from pixels. The probe's return is at most 20; standing still gets 6."""

import jax
import numpy as np
import pytest
from probe import probe_config, probe_expert, probe_learner

from cail_jax.methods import METHODS
from cail_jax.rewards.gail_se import Discriminator

LEARNED = 10
# Convolutions alone are slow to notice where the bar is, and in differences they notice only that it rests.
SETTINGS = {"patchail": {"encoder_input": "plain", "disc_learning_rate": 1e-3}}


def median_return(method, **settings):
    """Of the final policies of three seeds: a single adversarial run can turn on a processor's rounding."""
    learner = probe_learner(probe_config(method, **SETTINGS.get(method, {}), **settings))
    expert, iterate, policies = learner.devices.replicate(probe_expert(method)), None, []
    for learner.config.seed in range(3):
        state = learner.start()
        iterate = iterate or learner.compile(state, expert)
        for _ in range(learner.iterations):
            state, _ = jax.block_until_ready(iterate(state, expert))
        policies.append(learner.devices.first(learner.agent.policy(state.agent)))
    evaluate = learner.evaluator(32, policies[0])
    return np.median([evaluate(policy, 0).returns.mean() for policy in policies])


@pytest.mark.parametrize("method", METHODS)
def test_learns_the_probe(method):
    assert median_return(method) > LEARNED


def test_learns_the_probe_in_bfloat16():
    assert median_return("cail", compute_dtype="bfloat16") > LEARNED


def test_the_proof_fails_when_the_reward_is_flipped(monkeypatch):
    reward = Discriminator.reward
    monkeypatch.setattr(Discriminator, "reward", lambda *args: -reward(*args))
    assert median_return("cail") < LEARNED / 2
