"""A learner's state as host arrays, which fit any number of devices, hosts and seeds."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax import hosts
from cail_jax.learning.learner import HostState, Learner, LearnerState
from cail_jax.types import Array, PyTree

_PIECE_BYTES = 2**26


def take_snapshots(learner: Learner, state: LearnerState) -> list[dict[str, PyTree]]:
    """Returns, for each seed, the host arrays from which its run can continue."""
    devices = learner.devices
    common = devices.each(
        state._replace(env=None, replay=None, returns=None, host=None, total_agent_steps=None)
    )
    sharded = hosts.gather(devices.join({"env": state.env, "replay": state.replay, "returns": state.returns}))
    snapshots = [{"common": one, "sharded": rows} for one, rows in zip(common, sharded, strict=True)]
    if state.host:
        runs = zip(snapshots, state.host.physics, devices.join(state.host.action), strict=True)
        return [each | hosts.gather({"physics": physics, "action": action}) for each, physics, action in runs]
    return snapshots


def restore_snapshots(
    learner: Learner, state: LearnerState, snapshots: list[dict[str, PyTree]]
) -> LearnerState:
    """Returns the state that `take_snapshots` saved.

    It writes the images over those of `state`, from `Learner.start`, so that replay is never held twice.
    """
    devices = learner.devices
    write = devices.map(functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1), donate=(0,))

    def to_devices(trees: Iterable[PyTree]) -> PyTree:
        return devices.put(devices.split(*map(hosts.own, trees)))

    def refilled(images: Array, *saved: Any) -> Array:
        rows = images.shape[2]
        size = min(rows, max(1, _PIECE_BYTES * rows // images.nbytes))
        for first in (*range(0, rows - size, size), rows - size):
            piece = to_devices(each[:, first : first + size] for each in saved)
            images = jax.block_until_ready(write(images, piece, np.full(len(images), first)))
        return images

    restored = devices.replicate(*(each["common"] for each in snapshots))
    restored = restored._replace(total_agent_steps=state.total_agent_steps)
    if state.host:
        action = devices.split(*(hosts.own(each["action"]) for each in snapshots))
        restored = restored._replace(
            host=HostState([hosts.own(each["physics"]) for each in snapshots], action)
        )
    if not learner.source.plays:
        return restored
    env, replays, returns = ([each["sharded"][x] for each in snapshots] for x in ("env", "replay", "returns"))
    images = jax.tree.map(refilled, state.replay.images, *(replay.images for replay in replays))
    replay = to_devices(replay._replace(images=None) for replay in replays)
    return restored._replace(
        env=to_devices(env), replay=replay._replace(images=images), returns=to_devices(returns)
    )


def extended_state(
    learner: Learner, state: LearnerState, agents: Sequence[PyTree], env_frames: int, updates: int
) -> LearnerState:
    """Returns `state`, from `Learner.start`, with each seed's trained agent and the finished run's counts.

    Replay is empty, so updates wait for one more warm-up.
    """
    waits = learner.config.warmup_frames // learner.iteration_frames if learner.source.plays else 0
    counts = (
        env_frames // learner.config.action_repeat,
        updates,
        max(-waits * learner.ratio.numerator, -(2**30)),
    )
    agent_steps, made, credit = map(jnp.int32, counts)
    keys = (jax.random.fold_in(jax.random.PRNGKey(seed), env_frames) for seed in learner.seeds)
    common = (
        LearnerState(key, agent, None, None, agent_steps, made, credit)
        for key, agent in zip(keys, agents, strict=True)
    )
    return learner.devices.replicate(*common)._replace(
        env=state.env,
        replay=state.replay,
        host=state.host,
        total_agent_steps=state.total_agent_steps,
        returns=state.returns,
    )
