"""A method that compiles at once and learns nothing, for tests of a run's life.

Its weights still depend on every key, batch and count that it is given, and on the other devices' rows. So
two runs end with equal weights only if all of those were equal, and a NaN in a batch reaches them.
"""

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.methods import Agent, Method, Needs


def summary(tree):
    """Returns a number for each row, (B,), which depends on the values in the row and on their order."""
    leaves = [x / 255 if x.dtype == jnp.uint8 else x for x in jax.tree.leaves(tree)]
    rows = jnp.hstack([x.reshape(len(x), -1) for x in leaves])
    return (rows * np.cos(np.arange(rows.shape[1]))).mean(axis=1)


def noise(key, count):
    """Returns numbers in [-1, 1] from a key's own bits. A real draw would be most of what is compiled."""
    return jnp.sin(key[0] % 1009 * np.arange(1.0, count + 1))


class Trivial(Agent):
    metric_names = ("change",)

    def __init__(self, setup):
        self.devices, self.action_dim = setup.devices, setup.spec.action_dim

    def init(self, key):
        return {"weights": noise(key, 2 * self.action_dim).reshape(2, -1), "updates": jnp.int32(0)}

    def policy(self, state):
        return {"weights": state["weights"]}

    def act(self, policy, observation):
        slope, bias = policy["weights"]
        return jnp.tanh(summary(observation)[:, None] * slope + bias / 4)

    def explore(self, state, key, observation, clock):
        action = self.act(state, observation)
        return (action + noise(key, action.size).reshape(action.shape)) / 2

    def reward_to_store(self, state, steps, task_reward):
        return task_reward

    def update(self, state, key, batch, expert, clock):
        rows = summary((batch.observation, batch.action, batch.last_observation, batch.rewards.T))
        total = self.devices.gather(rows).mean() + noise(key, 1)[0] + clock.progress
        if expert is not None:
            total += summary(expert.images).mean()
        change = jnp.sin(total) / 100
        return {"weights": state["weights"] + change, "updates": state["updates"] + 1}, {"change": change}


method = Method("nothing, quickly", Trivial, needs=Needs(demos=False), parts=())
