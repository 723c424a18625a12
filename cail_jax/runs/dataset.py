"""Finds a run's demonstrations, checks them against it, and turns them into what its method learns from."""

import dataclasses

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
    check_unit_range,
    check_widths,
    is_derived,
    read_options_for,
    warn_of_a_lost_scene,
)
from cail_jax.demos.format import Demos, load_demos, read_demos, shipped_tasks
from cail_jax.envs.catalog import short_name
from cail_jax.envs.config import EnvConfig
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError
from cail_jax.learning.learner import Dataset
from cail_jax.methods.registry import REFERENCE_METHOD, get_method, method_name
from cail_jax.replay import from_episodes
from cail_jax.runs.assemble import check_rewarded, chosen_demos
from cail_jax.types import PyTree


def find_demos(config: ConfigDict, environment: Environment) -> Demos | None:
    """Returns the run's demonstrations once they are checked, or None.

    A run that does not imitate may still have the task's own, to be compared with.
    """
    demos = run_demos(config, environment) if config.demos or config.task in shipped_tasks() else None
    if environment.has_goals:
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
    if (
        demos
        and get_method(config.method).needs.takes_demos
        and (environment.camera or is_derived(demos, environment))
    ):
        warn_of_a_lost_scene(demos, environment)
    return demos


def run_demos(config: ConfigDict, environment: Environment) -> Demos:
    """Reads what the run takes of its demonstrations, which by default are the task's own."""
    needs = get_method(config.method).needs
    wanted = read_options_for(environment, needs_actions=needs.actions or needs.goals, **chosen_demos(config))
    demos = read_demos(config.demos or config.task, wanted)
    if wanted.needs_actions and demos.action_range is not None:
        check_unit_range(demos.rows("action"))
    ran_out = (demos.length * demos.action_repeat >= environment.episode_frames).all()
    if environment.terminates and demos.terminated is None and ran_out:
        return dataclasses.replace(demos, terminated=np.zeros(len(demos.length), bool))
    return demos


def shipped_demos(config: ConfigDict) -> Demos | None:
    """Returns the demonstrations that come with the config's task, or None."""
    return load_demos(config.task) if config.task in shipped_tasks() else None


def make_dataset(demos: Demos | None, config: ConfigDict, environment: Environment) -> Dataset:
    """Returns what the method learns from: an `Expert`, a goal task's offline replay, or None."""
    if demos is None or not get_method(config.method).needs.takes_demos:
        return None
    images = drawn_rows(demos, environment)
    if environment.has_goals:
        return from_episodes(
            *subsample_episodes(
                images, demos.length, demos.rows("action"), config.action_repeat // demos.action_repeat
            )
        )
    return as_expert(images, demos, config)


def subsample_episodes(
    images: np.ndarray, length: np.ndarray, action: np.ndarray, stride: int
) -> tuple[np.ndarray, ...]:
    """Returns the `images`, `length` and `action` of episodes whose steps each span `stride` stored ones.

    Each stored episode gives one for each offset below `stride`, and a step's action is the mean of those
    that it spans.

    Args:
        images: The images of all episodes, end to end, (sum(length + 1), ...).
        length: The steps in each episode, (N,).
        action: The actions of all episodes, (sum(length), A).
        stride: The stored steps in a new step.
    """
    if stride == 1:
        return images, length, action
    rows, actions = [], []
    for first, steps, own in zip(
        np.cumsum(length + 1) - length - 1, length, np.split(action, np.cumsum(length)), strict=False
    ):
        for offset in range(min(stride, steps + 1 - stride)):
            rows.append(first + np.arange(offset, steps + 1, stride))
            actions.append(
                own[offset:][: (len(rows[-1]) - 1) * stride].reshape(-1, stride, own.shape[1]).mean(axis=1)
            )
    return images[np.concatenate(rows)], np.array([len(each) for each in actions]), np.concatenate(actions)


def as_expert(images: PyTree, demos: Demos, config: ConfigDict) -> Expert:
    """Returns what the run's method may read of the demonstrations, given an image for each stored row."""
    needs = get_method(config.method).needs
    return arrange(
        images, demos, part(ExpertConfig, config), whole_steps=needs.whole_steps, actions=needs.actions
    )


def check_fit(demos: Demos, config: ConfigDict, environment: Environment) -> None:
    """Refuses demonstrations that the run cannot use. `match_renderer` checks their rendering."""
    check_task(demos, short_name(config.task))
    check_seen(demos, config, environment)
    _check_steps(demos, config, environment)


def check_seen(demos: Demos, config: ConfigDict, environment: Environment) -> None:
    """Refuses episodes that cannot be turned into the run's observations."""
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
    check_widths(demos, environment)
    if environment.camera:
        _check_images(demos, config, environment)
    elif not environment.can_imitate_states:
        raise UserError("a Brax environment is imitated from pixels only; leave out --config.observation")
    else:
        check_states(demos, environment, f"{method_name(config.method)} from states")


def _check_images(demos: Demos, config: ConfigDict, environment: Environment) -> None:
    is_drawn = demos.qpos is not None and environment.rig
    if not is_drawn and demos.frames is None:
        cure = "set --config.observation=state" if demos.state is not None else "give --task a MuJoCo model"
        raise UserError(f"the demonstrations have no frames, nor states that this task can draw; {cure}")
    if part(EnvConfig, config).senses.is_dict and not is_drawn:
        raise UserError("several cameras or proprioception need demonstrations with 'qpos'; record those")
    if config.proprioception and environment.rig:
        check_array(demos, "qvel", environment.rig.model.nv, "proprioception")
    check_size(demos, config.image_size)


def _check_steps(demos: Demos, config: ConfigDict, environment: Environment) -> None:
    needs, name = get_method(config.method).needs, method_name(config.method)
    if (
        needs.whole_steps or needs.actions or needs.goals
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
    if config.action_repeat % demos.action_repeat:
        raise UserError(
            f"each action in the file lasts {demos.action_repeat} frames, not {config.action_repeat}; "
            f"set --config.action_repeat={demos.action_repeat}"
        )
    check_array(demos, "action", environment.action_dim, config.method)
    if not environment.camera:
        check_states(demos, environment, config.method)
    check_fit(demos, config, environment)
