"""A pixel task small enough to learn in seconds: slide a bright bar to a place that nothing marks."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.config.fields import part
from cail_jax.config.run import RunConfig
from cail_jax.demos.format import Demos
from cail_jax.envs.device import Ending, Simulator
from cail_jax.envs.spec import EnvSpec
from cail_jax.methods import GOAL_METHODS, METHODS
from cail_jax.methods.configs import run_config
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.parallel import Devices, call_by_parts
from cail_jax.runs.assemble import make_learner
from cail_jax.runs.dataset import as_expert
from cail_jax.runs.evaluate import Evaluator
from cail_jax.runs.loop import Loop
from cail_jax.types import Steps

GOALLESS = [name for name in METHODS if name not in GOAL_METHODS]
SIZE, GOAL, SPEED, FRAMES = 12, 0.4, 0.25, 20
SETTINGS = {
    "total_frames": 8_000,
    "eval_every_frames": 8_000,
    "eval_episodes": 32,
    "num_devices": 1,
    "num_envs": 8,
    "action_repeat": 1,
    "frame_stack": 2,
    "image_size": SIZE,
    "encoder_channels": (8,),
    "encoder_kernels": (4,),
    "encoder_strides": (2,),
    "trunk_dim": 16,
    "hidden_dim": 64,
    "disc_hidden_dim": 64,
    "projection_hidden_dim": 32,
    "projection_dim": 16,
    "patch_channels": (8, 8),
    "batch_size": 32,
    "discount": 0.8,
    "updates_per_agent_step": 0.25,
    "warmup_frames": 400,
    "random_agent_steps": 400,
    "learning_rate": 5e-4,
    "final_learning_rate_scale": 0,
    "reward_standardize": False,
    "reward_scale": 1,
    "noise_end": 0.4,
    "noise_agent_steps": 6_000,
    "disc_every_updates": 2,
    "pretrain_updates": 20,
    "pretrain_shift_pad": 1,
}
# Over those, a method learns the probe in 400 updates. All that bears on that is set, whatever the presets.
LEARNING = {
    **{"total_frames": 1920, "warmup_frames": 320, "random_agent_steps": 640, "num_envs": 16},
    **{"encoder_strides": (4,), "encoder_input": "differences", "hidden_dim": 32, "disc_hidden_dim": 32},
    **{"projection_hidden_dim": 16, "projection_dim": 8, "shift_pad": 1},
    **{"learning_rate": 2e-3, "disc_learning_rate": 2e-3, "target_ema": 0.1, "pre_tanh_penalty": 0.1},
    **{"discount": 0.6, "n_step": 2, "pessimism": 1, "noise_start": 1, "noise_agent_steps": 1500},
    **{"penalty_at": "images", "penalty_weight": 1, "reward_steps": "last", "reward_shares_view": True},
}


class Probe(Simulator):
    action_dim, state_dim, episode_frames = 1, 1, FRAMES

    def reset(self, key):
        return jax.random.uniform(key, (), minval=-1, maxval=1)

    def step(self, x, action):
        x = jnp.clip(x + SPEED * action[0], -1, 1)
        return x, jnp.maximum(0, 1 - jnp.abs(x - GOAL) / 0.6)

    def observe(self, x):
        bar = 255 * jnp.exp(-(((jnp.linspace(-1.3, 1.3, SIZE) - x) / 0.25) ** 2))
        return jnp.broadcast_to(bar[None, :, None], (SIZE, SIZE, 1)).astype(jnp.uint8)

    def state(self, x):
        return x[None]

    def ending(self, x):
        return Ending(terminated=jnp.bool_(False), diverged=jnp.isnan(x))


class GoalProbe(Probe):
    """The physics is the bar's place and the goal's. Standing still succeeds one time in five."""

    has_goals, goal_radius = True, 0.2

    def reset(self, key):
        return jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def step(self, x, action):
        x = x.at[0].set(super().step(x[0], action)[0])
        return x, jnp.float32(self.distance(x) <= self.goal_radius)

    def observe(self, x):
        return super().observe(x[0])

    def ending(self, x):
        return super().ending(x[0])

    def goal(self, x):
        return super().observe(x[1])

    def distance(self, x):
        return jnp.abs(x[0] - x[1])


def goal_probe_config(method, **settings):
    shared = ("num_devices", "num_envs", "action_repeat", "image_size", "trunk_dim", "batch_size", "discount")
    probe = {name: value for name, value in SETTINGS.items() if name in shared or name.startswith("encoder_")}
    probe |= {"total_frames": 4000, "warmup_frames": 400, "random_agent_steps": 400, "shift_pad": 0}
    probe |= {"observation": "pixels", "frame_stack": 1, "hidden_dim": 32, "goal_hidden_layers": 2}
    return run_config(method, "probe", "quick", probe, settings)


def probe_config(method="cail", preset="quick", **settings):
    return run_config(method, "cartpole_swingup", preset, SETTINGS, settings)


def probe_expert(method="cail"):
    """Ten episodes that head straight for the goal."""
    x = [np.linspace(-1, 1, 10)]
    for _ in range(FRAMES):
        x.append(x[-1] + np.clip(GOAL - x[-1], -SPEED, SPEED))
    x = np.stack(x, axis=1)
    demos = Demos("probe", 1, np.full(10, FRAMES), action=np.diff(x)[..., None] / SPEED)
    return as_expert(np.asarray(jax.vmap(Probe().observe)(x.ravel())), demos, probe_config(method))


def probe_learner(config, simulator=None, seeds=()):
    return make_learner(config, simulator or Probe(), seeds)


def probe_agent(config, action_dim=1, devices=1):
    observation = jax.ShapeDtypeStruct((config.frame_stack, SIZE, SIZE, 1), np.uint8)
    spec = EnvSpec(observation, action_dim, FRAMES, state_dim=int(config.get("critic_input") == "state"))
    return get_method(config.method).agent(Setup(config, spec, Devices(devices)))


def first_weights(agent, key):
    """What `agent.init` returns, on the host. It compiles far less than a jitted one."""
    return jax.device_get(call_by_parts(jax.jit(agent.init), key))


def probe_loop(config, learner=None):
    return Loop(
        learner or probe_learner(config),
        part(RunConfig, config),
        probe_expert(config.method),
        time.monotonic(),
    )


def segments(observations, action):
    """The steps of a batch whose segments pass through `observations`."""
    time = np.zeros(len(action), np.int32)
    return tuple(Steps(before, action, after, time) for before, after in itertools.pairwise(observations))


def median_score(learner, expert, episodes, score, bar):
    """Of the final policies of three seeds: a single run can turn on a processor's rounding.

    If the first two are on one side of `bar`, so is the median. The one nearer to `bar` then stands for it.
    """
    expert, iterate, evaluate, weights, scores = learner.devices.replicate(expert), None, None, set(), []
    for seed in range(3):
        learner.seeds = (seed,)
        state = learner.start()
        iterate = iterate or learner.compile(state, expert)
        if learner.agent.pretrain_updates:
            *_, state = learner.pretrain(state, expert)
        for _ in range(learner.iterations):
            state, _ = jax.block_until_ready(iterate(state, expert))
        policy = learner.devices.first(learner.agent.policy(state.agent))
        evaluate = evaluate or Evaluator(learner.source.env, learner.agent.act, episodes, policy)
        scores.append(score(evaluate(policy, 0)))
        weights.add(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(policy)))
        assert len(weights) == len(scores)
        print(f"seed {seed}: {scores[-1]}")
        if seed == 1 and (min(scores) > bar or max(scores) < bar):
            return min(scores, key=lambda each: abs(each - bar))
    return np.median(scores)


def train_on_probe(config, simulator=None):
    """Every report of a run of the real learner."""
    return list(probe_loop(config, probe_learner(config, simulator)))
