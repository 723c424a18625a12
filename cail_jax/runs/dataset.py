"""Finds a run's demonstrations, checks them against it, and turns them into what its method learns from."""

import numpy as np
from ml_collections import ConfigDict

from cail_jax.config.fields import part
from cail_jax.demos.drawing import drawn_rows
from cail_jax.demos.expert import Expert, ExpertConfig, arrange
from cail_jax.demos.fit import (
    check_action_width,
    check_array,
    check_size,
    check_states,
    check_task,
    check_widths,
)
from cail_jax.demos.format import Demos, load_demos, shipped_tasks
from cail_jax.envs.catalog import AnyEnvironment, short_name
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError
from cail_jax.learning.learner import Dataset
from cail_jax.methods.registry import REFERENCE_METHOD, get_method, method_name
from cail_jax.replay.buffer import from_episodes
from cail_jax.runs.assemble import check_rewarded


def find_demos(config: ConfigDict, environment: AnyEnvironment) -> Demos | None:
    """A run that does not imitate may still have the task's own, to be compared with."""
    demos = load_demos(config.demos, config.edition) if config.demos else shipped_demos(config)
    if isinstance(environment, Environment) and environment.has_goals:
        if demos:
            _check_transitions(demos, config, environment)
    elif not get_method(config.method).needs.demos:
        check_rewarded(config, environment)
    elif demos is None:
        when = "" if environment.has_reward else " once the task has a reward"
        raise UserError(
            f"{short_name(config.task)} comes with no demonstrations; give --demos a file of your own "
            f"(docs/formats.md), or one that `cail-jax expert` can record{when}"
        )
    else:
        check_fit(demos, config, environment)
    return demos


def shipped_demos(config: ConfigDict) -> Demos | None:
    return load_demos(config.task, config.edition) if config.task in shipped_tasks() else None


def make_dataset(demos: Demos | None, config: ConfigDict, environment: AnyEnvironment) -> Dataset:
    if demos is None or not get_method(config.method).needs.takes_demos:
        return None
    images = drawn_rows(demos, environment)
    if environment.has_goals:
        return from_episodes(images, demos.length, demos.rows("action"))
    return as_expert(images, demos, config)


def as_expert(images: np.ndarray, demos: Demos, config: ConfigDict) -> Expert:
    """Returns what the run's method may see, given an image of every stored moment."""
    needs = get_method(config.method).needs
    return arrange(
        images, demos, part(ExpertConfig, config), whole_steps=needs.whole_steps, actions=needs.actions
    )


def check_fit(demos: Demos, config: ConfigDict, environment: AnyEnvironment) -> None:
    """Refuses demonstrations that the run cannot use. `match_renderer` judges their looks."""
    check_task(demos, short_name(config.task))
    if config.action_repeat % demos.action_repeat:
        can_match = environment.episode_frames % demos.action_repeat == 0
        match = f"set --config.action_repeat={demos.action_repeat}, or " if can_match else ""
        cure = f"record demonstrations with `cail-jax expert --config.action_repeat={config.action_repeat}`"
        if not demos.task:
            cure = (
                "if that is wrong, store theirs with `cail-jax demos convert SRC DST.npz --action-repeat N`"
            )
        raise UserError(
            f"action_repeat {config.action_repeat} is no multiple of the file's {demos.action_repeat}; "
            f"{match}{cure}"
        )
    _check_steps(demos, config, environment)
    check_widths(demos, environment)
    if environment.renderer:
        check_size(demos, config.image_size)
    elif isinstance(environment, Environment):
        check_states(demos, environment, f"{method_name(config.method)} from states")
    else:
        raise UserError("a Brax environment is imitated from pixels only; leave out --config.observation")


def _check_steps(demos: Demos, config: ConfigDict, environment: AnyEnvironment) -> None:
    needs, name = get_method(config.method).needs, method_name(config.method)
    if (
        needs.whole_steps or needs.actions
    ) and demos.length.max() * demos.action_repeat < config.action_repeat:
        raise UserError(
            f"{name} needs whole agent steps, but no demonstration lasts {config.action_repeat} "
            "frames; lower --config.action_repeat, or record longer ones"
        )
    if not needs.actions:
        return
    if demos.action is None:
        raise UserError(
            f"{name} needs the expert's actions, but the file has no 'action'; store them, or "
            f"choose a method that learns from pixels alone, such as {REFERENCE_METHOD}"
        )
    check_action_width(demos, environment)


def _check_transitions(demos: Demos, config: ConfigDict, environment: Environment) -> None:
    check_task(demos, short_name(config.task))
    if demos.action_repeat != config.action_repeat:
        raise UserError(
            f"each action in the file lasts {demos.action_repeat} frames, not {config.action_repeat}; "
            f"set --config.action_repeat={demos.action_repeat}"
        )
    if environment.renderer:
        check_fit(demos, config, environment)
    check_array(demos, "action", environment.action_dim, config.method)
    if not environment.renderer:
        check_states(demos, environment, config.method)
