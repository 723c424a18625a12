"""A run's latest policy, which loads without its environment (docs/python.md)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.agents.agent import Agent
from cail_jax.envs.spec import EnvSpec
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import get_method
from cail_jax.render.camera import to_grey
from cail_jax.runs.checkpoint import load_weights
from cail_jax.runs.folder import read_config, read_spec
from cail_jax.runs.provenance import warn_of_changes
from cail_jax.scripts import blaming
from cail_jax.types import Array, GoalObservation, PyTree

EXPORT_VERSION = 1


def restored(run: Path, config: ConfigDict, spec: EnvSpec) -> tuple[Agent, PyTree, int]:
    """Returns an agent for one device, its policy's weights and their `env_frames`."""
    warn_of_changes(run, config, "method")
    agent = get_method(config.method).agent(Setup(config, spec))
    like = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.PRNGKey(0))))
    return agent, *load_weights(run, "policy", like)


def policy_of(run: Path) -> tuple[Callable[..., Array], list[jax.ShapeDtypeStruct]]:
    """Returns a jitted function from one observation, and a goal if any, to an action; and their shapes."""
    config = read_config(run)
    with blaming(config.method):
        spec = read_spec(run) or _spec_from_the_task(config)
        agent, weights, _ = restored(run, config, spec)
    is_pixels = config.observation == "pixels"
    shapes = [spec.observation.shape] if spec.goal is None else [spec.observation.shape, spec.goal.shape[1:]]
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
        with blaming(config.method):
            return agent.act(weights, GoalObservation(observation, goal[0][None]) if goal else observation)[0]

    policy.__name__ = f"cail_jax_policy_v{EXPORT_VERSION}"
    return jax.jit(policy), specs


def _spec_from_the_task(config: ConfigDict) -> EnvSpec:
    from cail_jax.runs import assemble  # It loads MuJoCo.

    environment = assemble.make_environment(config)
    env = assemble.make_env(assemble.with_backend(config, environment), environment)
    return assemble.make_spec(config, environment, env)
