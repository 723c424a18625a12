"""Which weights each loss reaches, what each switch does, and that devices do not change an update."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probe import SIZE, first_weights, probe_agent, probe_config, probe_expert, segments

from cail_jax.agents.actor_critic import UpdateKeys
from cail_jax.envs.spec import EnvSpec
from cail_jax.losses import calibrated_sup_con, sup_con
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.parallel import Devices
from cail_jax.types import Batch, Clock, Steps

KEY, CLOCK = jax.random.PRNGKey(0), Clock(np.int32(1000), np.int32(0), np.float32(0.25))
ROWS = 16
_rng = np.random.default_rng(0)
_observations = _rng.integers(0, 256, (4, ROWS, 2, SIZE, SIZE, 1), np.uint8)
BATCH = Batch(
    steps=segments(_observations, _rng.uniform(-1, 1, (ROWS, 1)).astype(np.float32)),
    rewards=_rng.normal(size=(3, ROWS)).astype(np.float32),
    weights=np.float32([[1], [0.5], [0.25]]).repeat(ROWS, 1),
    discount=np.full(ROWS, 0.125, np.float32),
    terminated=np.arange(ROWS) % 4 == 0,
)
EXPERT = jax.tree.map(jnp.asarray, probe_expert())


def make_agent(method="cail", devices=1, **settings):
    return probe_agent(probe_config(method, "paper", **settings), 1, devices)


@functools.cache
def start(method="cail", **settings):
    return first_weights(make_agent(method, **settings), KEY)


def changed(before, after):
    def differs(a, b):
        return any(jax.tree.leaves(jax.tree.map(lambda x, y: not np.array_equal(x, y), a, b)))

    return {name for name in before._fields if differs(getattr(before, name), getattr(after, name))}


def features(agent, state, observation):
    return jax.jit(agent.actor_critic.encoder.features)(state.ddpg.encoder, observation)


def test_the_td_loss_trains_critics_and_encoder_and_the_actor_loss_the_actor_alone():
    agent, state = make_agent(), start()
    encoded = features(agent, state, BATCH.observation)
    keys = UpdateKeys(KEY, KEY, KEY)
    after, *_ = jax.jit(agent.actor_critic.update_critics)(
        state.ddpg, keys, BATCH, BATCH.rewards, CLOCK, encoded
    )
    assert changed(state.ddpg, after) == {"encoder", "critics", "critic_moments"}
    after, _ = jax.jit(agent.actor_critic.update_actor)(state.ddpg, keys, BATCH, encoded, CLOCK)
    assert changed(state.ddpg, after) == {"actor", "actor_moments"}


@pytest.mark.parametrize("pessimism", [1, 0.25])
def test_an_update_has_the_n_step_target_and_moves_the_target_critics_by_the_ema(pessimism):
    agent = make_agent("drqv2", shift_pad=0, noise_clip=0, learning_rate=0.1, pessimism=pessimism)
    state = start("drqv2")
    state = state._replace(target_critics=jax.tree.map(lambda x: 1.5 * x, state.critics))
    after, metrics = jax.jit(agent.update)(state, KEY, BATCH, None, CLOCK)

    @jax.jit
    def q(params, observation, action):
        return agent.actor_critic.critics.apply(
            params, agent.actor_critic.encoder.features(state.encoder, observation), action
        )

    last = BATCH.last_observation
    next_q = np.asarray(q(state.target_critics, last, jax.jit(agent.act)(agent.policy(state), last)))
    value = (pessimism * next_q.min(axis=0) + (1 - pessimism) * next_q.mean(axis=0)) * ~BATCH.terminated
    target = BATCH.rewards[0] + BATCH.rewards[1] / 2 + BATCH.rewards[2] / 4 + value / 8
    errors = np.asarray(q(state.critics, BATCH.observation, BATCH.action)) - target
    assert metrics["critic_loss"] == pytest.approx((errors**2).sum() / ROWS, rel=1e-4)
    trees = jax.device_get((state.target_critics, after.critics, after.target_critics))
    for old, online, new in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_allclose(new, 0.99 * old + 0.01 * online, atol=1e-6)


def test_states_are_standardised_by_the_batches_seen_so_far():
    spec, rng = EnvSpec(jax.ShapeDtypeStruct((1, 2), "f4"), 1, 20), np.random.default_rng(0)
    agent = get_method("drqv2").agent(Setup(probe_config("drqv2", "paper", observation="state"), spec))
    seen = np.float32(rng.normal([100, 0], [0.1, 50], (3, ROWS, 1, 2)))
    state, update = first_weights(agent, KEY), jax.jit(agent.update)
    for updates, rows in enumerate(seen):
        batch = BATCH._replace(steps=segments([rows] * 4, BATCH.action))
        state, _ = update(state, KEY, batch, None, CLOCK._replace(updates=np.int32(updates)))
    scaled = agent.actor_critic.encoder.features(state.encoder, seen.reshape(-1, 1, 2))
    np.testing.assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0, 0], [1, 1]], atol=0.1)


TERMS = ("disc_loss", "unsup_loss", "sup_loss", "gradient_penalty")


@functools.cache
def objective(**settings):
    """Returns a function from the terms' weights to their sum's gradient, the objective and its terms."""
    model = make_agent(unsup_weight=2, sup_weight=3, **settings).reward_model
    state = start(projection_input="trunk") if "projection_input" in settings else start()
    params = state.reward_model.params | {"encoder": state.ddpg.encoder}

    def weighted(params, weights):
        total, terms = model.loss(params, KEY, *_observations[:2], CLOCK)
        return sum(weights[term] * terms[term] for term in TERMS), (total, terms)

    return functools.partial(jax.jit(jax.grad(weighted, has_aux=True)), params)


ON_TRUNK = {"projection_input": "trunk", "penalty_at": "head"}


@pytest.mark.parametrize(
    ("term", "settings", "expected"),
    [
        ("disc_loss", {}, {"encoder", "trunk", "logit"}),
        ("unsup_loss", {}, {"encoder", "unsup"}),
        ("sup_loss", {}, {"encoder", "sup"}),
        ("gradient_penalty", {}, {"encoder", "trunk", "logit"}),
        ("unsup_loss", ON_TRUNK, {"encoder", "trunk", "unsup"}),
        ("sup_loss", ON_TRUNK, {"encoder", "trunk", "sup"}),
        ("gradient_penalty", ON_TRUNK, {"logit"}),
    ],
)
def test_which_weights_each_term_of_the_reward_model_reaches(term, settings, expected):
    gradient, _ = objective(**settings)({name: np.float32(name == term) for name in TERMS})
    assert {
        name for name, tree in gradient.items() if any(np.asarray(x).any() for x in jax.tree.leaves(tree))
    } == expected


def test_the_objective_is_equation_8_with_the_penalty():
    total, terms = jax.device_get(objective()(dict.fromkeys(TERMS, np.float32(1)))[1])
    expected = (
        terms["disc_loss"] + 2 * terms["unsup_loss"] + 3 * terms["sup_loss"] + 10 * terms["gradient_penalty"]
    )
    assert total == pytest.approx(float(expected))


def test_alpha_follows_the_run_and_the_uncalibrated_method_uses_equation_6():
    views = list(np.random.default_rng(0).normal(size=(3, 4, 8)))
    calibrated, plain = (
        jax.jit(make_agent(m).reward_model.supervised_loss)(*views, CLOCK)
        for m in ("cail", "cail_uncalibrated")
    )
    assert calibrated == pytest.approx(
        float(jax.jit(calibrated_sup_con)(*views, alpha=0.35, temperature=0.1))
    )
    assert plain == pytest.approx(float(jax.jit(sup_con)(*views, temperature=0.1)))


@pytest.mark.parametrize("trains_encoder", [True, False])
def test_the_reward_model_touches_the_agent_only_through_the_encoder(trains_encoder):
    agent = make_agent("gail_se", disc_trains_encoder=trains_encoder)
    state = start("gail_se") if trains_encoder else start("gail_se", disc_trains_encoder=False)
    after = jax.jit(agent.update_reward_model)(state, KEY, BATCH, EXPERT, CLOCK)
    assert changed(state.ddpg, after.ddpg) == ({"encoder"} if trains_encoder else set())
    assert changed(state.reward_model, after.reward_model) == {"params", "moments"}


def test_the_reward_model_rests_between_its_updates():
    update, state = jax.jit(make_agent("gail_se", disc_every_updates=3).update), start("gail_se")
    after = [update(state, KEY, BATCH, EXPERT, CLOCK._replace(updates=np.int32(n)))[0] for n in range(4)]
    assert ["reward_model" in changed(state, new) for new in after] == [True, False, False, True]


def test_reward_switches():
    state, agent = start(), make_agent(reward_form="logit")
    encoded = [features(agent, state, observation) for observation in _observations]
    every = Steps(None, next_features=np.concatenate(encoded))
    view, *logits = np.reshape(jax.jit(agent.reward_model.reward)(state.reward_model, None, every), (4, ROWS))

    def check(expected, **settings):
        np.testing.assert_allclose(
            jax.jit(make_agent(**settings).rewards)(state, BATCH, encoded[0]), expected, atol=1e-4
        )

    check(-np.log(1 - 1 / (1 + np.exp(-np.array(logits)))))
    check([logits[2]] * 3, reward_form="logit", reward_steps="last")
    check([*logits[:2], view], reward_form="logit", reward_shares_view=True)
    check(logits, reward_form="logit", reward_shares_view=True, disc_augmentation="cutout")
    check(BATCH.rewards, reward_timing="collect")
    standard = (logits - np.mean(logits)) / np.std(logits)
    check(standard / 2, reward_form="logit", reward_standardize=True, reward_scale=0.5)

    step = BATCH.steps[0], np.ones(ROWS)
    stored = jax.jit(make_agent(reward_form="logit", reward_timing="collect").reward_to_store)(state, *step)
    np.testing.assert_allclose(stored, logits[0], atol=1e-5)
    assert not agent.reward_to_store(state, *step).any()


def test_exploration_is_uniform_and_then_follows_the_noise_schedule():
    agent, state = make_agent("drqv2", noise_start=0.2, noise_end=0.1, noise_agent_steps=1000), start("drqv2")
    observation = np.repeat(BATCH.observation[:1], 4000, axis=0)
    explore = jax.jit(agent.explore)
    for agent_steps, deviation in [(399, 3**-0.5), (500, 0.15), (5000, 0.1)]:
        action = np.asarray(
            explore(state, KEY, observation, CLOCK._replace(agent_steps=np.int32(agent_steps)))
        )
        assert action.std() == pytest.approx(deviation, rel=0.05) and np.abs(action).max() <= 1


def test_noise_in_updates_is_clipped_and_the_clamp_passes_gradients():
    mean = jnp.full((1000, 1), 0.9)
    action, pull_back = jax.vjp(
        lambda mean: make_agent("drqv2").actor_critic.noisy_action(KEY, mean, CLOCK), mean
    )
    assert (action.min(), action.max()) == pytest.approx((0.6, 1.0))
    np.testing.assert_array_equal(pull_back(jnp.ones_like(mean))[0], 1)


def update_on(count, method, penalty_at):
    """CAIL stands for the actor-critic that its rivals share, so theirs stops at the rewards."""
    settings = {"penalty_at": penalty_at, "reward_standardize": True, "patch_regularizer": "bonus"}
    agent = make_agent(
        method, count, **settings, **{"disc_augmentation": "random"} if method == "pcil" else {}
    )
    expert = jax.tree.map(jnp.asarray, probe_expert(method))
    devices = Devices(count)
    by_row = BATCH._replace(rewards=BATCH.rewards.T, weights=BATCH.weights.T)

    def update(state, rows):
        batch = rows._replace(rewards=rows.rewards.T, weights=rows.weights.T)
        if method in ("cail", "bc"):
            state, metrics = agent.update(state, KEY, batch, expert, CLOCK)
            return state, devices.mean(metrics)
        state = agent.update_reward_model(state, KEY, batch, expert, CLOCK)
        rewards = agent.rewards(state, batch._replace(steps=batch.steps[-1:]), None)
        return state, (state.reward_metrics, devices.gather(rewards.T))

    shards = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), by_row)
    state, metrics = devices.map(update)(devices.replicate(start(method)), shards)
    return jax.device_get((state if method == "bc" else state._replace(reward_metrics={}), metrics))


@pytest.mark.parametrize(
    ("count", "method", "penalty_at"),
    [
        (4, "cail", "images"),
        (4, "cail_uncalibrated", "head"),
        (2, "pcil", "head"),
        (2, "patchail", "images"),
        (2, "bc", "head"),
    ],
)
def test_the_number_of_devices_does_not_change_an_update(count, method, penalty_at):
    """Adam's moments are compared too: they show a gradient's scale, which its first step hides."""
    one, many = (jax.tree.leaves(update_on(n, method, penalty_at)) for n in (1, count))
    for expected, on_each in zip(one, many, strict=True):
        assert (on_each == on_each[0]).all()
        assert np.linalg.norm(on_each[0] - expected[0]) <= 2e-3 * np.linalg.norm(expected[0])


@pytest.mark.parametrize(("settings", "recovers"), [({}, True), ({"pre_tanh_penalty": 0}, False)])
def test_under_the_paper_preset_a_saturated_actor_still_has_a_gradient(settings, recovers):
    agent, state = make_agent("drqv2", **settings), start("drqv2")
    actor = jax.tree.map(np.array, state.actor)
    actor["params"]["MLP_0"]["Dense_2"]["bias"] += 20
    state, keys = state._replace(actor=actor), UpdateKeys(KEY, KEY, KEY)
    encoded = features(agent, start(), BATCH.observation)
    after, _ = jax.jit(agent.actor_critic.update_actor)(state, keys, BATCH, encoded, CLOCK)
    assert (after.actor["params"]["MLP_0"]["Dense_2"]["bias"] < 20).all() == recovers
