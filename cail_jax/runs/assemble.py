"""Builds a run's environment and learner from its flat config."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax.config.fields import changed, part
from cail_jax.config.run import RunConfig
from cail_jax.demos.format import read_demos, source_format
from cail_jax.demos.reading import ReadOptions
from cail_jax.envs.absent import NoEnvironment
from cail_jax.envs.catalog import open_environment, short_name
from cail_jax.envs.config import USUAL_SENSES, EnvConfig
from cail_jax.envs.environment import Environment, VectorEnv
from cail_jax.envs.spec import EnvSpec
from cail_jax.envs.tasks import GOAL_TASKS
from cail_jax.errors import UserError
from cail_jax.learning.config import LearnerConfig
from cail_jax.learning.learner import Learner, Source, choose_devices
from cail_jax.learning.sources import DeviceSource, HostSource, OfflineSource
from cail_jax.machine import usable_cores
from cail_jax.methods.method import Setup
from cail_jax.methods.registry import GOAL_METHODS, get_method, method_name
from cail_jax.parallel import ONE_DEVICE, CpuTuning, Devices
from cail_jax.replay import ReplayConfig

_log = logging.getLogger(__name__)

_SOURCES: dict[str, Callable[[Any], Source]] = {"device": DeviceSource, "host": HostSource}
_ENVS_A_CORE = 256
"""By estimate, a core steps this many environments in the time that MJX launches a step's 1,900 kernels."""
_LARGE_BATCH_PIXELS = 1_000_000
"""Past this an update's scratch memory is gigabytes, which cost a CPU more than running in turn does."""


def make_environment(config: ConfigDict) -> Environment:
    """Opens the config's task and checks it against the method. Without a task, the data gives the sizes."""
    sight, goals = part(EnvConfig, config), get_method(config.method).needs.goals
    if not config.task:
        return _of_the_data(config, sight, goals)
    environment = open_environment(
        config.task,
        sight.camera,
        config.renderer,
        sight.senses,
        goals=goals,
        visible_state=sight.visible_state,
        conventions=sight.conventions,
    )
    _check_goals(config, environment)
    if sight.random_looks:
        environment.mount_looks()
    if environment.episode_frames % config.action_repeat and not environment.can_end_mid_step:
        raise UserError(f"action_repeat must divide an episode's {environment.episode_frames} frames")
    return environment


def _of_the_data(config: ConfigDict, sight: EnvConfig, goals: bool) -> NoEnvironment:
    if sight.senses != USUAL_SENSES:
        raise UserError("without a task there is no model to see; leave out cameras and proprioception")
    demos = read_demos(config.demos, dataclasses.replace(ReadOptions(**chosen_demos(config)), count=1))
    if demos.action is None:
        raise UserError(f"{method_name(config.method)} needs actions in [-1, 1], but the file has none")
    goal_size = (demos.goal_size or 0) if goals else 0
    state_dim = 0 if demos.state is None else demos.state.shape[-1] - goal_size
    if not sight.camera and not state_dim and demos.frames is None:
        raise UserError("only a task can turn 'qpos' into observations; give --task")
    return NoEnvironment(
        camera=sight.camera,
        state_dim=state_dim,
        goal_size=goal_size,
        action_dim=demos.action.shape[-1],
        episode_frames=max(demos.length[0].item() * demos.action_repeat, config.action_repeat),
        has_goals=goals,
    )


def chosen_demos(config: ConfigDict) -> dict[str, Any]:
    """Returns the fields of `ReadOptions` that a config sets."""
    run, is_pixels = part(RunConfig, config), config.observation == "pixels"
    chosen = {"count": run.num_demos, "camera": run.demo_camera, "images": is_pixels}
    if source_format(config.demos) == "videos" and run.video_repeat:
        return chosen | {"size": config.image_size, "frame_seconds": 0, "video_repeat": run.video_repeat}
    is_streamed = source_format(config.demos) in ("videos", "lerobot")
    return chosen | {"size": config.image_size if is_streamed else 0, "video_repeat": config.action_repeat}


