"""A mass on a spring, which is far quicker to compile than any of the suite's tasks."""

import jax

from cail_jax.tasks import Task


def reset(model, key):
    return jax.random.uniform(key, (2, 1), minval=-1)


task = Task("puck.xml", reward=lambda model, data: data.qpos[0], reset=reset)
