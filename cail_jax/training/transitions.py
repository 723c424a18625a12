"""Turns a file of transitions into the replay that a goal-conditioned method learns from offline."""

import jax
import numpy as np
from ml_collections import ConfigDict

from cail_jax.data.demos import Demos
from cail_jax.data.replay import ReplayState, from_episodes
from cail_jax.envs.catalog import short_name
from cail_jax.envs.world import World
from cail_jax.training.demonstrations import check_fit, check_task, drawn_rows
from cail_jax.types import UserError

_STATES_AT_ONCE = 1024


def check_transitions(demos: Demos, config: ConfigDict, world: World) -> None:
    check_task(demos, short_name(config.task))
    if demos.action_repeat != config.action_repeat:
        raise UserError(
            f"each action in the file lasts {demos.action_repeat} frames, not {config.action_repeat}; "
            f"set --config.action_repeat={demos.action_repeat}"
        )
    model, widths = world.model, {"action": world.action_dim}
    if world.viewer:
        check_fit(demos, config, world)
    else:
        widths |= {"qpos": model.nq, "qvel": model.nv} | ({"act": model.na} if model.na else {})
    for name, width in widths.items():
        if (array := getattr(demos, name)) is None:
            raise UserError(
                f"{config.method} needs {name!r} of each transition, but the file has none; store it"
            )
        if array.shape[-1] != width:
            raise UserError(
                f"{name!r} has {array.shape[-1]} columns but {demos.task} has {width}; check the task"
            )


def stored_replay(demos: Demos, config: ConfigDict, world: World) -> ReplayState:
    images = drawn_rows(demos, config, world, slice(None)) if world.viewer else _states(demos, world)
    return from_episodes(images, demos.length, demos.rows("action"))


def _states(demos: Demos, world: World) -> np.ndarray:
    from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

    simulator, names = MjxSimulator(world), ("qpos", "qvel", *["act"] * bool(world.model.na))

    def state(stored: dict[str, jax.Array]) -> jax.Array:
        return simulator.observe(simulator.reset(jax.random.PRNGKey(0))._replace(**stored))

    rows = {name: demos.rows(name).astype(np.float32) for name in names}
    return np.asarray(jax.lax.map(state, rows, batch_size=_STATES_AT_ONCE))
