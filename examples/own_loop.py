"""Imitates the cartpole's expert from states, in dm_control and a loop of its own: python own_loop.py"""

import sys

import jax
import numpy as np
from dm_control import suite

import cail_jax
from cail_jax.demos import load_demos

AGENT_STEPS, REPEAT, BATCH = int(sys.argv[1]) if sys.argv[1:] else 30_000, 8, 128


def observe(qpos, qvel):
    return np.concatenate([qpos[..., :1], np.cos(qpos[..., 1:]), np.sin(qpos[..., 1:]), qvel], -1, dtype="f4")


demos = load_demos("cartpole_swingup")
expert = {"observation": jax.numpy.asarray(observe(demos.rows("qpos"), demos.rows("qvel")))}
schedule = {"total_frames": AGENT_STEPS * REPEAT, "noise_agent_steps": AGENT_STEPS // 2 + 1}
sizes = {"hidden_dim": 128, "disc_hidden_dim": 64, "n_step": 1, "updates_per_agent_step": 1}
agent = cail_jax.make_agent("gail_se", (5,), 1, penalty_weight=1, pessimism=0.3, **schedule, **sizes)
update, explore, act = jax.jit(agent.update), jax.jit(agent.explore), jax.jit(agent.act)
state, rng = agent.init(jax.random.key(0)), np.random.default_rng(0)
env = suite.load("cartpole", "swingup", {"random": 0})


def episode(choose):
    """Yields each step's observation, action, next observation and true reward."""
    env.reset()
    for _ in range(1000 // REPEAT):
        seen = observe(env.physics.data.qpos, env.physics.data.qvel)
        action = np.asarray(choose(seen[None]))[0]
        reward = sum(env.step(action).reward for _ in range(REPEAT))
        yield seen, action, observe(env.physics.data.qpos, env.physics.data.qvel), reward


def new_key():
    return rng.integers(2**32, size=2, dtype=np.uint32)


widths = {"observation": 5, "action": 1, "next_observation": 5}
replay, steps = {name: np.zeros((AGENT_STEPS + 1000, width), "f4") for name, width in widths.items()}, 0
while steps < AGENT_STEPS:
    for *transition, _ in episode(lambda seen: explore(state, new_key(), seen)):  # noqa: B023
        for column, value in zip(replay.values(), transition, strict=True):
            column[steps] = value
        steps += 1
        if steps > min(2000, AGENT_STEPS // 2):
            rows = rng.integers(steps, size=BATCH)
            batch = {name: column[rows] for name, column in replay.items()}
            state, metrics = update(state, new_key(), batch | {"discount": np.full(BATCH, 0.96)}, expert)

returns = [sum(step[3] for step in episode(lambda seen: act(state, seen))) for _ in range(10)]
print(f"return {np.mean(returns):.0f}, expert {demos.returns().mean():.0f}")
