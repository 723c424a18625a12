"""What can be shown of a GPU or a TPU without one."""

import functools
import re

import jax
import numpy as np
import parts
import pytest
from probe import GOALLESS, probe_config, probe_expert, probe_learner

from cail_jax.errors import UserError
from cail_jax.learning.memory import check_room
from cail_jax.learning.sources import DeviceSource
from cail_jax.methods.configs import run_config
from cail_jax.parallel import Devices
from cail_jax.runs.assemble import make_environment, make_learner


def first_state(learner):
    init = functools.partial(DeviceSource(learner.source.env).init, learner)
    return jax.eval_shape(init, np.zeros(2, np.uint32))


def test_the_papers_whole_iteration_lowers_for_cuda_and_tpu_and_never_calls_the_host():
    settings = {"backend": "mjx", "num_devices": 2, "compute_dtype": "bfloat16"}
    config = run_config("cail", "cheetah_run", "paper", settings)
    learner = make_learner(config, make_environment(config))
    state = jax.eval_shape(
        learner.devices.map(functools.partial(learner.source.init, learner)), np.zeros((2, 2), np.uint32)
    )
    expert = parts.noise_expert(config, learner.spec.action_dim)
    expert = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), expert)
    for platform in ("cuda", "tpu"):
        text = jax.export.export(jax.jit(learner.source.iteration(learner)), platforms=[platform])(
            state, expert
        ).mlir_module()
        assert "all_reduce" in text and not re.search(
            r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text
        )
        assert all(scope in text for scope in ("physics", "camera", "reward_model", "critics", "actor"))
        assert {*re.findall(r"stablehlo\.convolution.*-> tensor<[\dx]+(\w+)>", text)} == {"bf16"}


@pytest.mark.parametrize("method", GOALLESS)
def test_bfloat16_leaves_weights_moments_metrics_and_actions_in_float32(method):
    learner = probe_learner(probe_config(method, compute_dtype="bfloat16"))
    spec, first = learner.spec.blank(), first_state(learner)
    state, metrics = jax.eval_shape(learner.update, first, probe_expert(method))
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
        check_room(learner(10**8))
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    check_room(learner(most))
    with pytest.raises(UserError):
        check_room(learner(most + 8))
    replay = first_state(learner(most)).replay
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) == pytest.approx(
        24_000_000, rel=1e-3
    )
