"""What can be shown of a GPU or a TPU without one."""

import re

import jax
import numpy as np
import parts
import pytest
from probe import GOALLESS, probe_config, probe_expert, probe_learner

from cail_jax.methods import run_config
from cail_jax.parallel import Devices
from cail_jax.training.assemble import make_learner, make_world
from cail_jax.types import UserError


def test_the_papers_whole_iteration_lowers_for_cuda_and_tpu_and_never_calls_the_host():
    settings = {"backend": "mjx", "num_devices": 2, "compute_dtype": "bfloat16"}
    config = run_config("cail", "cheetah_run", "paper", settings)
    learner = make_learner(config, make_world(config))
    state = jax.eval_shape(learner.devices.map(learner._init), np.zeros((2, 2), np.uint32))
    expert = parts.noise_expert(config, learner.action_dim)
    expert = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), expert)
    for platform in ("cuda", "tpu"):
        text = jax.export.export(jax.jit(learner.iterate), platforms=[platform])(state, expert).mlir_module()
        assert "all_reduce" in text and not re.search(
            r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text
        )
        assert all(scope in text for scope in ("physics", "camera", "reward_model", "critics", "actor"))
        assert {*re.findall(r"stablehlo\.convolution.*-> tensor<[\dx]+(\w+)>", text)} == {"bf16"}


@pytest.mark.parametrize("method", GOALLESS)
def test_bfloat16_leaves_weights_moments_metrics_and_actions_in_float32(method):
    learner = probe_learner(probe_config(method, compute_dtype="bfloat16"))
    spec, key = learner.seen_spec(), np.zeros(2, np.uint32)
    first = learner._init if learner.plays else learner._online._init
    state, metrics = jax.eval_shape(lambda expert: learner.update(first(key), expert), probe_expert(method))
    action = jax.eval_shape(learner.agent.act, learner.agent.policy(state.agent), spec)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((state.agent, metrics, action))} == {
        "float32",
        "int32",
    }


def test_a_replay_that_cannot_fit_is_refused_with_the_size_that_would(monkeypatch):
    def learner(steps):
        return probe_learner(probe_config(replay_agent_steps=steps, total_frames=10**9))

    monkeypatch.setattr(Devices, "memory_bytes", lambda _: 30_000_000)
    with pytest.raises(UserError, match=r"replay would take 16\.5 GB") as refusal:
        learner(10**8).check_room()
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    learner(most).check_room()
    with pytest.raises(UserError):
        learner(most + 8).check_room()
    replay = jax.eval_shape(learner(most)._init, np.zeros(2, np.uint32)).replay
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) == pytest.approx(
        24_000_000, rel=1e-3
    )
