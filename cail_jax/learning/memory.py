"""Refuses a run that cannot fit, before anything is allocated."""

import math

import jax

from cail_jax.errors import UserError
from cail_jax.learning.learner import Learner
from cail_jax.parallel import host_memory_bytes
from cail_jax.types import PyTree

_REPLAY_SHARE = 0.8


def check_room(learner: Learner) -> None:
    """Refuses a replay that would leave the devices too little memory for anything else."""
    if not learner.source.plays:
        return
    config, replay, devices, seeds = learner.config, learner.replay, learner.devices, len(learner.seeds)
    image_bytes = _bytes(learner.spec.observation) // replay.frame_stack
    row_bytes = seeds * config.num_envs * replay.row_bytes(image_bytes, learner.spec.action_dim)
    # A save copies replay to the host, and gathering rows from other hosts copies it again.
    copies = 2 if jax.process_count() > 1 else 1
    if jax.default_backend() == "cpu":
        room = int(_REPLAY_SHARE * devices.memory_bytes()) // (1 + copies if devices.count > 1 else 1)
    else:
        room = int(_REPLAY_SHARE * min(devices.memory_bytes(), host_memory_bytes() // copies))
    if replay.rows * row_bytes > room:
        fewer_seeds = f" or fewer than {seeds} seeds" if seeds > 1 else ""
        raise UserError(
            f"replay would take {replay.rows * row_bytes / 1e9:,.1f} GB, but there is memory to hold and "
            f"save {room / 1e9:,.1f}; set --config.replay_agent_steps to at most "
            f"{room // row_bytes * config.num_envs}, or use smaller images{fewer_seeds}"
        )


def _bytes(tree: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
