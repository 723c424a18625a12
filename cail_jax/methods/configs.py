"""Builds a run's flat config, which has the fields that its method and its backend read, and no others.

Those are the fields of `_EVERY_RUN` and of the dataclasses that the `Method` declares, less any that `only`
limits to other methods or backends.
"""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from cail_jax.augment import AugmentConfig
from cail_jax.config.fields import Condition, Schema, changed, part
from cail_jax.config.presets import PRESETS, expert_settings, fitted_schedules
from cail_jax.config.run import RunConfig
from cail_jax.demos.expert import ExpertConfig
from cail_jax.envs.config import EnvConfig, backends_for
from cail_jax.errors import UserError, lookup
from cail_jax.learning.config import LearnerConfig
from cail_jax.methods.method import IMITATION_PARTS, Method, Needs
from cail_jax.methods.registry import (
    GOAL_METHODS,
    METHODS,
    PRESETS_FOR_A_FILE,
    REFERENCE_METHOD,
    get_method,
    locate_method,
    method_name,
)
from cail_jax.networks.config import EncoderConfig, HeadConfig
from cail_jax.optim import OptimiserConfig
from cail_jax.replay import ReplayConfig
from cail_jax.scripts import blaming, is_script

_EVERY_RUN = (
    *(RunConfig, LearnerConfig, EnvConfig, EncoderConfig, HeadConfig),
    *(ReplayConfig, OptimiserConfig, AugmentConfig, ExpertConfig),
)
_SHARED = (*_EVERY_RUN, *IMITATION_PARTS)
_SHARED_SCHEMA = Schema(_SHARED)
SCHEMA = Schema([*_SHARED, *(kind for method in METHODS.values() for kind in method.configs)])
"""The fields of all the built-in methods. No one run has them all."""
DEFAULTS = SCHEMA.defaults | {"method": REFERENCE_METHOD}
OWN_STATE = "[own state]"
_PACE = "total_frames", "action_repeat"
"""A preset may size replay by these."""


def make_config(*layers: Mapping[str, Any]) -> ConfigDict:
    """Returns the defaults under each layer in turn, for the fields that its built-in method reads."""
    values = SCHEMA.make({"method": REFERENCE_METHOD}, *layers)
    return _narrowed(values, lookup("method", values["method"], METHODS))


def run_config(method: str, task: str, preset: str, *settings: Mapping[str, Any]) -> ConfigDict:
    """Returns the method's preset for the task, under what the method sets and then each of `settings`.

    The schedules that none of those sets follow the run's length and action repeat. It passes over a setting
    that the run does not read. `check_read` refuses those that a user typed.
    """
    lookup("preset", preset, PRESETS)
    method = locate_method(method)
    with blaming(method):
        return config_of(get_method(method), method, task, preset, *settings)


def config_of(method: Method, name: str, task: str, preset: str, *settings: Mapping[str, Any]) -> ConfigDict:
    """Does `run_config` for a method that is already loaded, and is to be called `name`."""
    lookup("preset", preset, PRESETS)
    schema, given = _schema(method), collections.ChainMap(*map(dict, reversed(settings)))
    chosen = {field: schema.checked(field, value) for field, value in given.items()}
    needed: dict[str, Any] = {"critic_input": "state"} if method.needs.own_state else {}
    # Uniform actions would only fill replay with what the given policy has left behind.
    needed |= {"random_agent_steps": 0} if chosen.get("init") else {}
    layers = needed, method.settings, chosen, {"method": name, "task": task, "preset": preset}
    config = _narrowed(_over_preset(schema, method.presets(preset, task, chosen), *layers), method)
    _check_needs(method.needs, config)
    return config


def expert_config(task: str, settings: Mapping[str, Any]) -> ConfigDict:
    """Returns the config of `cail-jax expert` on the task, under `settings`, which name its method."""
    return make_config(_over_preset(SCHEMA, expert_settings(task), settings))


