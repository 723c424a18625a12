"""Loads a run's policy without its environment, and exports it (docs/python.md)."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cail_jax.agents.agent import Agent
from cail_jax.config.fields import changed
from cail_jax.envs.spec import EnvSpec
from cail_jax.errors import UserError
from cail_jax.files import check_new, whole
from cail_jax.methods.configs import fields_of, make_config
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import EXPERT_METHOD, GOAL_METHODS, METHODS, get_method, locate_method
from cail_jax.render.camera import to_grey
from cail_jax.runs.checkpoint import load_weights
from cail_jax.runs.folder import read_config, read_spec
from cail_jax.runs.migrate import unrecorded_stand_in
from cail_jax.runs.provenance import read_provenance, warn_of_changes
from cail_jax.runs.trust import check_stored_task, is_trusted, refusal
from cail_jax.scripts import blaming, is_script
from cail_jax.types import Array, GoalObservation, PyTree

EXPORT_VERSION = 1
_PLATFORMS = ("cpu", "cuda", "tpu")


def with_method(run: Path, config: ConfigDict, named: str | None) -> ConfigDict:
    """Returns a run's config with a method that may build its policy.

    That is the one that the user has `named`, or else the stored one if it is trusted, or else a built-in one
    with the same policy.
    """
    if not is_script(config.method):
        if named not in (None, config.method):
            raise UserError(f"the method of {run} is {config.method}, which needs no file; leave out {named}")
        return config
    if named and not is_script(named):
        return _as_built_in(config, named)
    if named or is_trusted(config.method):
        config = changed(config, method=locate_method(named or config.method))
        warn_of_changes(run, config, "method")
        get_method(config.method)  # It may register the task, or import its module.
        return config
    spec, provenance = read_spec(run), read_provenance(run)
    stand_in = provenance.acts_like
    if stand_in is None and spec and spec.goal is None:
        stand_in = unrecorded_stand_in(Path(config.method), provenance.inputs.get("method"))
    if spec and stand_in and stand_in in METHODS:
        return _as_built_in(config, stand_in)
    hint = "" if provenance.acts_like == "" else ". If it acts as a built-in method does, you can name that"
    raise UserError(f"{refusal(run, 'method', config.method)}{hint}")


def with_task(run: Path, config: ConfigDict, named: str | None) -> ConfigDict:
    """Returns a run's config with a task that may be opened: the `named` one, or a trusted stored one."""
    from cail_jax.envs.catalog import is_file, locate, short_name  # It loads MuJoCo.

    if not named:
        check_stored_task(run, config.task)
    elif (is_file(named) and is_file(config.task)) or short_name(named) == short_name(config.task):
        config = changed(config, task=locate(named))
    else:
        raise UserError(f"the task of {run} is {config.task!r}, not {named!r}; name its own, or none")
    warn_of_changes(run, config, "task")
    return config


def find_stand_in(config: ConfigDict, spec: EnvSpec) -> str:
    """Returns a built-in method whose policy is the same program as that of the config's method, or ""."""

    def program(config: ConfigDict) -> tuple[PyTree, str]:
        agent, like = _agent_and_shapes(config, spec)
        return like, jax.jit(lambda *inputs: agent.act(*inputs)).lower(like, spec.blank()).as_text()

    own = program(config)
    for name in [EXPERT_METHOD] if spec.goal is None else GOAL_METHODS:
        with contextlib.suppress(UserError):
            if program(_as_built_in(config, name)) == own:
                return name
    return ""


def _as_built_in(config: ConfigDict, method: str) -> ConfigDict:
    read = {name: config[name] for name in fields_of(method, config.task) if name in config}
    return make_config(read, {"method": method})


def _agent_and_shapes(config: ConfigDict, spec: EnvSpec) -> tuple[Agent, PyTree]:
    agent = get_method(config.method).agent(Setup(config, spec))
    return agent, jax.eval_shape(lambda: agent.policy(agent.init(jax.random.PRNGKey(0))))


def load_agent(
    run: Path, config: ConfigDict, spec: EnvSpec, *, best: bool = False
) -> tuple[Agent, PyTree, int]:
    """Returns an agent for one device, its policy's weights and their `env_frames`.

    `config` is from `with_method`.
    """
    agent, like = _agent_and_shapes(config, spec)
    return agent, *load_weights(run, "policy", like, best=best)


def policy_of(
    run: Path, method: str | None = None, task: str | None = None, *, best: bool = False
) -> tuple[Callable[..., Array], list[PyTree]]:
    """Returns the jitted policy, from an observation and any goal to an action, and its inputs' shapes.

    `method` and `task` are what the user has named of the run's code.
    """
    config = with_method(run, read_config(run), method)
    with blaming(config.method):
        spec = read_spec(run) or spec_from_the_task(with_task(run, config, task))
        agent, weights, _ = load_agent(run, config, spec, best=best)
    goal = [] if spec.goal is None else [jax.ShapeDtypeStruct(spec.goal.shape[1:], spec.goal.dtype)]
    specs = jax.tree.map(_in_colour, [spec.observation, *goal])

    def policy(*arguments: Any) -> Array:
        given = [
            {name: jnp.asarray(x) for name, x in each.items()}
            if isinstance(each, Mapping)
            else jnp.asarray(each)
            for each in arguments
        ]
        if described(given) != described(specs):
            raise ValueError(f"the policy takes {described(specs)}, not {described(given) or 'nothing'}")
        observation, *goal = jax.tree.map(
            lambda x: to_grey(x)[None] if x.dtype == jnp.uint8 and config.grey else x[None], given
        )
        with blaming(config.method):
            return agent.act(weights, GoalObservation(observation, goal[0][None]) if goal else observation)[0]

    policy.__name__ = f"cail_jax_policy_v{EXPORT_VERSION}"
    return jax.jit(policy), specs


def export(
    run: Path, path: Path, method: str | None = None, task: str | None = None, *, best: bool = False
) -> list[PyTree]:
    """Writes the policy to a new file, whole or not at all. Returns the shapes of its arguments."""
    check_new(path)
    policy: Any
    policy, specs = policy_of(run, method, task, best=best)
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


def described(arguments: list[PyTree]) -> str:
    """Returns the types and the shapes of a policy's arguments, in words."""

    def words(value: PyTree) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{name}: {words(value[name])}" for name in sorted(value)) + "}"
        return f"{value.dtype}{list(value.shape)}"

    return " and ".join(map(words, arguments))


def _in_colour(like: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*like.shape[:-1], 3), like.dtype) if like.dtype == jnp.uint8 else like


def spec_from_the_task(config: ConfigDict) -> EnvSpec:
    """Returns the spec of a run that has stored none."""
    from cail_jax.runs import assemble  # It loads MuJoCo.

    environment = assemble.make_environment(config)
    env = assemble.make_env(assemble.with_backend(config, environment), environment)
    return assemble.make_spec(config, environment, env)
