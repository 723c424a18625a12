"""Starts a run from the weights of another, for `--init`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.errors import UserError
from cail_jax.learning.learner import Learner
from cail_jax.runs.checkpoint import load_as_stored, names_of
from cail_jax.runs.folder import is_started, read_config
from cail_jax.types import PyTree

_log = logging.getLogger(__name__)

_Names = tuple[str, ...]


def warm_start(run: Path, learner: Learner) -> Callable[[PyTree], PyTree]:
    """Returns a function that puts the weights of `RUN` or of `RUN/best` into a new agent's state.

    The policy must fit. Any other network is taken if all its arrays have the same names and shapes, and is
    otherwise left new. Optimisers' states and counts are always left new.
    """
    best = run.name == "best" and is_started(run.parent)
    read_config(run := run.parent if best else run)
    like = jax.eval_shape(learner.init_agent, np.zeros(2, np.uint32))
    weights = {
        names_of(keys): leaf.shape
        for keys, leaf in jax.tree.leaves_with_path(like, is_leaf=_is_optimisers)
        if not _is_optimisers(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
    }
    stored = load_as_stored(run, "agent", best=best)
    unfit = {_network(x) for x, shape in weights.items() if x not in stored or stored[x].shape != shape}
    taken = {names: stored[names] for names in weights if _network(names) not in unfit}
    taken |= _policy(run, load_as_stored(run, "policy", best=best), learner, like)
    if new := sorted({_network(x) for x in weights if x not in taken and "params" in x}):
        _log.info(f"{run} has nothing that fits {', '.join('.'.join(x) for x in new)}, which start new")
    return lambda agent: jax.tree.map_with_path(
        lambda keys, x: np.asarray(taken.get(names_of(keys), x), x.dtype), agent
    )


def _policy(
    run: Path, stored: dict[_Names, np.ndarray], learner: Learner, like: PyTree
) -> dict[_Names, np.ndarray]:
    """Returns the run's `stored` policy, by the names that its arrays have in the new agent's state."""
    places = jax.tree.leaves_with_path(like)
    numbered = jax.tree.unflatten(jax.tree.structure(like), range(len(places)))
    taken = {}
    for keys, number in jax.tree.leaves_with_path(learner.agent.policy(numbered)):
        names, (place, wanted) = names_of(keys), places[number]
        if names not in stored or stored[names].shape != wanted.shape:
            found = f"has the shape {stored[names].shape}" if names in stored else "is missing"
            raise UserError(
                f"the policy of {run} does not fit this run: {'.'.join(names)} {found} there, and needs "
                f"{wanted.shape}; give the encoder, widths, images and critic_input of its config.json, "
                "and a task with as many actuators"
            )
        taken[names_of(place)] = stored[names]
    return taken


def _is_optimisers(node: Any) -> bool:
    return type(node).__module__.startswith("optax")


def _network(names: _Names) -> _Names:
    """Returns the names that lead to the Flax module which holds an array, or else to the array."""
    return names[: len(names) - 1 - names[::-1].index("params")] if "params" in names else names