def checked_fields(method: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each value in its field's type, and refuses an unknown field or a value out of its range."""
    method = locate_method(method)
    with blaming(method):
        schema = _schema(get_method(method))
        checked = {name: schema.checked(name, value) for name, value in values.items()}
    return checked | ({"method": method} if "method" in checked else {})


def fields_of(method: str, task: str) -> list[str]:
    """Returns the names of the fields that a run of the method, a name or a file, has on the task."""
    return _read_by(get_method(method), task)


def readers_of(name: str) -> list[str]:
    """Returns the built-in methods that read a field, on any backend that does."""
    return [each for each in METHODS if name in fields_of(each, DEFAULTS["task"])]


def why_unread(methods: Iterable[str], tasks: Iterable[str], names: Iterable[str]) -> list[str]:
    """Returns a clause for each of the fields that none of the methods reads on any of the tasks.

    The clause names the methods or the backends that do read the field. An unknown field is a `UserError`.
    """
    methods, tasks, clauses = list(dict.fromkeys(methods)), list(tasks), []
    read = {name for method in methods for task in tasks for name in fields_of(method, task)}
    known = collections.ChainMap(*(_schema(get_method(method)).fields for method in methods))
    for name in (name for name in names if name not in read):
        backends = Condition.of(lookup("config field", name, known)).backends
        if any(name in fields_of(method, DEFAULTS["task"]) for method in methods):
            own = " or ".join(dict.fromkeys(backend for task in tasks for backend in backends_for(task)))
            clauses.append(f"{name} is read by the backends {' and '.join(backends)}, not by {own}")
        else:
            own = " or ".join(map(method_name, methods))
            clauses.append(f"{name} is read by {', '.join(readers_of(name))}, not by {own}")
    return clauses


def check_read(methods: Iterable[str], tasks: Iterable[str], names: Iterable[str]) -> None:
    """Raises a `UserError` if any of the fields is read by none of the methods on any of the tasks."""
    if clauses := why_unread(methods, tasks, names):
        raise UserError(f"{'; '.join(clauses)}; leave {'them' if clauses[1:] else 'it'} out")


def usual_values(config: ConfigDict) -> Mapping[str, Any]:
    """Returns what the run's method, task and preset alone give, with the schedules for its length.

    A method's file is not run, so a built-in method's presets stand for its own.
    """
    if config.method not in METHODS:
        usual = SCHEMA.make(METHODS[PRESETS_FOR_A_FILE].presets(config.preset, config.task, {}))
    else:
        demos = {"demos": "" if config.task else config.demos}
        usual = run_config(config.method, config.task, config.preset, demos).to_dict()
        paced = METHODS[config.method].presets(config.preset, config.task, {x: config[x] for x in _PACE})
        usual |= {name: paced[name] for name in {"replay_agent_steps"} & paced.keys() & usual.keys()}
    return usual | fitted_schedules(usual, config.to_dict())


def stored_config(values: Mapping[str, Any]) -> ConfigDict:
    """Checks a run's stored values, and returns its config.

    A method's file is not run, so such a run keeps every stored field, and only the shared ones are checked.
    """
    if (method := values.get("method", REFERENCE_METHOD)) in list(METHODS):
        return make_config(values)
    schema = _SHARED_SCHEMA if is_script(str(method)) else SCHEMA
    own = {name: x for name, x in values.items() if is_script(str(method)) and name not in schema.fields}
    known = schema.make({name: x for name, x in values.items() if name not in own})
    kept = {*values, *schema.read_by(_EVERY_RUN, lambda condition: condition == Condition())}
    config = ConfigDict({name: x for name, x in known.items() if name in kept})
    return changed(config, **{name: tuple(x) if isinstance(x, list) else x for name, x in own.items()})


def differences(stored: ConfigDict, wanted: ConfigDict) -> list[str]:
    """Returns the fields that make `wanted` another run. The devices and the saving may change on the way."""
    free = {"num_devices", "save_every_s", "wandb"} | ({"backend"} if wanted.backend == "auto" else set())
    names = dict.fromkeys([*DEFAULTS, *stored, *wanted])
    return [name for name in names if name not in free and stored.get(name) != wanted.get(name)]


def reads_own_state(config: ConfigDict) -> bool:
    """Returns whether anything in the run learns from the simulator's state of the agent."""
    return "state" in (config.observation, config.get("critic_input")) or config.proprioception


def shown_name(config: ConfigDict) -> str:
    """Returns a run's method as results show it, marked if it reads a state that its paper does not."""
    is_marked = reads_own_state(config) and config.method not in GOAL_METHODS
    return f"{method_name(config.method)} {OWN_STATE}" if is_marked else method_name(config.method)


def _over_preset(schema: Schema, preset: Mapping[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every field's value, with the preset's schedules fitted to the run that the layers ask for."""
    usual = schema.defaults | {name: schema.checked(name, value) for name, value in preset.items()}
    return schema.make(preset, fitted_schedules(usual, schema.make(preset, *layers)), *layers)


def _schema(method: Method) -> Schema:
    """Returns every field that a method may be given. Its own take the place of other methods' namesakes."""
    return Schema([*_SHARED, *method.configs], SCHEMA)


def _read_by(method: Method, task: str) -> list[str]:
    def holds(condition: Condition) -> bool:
        is_on_backend = not condition.backends or bool({*condition.backends} & {*backends_for(task)})
        return is_on_backend and (not condition.needs or getattr(method.needs, condition.needs))

    return _schema(method).read_by([*_EVERY_RUN, *method.configs], holds)


def _narrowed(values: Mapping[str, Any], method: Method) -> ConfigDict:
    if method.encoder is None:
        part(EncoderConfig, values).check_size()
    return ConfigDict({name: values[name] for name in _read_by(method, values["task"])}).lock()


def _check_needs(needs: Needs, config: ConfigDict) -> None:
    name, critic_input = method_name(config.method), config.get("critic_input")
    if not config.task and not (config.demos and (needs.goals or not needs.play)):
        raise UserError("give a --task; only a method that learns offline from --demos can do without")
    if needs.images and config.observation != "pixels":
        raise UserError(f"{name} learns from pixels only; leave out --config.observation")
    if needs.one_camera and part(EnvConfig, config).senses.is_dict:
        raise UserError(f"{name} sees through one camera alone; leave out the others and proprioception")
    if needs.own_state and critic_input != "state":
        raise UserError(f"the critics of {name} read the state; leave out --config.critic_input")
    if config.observation == critic_input == "state":
        raise UserError(
            "critic_input=state is for a policy that sees pixels; leave out it or --config.observation"
        )
    if needs.goals and needs.play and not 0 < config.discount < 1:
        raise UserError(f"{name} needs a discount above 0 and below 1, not {config.discount}")
