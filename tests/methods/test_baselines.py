"""The losses and rewards of the methods that CAIL is compared with, against plain NumPy in float64."""

import jax
import numpy as np
import pytest
from probe import SIZE, first_weights, probe_agent, probe_config, segments

from cail_jax.demos.expert import Expert
from cail_jax.methods.configs import run_config
from cail_jax.types import Batch, Clock, Steps

KEY, CLOCK, ROWS = jax.random.PRNGKey(0), Clock(np.int32(0), np.int32(0), np.float32(0)), 4
EXPERT, AGENT, NEW = np.random.default_rng(0).integers(0, 256, (3, ROWS, 2, SIZE, SIZE, 1), np.uint8)


def make(method, **settings):
    """An agent without augmentation, and its state with no bias left at zero."""
    config = probe_config(method, "paper", shift_pad=0, **settings)
    agent, rng = probe_agent(config, 2), np.random.default_rng(1)

    def stir(path, x):
        name = jax.tree_util.keystr(path)
        return x + np.float32(rng.normal(0, 0.1, x.shape)) if "bias" in name and "moments" not in name else x

    return agent, jax.tree_util.tree_map_with_path(stir, first_weights(agent, KEY))


def update(agent, state, expert, seen, clock=CLOCK):
    """Of 2K images, the last K are where a step led."""
    theirs, ours = (Steps(x[:, :2], next_observation=x[:, 2:]) for x in (expert, seen))
    model, metrics, encoder = jax.jit(agent.reward_model.update)(
        state.reward_model, state.ddpg, KEY, theirs, ours, clock
    )
    assert encoder is None
    return state._replace(reward_model=jax.device_get(model)), metrics


def rewards(agent, state, prior, following):
    batch = Batch(segments([prior, following], np.zeros((ROWS, 2))), None, None, None, None)
    return jax.jit(agent.rewards)(state, batch, None)[0]


def inputs(observation):
    return np.concatenate(list(np.moveaxis(observation, 1, 0)), axis=-1) / 255 - 0.5


def conv(x, params, layer, stride):
    kernel, bias = (params["params"][f"{name}_{layer}"] for name in ("kernel", "bias"))
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], axis=(1, 2))
    return np.einsum("bhwirc,rcio->bhwo", windows[:, ::stride, ::stride], kernel) + bias


def encode(params, x):
    return np.maximum(conv(x, params, 0, 2), 0).reshape(len(x), -1)


def mlp(layers, x):
    for i in range(len(layers)):
        x = (np.maximum(x, 0) if i else x) @ layers[f"Dense_{i}"]["kernel"] + layers[f"Dense_{i}"]["bias"]
    return x


def trunk(params, x):
    x, norm = mlp(params["MLP_0"], x), params["LayerNorm_0"]
    x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    return np.tanh(x * norm["scale"] + norm["bias"])


def cross_entropy(expert_logits, agent_logits):
    def chance(logits):
        return 1 / (1 + np.exp(-logits))

    return -np.log(chance(expert_logits)).mean() - np.log(1 - chance(agent_logits)).mean()


def penalty(score, x):
    """By central differences. Expert and agent are both `x`, so that every mixture is `x` too."""
    steps = 1e-6 * np.eye(x[0].size).reshape(-1, *x.shape[1:])
    return np.mean([(np.linalg.norm((score(row + steps) - score(row - steps)) / 2e-6) - 1) ** 2 for row in x])