def with_backend(config: ConfigDict, environment: Environment) -> ConfigDict:
    """Returns the config with a backend in place of `auto`, or refuses one that the task cannot use."""
    if config.backend in environment.backends:
        return config
    if config.backend != "auto":
        raise UserError(_wrong_backend(config, environment.backends))
    if len(environment.backends) == 1:
        return changed(config, backend=environment.backends[0])
    backend, reason = _faster_backend(config)
    _log.info(f"backend {backend}, {reason}")
    return changed(config, backend=backend)


def _wrong_backend(config: ConfigDict, backends: tuple[str, ...]) -> str:
    if "own" in backends:
        return f"{config.task or 'a run without a task'} takes no other physics; leave out the backend"
    if "brax" in backends:
        return f"a Brax environment brings its own physics; leave out the backend {config.backend}"
    kind = "a Brax environment" if config.backend == "brax" else "a dmc: or gym: task"
    return f"{config.task} is not {kind}; use the backend {' or '.join(backends)}"


def _faster_backend(config: ConfigDict) -> tuple[str, str]:
    if jax.default_backend() == "cpu":
        return "dm_control", "the default on a CPU"
    if config.renderer == "opengl":
        return "dm_control", "since OpenGL draws on the host"
    envs, cores = config.num_envs // jax.process_count(), usable_cores()
    backend = "mjx" if envs >= _ENVS_A_CORE * cores else "dm_control"
    return backend, f"the default for {envs} environments on {cores} cores"


def make_env(config: ConfigDict, environment: Environment, devices: Devices = ONE_DEVICE) -> VectorEnv:
    """Returns the copies of the environment that step together, for a config from `with_backend`."""
    sizes, with_states = (config.action_repeat, config.frame_stack), config.get("critic_input") == "state"
    return environment.vectorise(config.backend, *sizes, devices.in_any_run, with_states=with_states)


def make_spec(config: ConfigDict, environment: Environment, env: VectorEnv) -> EnvSpec:
    """Returns all that the agent must know of the environment."""
    imitates_states = config.observation == "state" and get_method(config.method).needs.demos
    unshown = environment.unshown() if imitates_states else ()
    return dataclasses.replace(env.spec(), terminates=environment.terminates, unshown=unshown)


def make_learner(config: ConfigDict, environment: Environment, seeds: Sequence[int] = ()) -> Learner:
    """Returns the learner. Given `seeds`, it trains them all on one device, in place of the config's seed."""
    method, pace = get_method(config.method), part(LearnerConfig, config)
    devices = dataclasses.replace(choose_devices(pace, len(seeds)), tuning=_cpu_tuning(config))
    env = make_env(config, environment, devices)
    spec = make_spec(config, environment, env)
    source = OfflineSource(env) if method.is_offline(config) else _SOURCES[env.physics_on](env)
    agent = method.agent(
        Setup(config, spec, devices, looks=environment.looks.draw if environment.looks else None)
    )
    # A method without critics of a reward has no n_step, and learns from single steps.
    replay = dataclasses.replace(part(ReplayConfig, config), n_step=config.get("n_step", 1))
    return Learner(pace, replay, spec, source, agent, devices, seeds or [config.seed])


def _cpu_tuning(config: ConfigDict) -> CpuTuning:
    pixels = config.batch_size * config.image_size**2 if config.observation == "pixels" else 0
    return CpuTuning(ynnpack=config.compute_dtype == "bfloat16", least_memory=pixels > _LARGE_BATCH_PIXELS)


def check_rewarded(config: ConfigDict, environment: Environment) -> None:
    """Raises `UserError` if the task has no reward."""
    if not environment.has_reward:
        raise UserError(
            f"{short_name(config.task)} has no reward to learn from; give it one in a task file "
            "(docs/tasks.md), or imitate demonstrations"
        )


def _check_goals(config: ConfigDict, environment: Environment) -> None:
    reaches_goals, task = get_method(config.method).needs.goals, short_name(config.task)
    if reaches_goals and not environment.has_goals:
        raise UserError(
            f"{config.method} reaches goals, but {task} has none; choose {' or '.join(GOAL_TASKS)}, "
            "a gym: task with goals, or give a task file a goal (docs/goals.md)"
        )
    if environment.has_goals and not reaches_goals:
        raise UserError(f"{task} is a goal task; train it with one of: {', '.join(GOAL_METHODS)}")
