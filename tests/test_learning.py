"""The real learner learns from pixels. The probe's return is at most 20; standing still gets 6."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from probe import GOALLESS, probe_config, probe_expert, probe_learner

from cail_jax.rewards.gail_se import Discriminator

LEARNED = 10
SETTINGS = {
    # Convolutions alone are slow to notice where the bar is, and in differences they see only that it rests.
    "patchail": {"encoder_input": "plain", "disc_learning_rate": 1e-3},
    # At the usual weight one seed in five does not learn the probe.
    "pcil": {"penalty_weight": 1},
}


def median_return(method, **settings):
    """Of the final policies of three seeds: a single adversarial run can turn on a processor's rounding."""
    learner = probe_learner(probe_config(method, **SETTINGS.get(method, {}), **settings))
    expert, iterate, policies = learner.devices.replicate(probe_expert(method)), None, []
    for seed in range(3):
        learner.seeds = (seed,)
        state = learner.start()
        iterate = iterate or learner.compile(state, expert)
        for _ in range(learner.iterations):
            state, _ = jax.block_until_ready(iterate(state, expert))
        policies.append(learner.devices.first(learner.agent.policy(state.agent)))
    assert len({ravel_pytree(policy)[0].tobytes() for policy in policies}) == 3
    evaluate = learner.evaluator(32, policies[0])
    return np.median([evaluate(policy, 0).returns.mean() for policy in policies])


@pytest.mark.parametrize("method", GOALLESS)
def test_learns_the_probe(method):
    assert median_return(method) > LEARNED


def test_learns_the_probe_in_bfloat16():
    assert median_return("cail", compute_dtype="bfloat16") > LEARNED


def test_the_proof_fails_when_the_reward_is_flipped(monkeypatch):
    reward = Discriminator.reward
    monkeypatch.setattr(Discriminator, "reward", lambda *args: -reward(*args))
    assert median_return("cail") < LEARNED / 2
