"""Any Flax module as the encoder, in `make_agent` and in a method's file."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
import toy

import cail_jax
from cail_jax.cli import main
from cail_jax.methods import METHODS

KEY = jax.random.PRNGKey(0)
SIZES = {"trunk_dim": 4, "hidden_dim": 4, "batch_size": 4}
FILE = """
import dataclasses
import flax.linen as nn
from cail_jax.methods import METHODS

method = dataclasses.replace(METHODS["gail_se"], encoder=nn.Conv(5, (4, 4), 4))
"""


class Normalised(nn.Module):
    is_frozen: bool = True

    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=self.is_frozen)(nn.Dense(3)(x))


def own_variables(state):
    return state.weights.encoder["params"]["own"]


@pytest.mark.parametrize("shape", [(2, 6, 6, 3), (5,)])
def test_an_update_trains_the_modules_params_alone(shape):
    agent, rng = (
        cail_jax.make_agent("drqv2", shape, 1, encoder=Normalised(), **SIZES),
        np.random.default_rng(0),
    )
    seen = rng.integers(0, 256, (4, *shape), np.uint8) if shape[1:] else rng.normal(size=(4, 5))
    batch = {"observation": seen, "next_observation": seen, "action": np.zeros((4, 1))}
    before = agent.init(KEY)
    after, _ = jax.jit(agent.update)(before, KEY, batch | dict.fromkeys(["reward", "discount"], np.ones(4)))
    changed = jax.tree.map(lambda a, b: (a != b).any(), own_variables(before), own_variables(after))
    assert changed["params"]["Dense_0"]["kernel"] and not any(jax.tree.leaves(changed["batch_stats"]))
    assert own_variables(after)["params"]["Dense_0"]["kernel"].shape == (2 if shape[1:] else 5, 3)


def test_make_agent_takes_a_method_as_it_takes_its_name():
    by_name, by_value = (cail_jax.make_agent(x, (3,), 1, **SIZES) for x in ("gail_se", METHODS["gail_se"]))
    assert by_name.config.to_dict() | {"method": by_value.config.method} == by_value.config.to_dict()
    own = cail_jax.make_agent(dataclasses.replace(METHODS["drqv2"], encoder=nn.Dense(7)), (3,), 1, **SIZES)
    assert own_variables(jax.eval_shape(own.init, KEY))["params"]["kernel"].shape == (3, 7)


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        (3, {}, "must be a name"),
        (METHODS["drqv2"], {"alpha_start": 0.1}, "does not read alpha_start"),
        ("drqv2", {"encoder": nn.Dense}, "an instance of"),
        ("drqv2", {"encoder": Normalised(is_frozen=False)}, "change no variable"),
    ],
)
def test_what_cannot_work_is_named(method, fields, message):
    with pytest.raises(cail_jax.UserError, match=message):
        jax.eval_shape(cail_jax.make_agent(method, (3,), 1, **fields).init, KEY)


def test_a_file_with_an_encoder_trains_and_its_encoder_loads(tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    words = toy.words(tmp_path / "run", "gail_se", total_frames=2000)
    assert main([str(tmp_path / "mine.py") if word == "gail_se" else word for word in words]) == 0
    weights, white = toy.agent(tmp_path / "run")["ddpg"]["encoder"]["params"]["own"]["params"], np.uint8(255)
    features = cail_jax.load_encoder(tmp_path / "run")(np.full((1, 12, 12, 3), white))
    expected = np.tile(0.5 * weights["kernel"].sum(axis=(0, 1, 2)) + weights["bias"], 9)
    np.testing.assert_allclose(features[0], expected, atol=1e-5)