def close(value, expected):
    np.testing.assert_allclose(value, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("method", ["gail", "gail_se"])
def test_gail(method):
    agent, state = make(method, disc_trains_encoder=False, penalty_at="images")
    encoder, head = state.reward_model if method == "gail" else (state.ddpg.encoder, state.reward_model)

    def logits(x):
        hidden = trunk(head.params["trunk"]["params"], encode(encoder, x))
        return mlp(head.params["logit"]["params"], hidden)[:, 0]

    after, metrics = update(agent, state, EXPERT, AGENT)
    close(metrics["disc_loss"], cross_entropy(logits(inputs(EXPERT)), logits(inputs(AGENT))))
    close(update(agent, state, NEW, NEW)[1]["gradient_penalty"], penalty(logits, inputs(NEW)))
    close(rewards(agent, state, AGENT, NEW), -np.log(1 - 1 / (1 + np.exp(-logits(inputs(NEW))))))
    if method == "gail":
        kernels = [e["params"]["kernel_0"] for e in (state.ddpg.encoder, encoder, after.reward_model.encoder)]
        assert len(np.unique(kernels, axis=0)) == 3, "its encoder is its own, and is trained"


@pytest.mark.parametrize("penalty_at", ["head", "images"])
def test_pcil(penalty_at):
    agent, state = make("pcil", penalty_at=penalty_at)

    def hidden(x):
        return trunk(state.ddpg.critics["params"]["Trunk_0"], encode(state.ddpg.encoder, x))

    def embed(x, model=state.reward_model):
        z = mlp(model.head["params"], x)
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    def cosine(z, experts):
        return z @ experts.mean(axis=0) / np.linalg.norm(experts.mean(axis=0))

    experts, agents, new = (hidden(inputs(seen)) for seen in (EXPERT, AGENT, NEW))
    after, metrics = update(agent, state, EXPERT, AGENT)
    losses = []
    for i, anchor in enumerate(embed(experts)):
        positive = np.exp(anchor @ embed(experts)[i - 1])
        losses.append(-np.log(positive / (positive + sum(np.exp(anchor @ z) for z in embed(agents)))))
    close(metrics["contrastive_loss"], np.mean(losses))
    before, x = (hidden, inputs(NEW)) if penalty_at == "images" else (lambda x: x, new)
    expected = penalty(lambda x: cosine(embed(before(x)), embed(new)), x)
    close(update(agent, state, NEW, NEW)[1]["gradient_penalty"], expected)
    close(rewards(agent, after, AGENT, NEW), cosine(*(embed(x, after.reward_model) for x in (new, experts))))


def patch_maps(params, x):
    for layer in range(3):
        x = np.pad(np.where(x > 0, x, 0.2 * x) if layer else x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = conv(x, params, layer, 1 if layer else 2)
    return x.reshape(len(x), -1)


def test_patchail():
    agent, state = make("patchail")
    expert, first, new = (np.hstack(pair) for pair in [(EXPERT, AGENT), (NEW, EXPERT), (AGENT, NEW)])

    def maps(state, pairs):
        return patch_maps(state.reward_model.params, inputs(pairs))

    def similarity(own, experts):
        p, q = (np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True) for x in (own, experts.mean(axis=0)))
        return np.exp(-np.sum(p * np.log(p / q), axis=1))

    once, metrics = update(agent, state, expert, first)
    close(metrics["disc_loss"], cross_entropy(maps(state, expert), maps(state, first)))
    twice, metrics = update(agent, once, new, new, CLOCK._replace(updates=np.int32(1)))
    expected = penalty(lambda x: patch_maps(once.reward_model.params, x).mean(axis=1), inputs(new))
    close(metrics["gradient_penalty"], expected)

    logit = maps(twice, new).mean(axis=1)
    scaled = (
        similarity(maps(twice, new), maps(once, new))
        / similarity(maps(state, first), maps(state, expert)).mean()
    )
    forms = {"plain": logit, "weight": 1.3 * scaled * logit, "bonus": 0.5 * (0.5 * scaled + logit)}
    for form, expected in forms.items():
        config = probe_config("patchail", "paper", patch_regularizer=form)
        close(rewards(probe_agent(config, 2), twice, AGENT, NEW), expected)


def test_patchails_map_has_the_papers_size():
    config = probe_config("patchail", "paper", patch_channels=(32, 64, 128), image_size=84)
    seen = np.zeros((1, 3, 84, 84, 3), np.uint8)
    state = jax.eval_shape(
        probe_agent(config).reward_model.init, KEY, None, Steps(seen, next_observation=seen)
    )
    assert state.expert_map.shape == (39 * 39,)
    assert state.params["params"]["kernel_0"].shape == (4, 4, 18, 32)


def test_bc():
    agent, state = make("bc")
    # Both observations show the same, so it does not matter which are drawn.
    expert = Expert(EXPERT[0], np.array([[0, 1], [0, 1]]), actions=np.float32([[0.3, -0.8]] * 2))
    after, metrics = jax.jit(agent.update)(state, KEY, None, expert, CLOCK)
    actor, features = state.policy["actor"]["params"], encode(state.policy["encoder"], inputs(EXPERT[:1]))
    mean = np.tanh(mlp(actor["MLP_0"], trunk(actor["Trunk_0"], features)))
    density = np.exp(-((expert.actions[0] - mean) ** 2) / 0.02) / np.sqrt(0.02 * np.pi)
    close(metrics["actor_loss"], -np.log(density).sum())
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: np.any(a != b), state.policy, after.policy)))


@pytest.mark.parametrize("method", ["cail", "cail_uncalibrated", "gail", "gail_se", "pcil"])
def test_in_every_preset_the_penalty_bounds_all_the_layers_that_a_reward_trains(method):
    places = [run_config(method, "walker_walk", x).penalty_at for x in ("paper", "quick", "fast")]
    assert places == ["head" if method == "pcil" else "images", "images", "images"]
