"""A run's policy as a plain function, and as a file (docs/python.md)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from cail_jax.files import check_new, whole
from cail_jax.render.camera import to_grey
from cail_jax.training.assemble import make_world
from cail_jax.training.folder import read_config
from cail_jax.training.playback import restored
from cail_jax.types import Aimed, Array

VERSION = 1
_PLATFORMS = ("cpu", "cuda", "tpu")


def policy_of(run: Path) -> tuple[Callable[..., Array], list[jax.ShapeDtypeStruct]]:
    """A jitted function from one observation, and on a goal task one goal, to an action; and their shapes."""
    config = read_config(run)
    is_pixels = config.observation == "pixels"
    learner, weights, _ = restored(run, config, make_world(config))
    seen = learner.seen_spec()
    shapes = (
        [seen.observation.shape[1:], seen.goal.shape[2:]] if isinstance(seen, Aimed) else [seen.shape[1:]]
    )
    specs = [
        jax.ShapeDtypeStruct((*shape[:-1], 3), jnp.uint8) if is_pixels else jax.ShapeDtypeStruct(shape, "f4")
        for shape in shapes
    ]

    def policy(*arguments: Any) -> Array:
        given = [jnp.asarray(argument) for argument in arguments]
        wanted, found = (" and ".join(f"{x.dtype}{list(x.shape)}" for x in each) for each in (specs, given))
        if found != wanted:
            raise ValueError(f"the policy takes {wanted}, not {found or 'nothing'}")
        observation, *goal = (to_grey(x)[None] if is_pixels and config.grey else x[None] for x in given)
        return learner.agent.act(weights, Aimed(observation, goal[0][None]) if goal else observation)[0]

    policy.__name__ = f"cail_jax_policy_v{VERSION}"
    return jax.jit(policy), specs


def export(run: Path, path: Path) -> list[jax.ShapeDtypeStruct]:
    """Writes a new file, whole or not at all. Returns the shapes of the policy's arguments."""
    check_new(path)
    policy: Any
    policy, specs = policy_of(run)
    # Or the file would hold the paths of this machine's source files.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        program = jax.export.export(policy, platforms=_PLATFORMS)(*specs).serialize()
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)
    with whole(path) as partial:
        partial.write_bytes(program)
    return specs
