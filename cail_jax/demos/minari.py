"""Reads a Minari dataset, through Minari."""

import contextlib
import inspect
import itertools
import json
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cail_jax.config.presets import GYM
from cail_jax.demos.episodes import Episode, Imported, check_length, with_steps
from cail_jax.demos.reading import Budget, Damaged, ReadOptions, field, naming, reading
from cail_jax.demos.stacks import dataset_images, has_images
from cail_jax.envs.spaces import ActionRange, Parts, choose_camera
from cail_jax.errors import UserError, from_extra, one_line

_SKIPS = ("frame_skip", "frameskip", "n_substeps", "action_repeat", "skip", "num_repeats")
"""The arguments by which Gymnasium's environments and wrappers make a step last longer."""
_HARMLESS = ("render_mode", "width", "height")
_DISTORTING = ("NormalizeObservation", "RescaleObservation", "NormalizeReward", "ClipReward")


def read(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns the episodes of one Minari folder, with actions relative to the dataset's action space."""
    (folder,), budget, episodes = paths, Budget(limit), []
    minari = from_extra("minari", "data", "a Minari dataset")
    with reading(folder / "metadata.json", "Minari dataset", "download it again", place=folder):
        # Minari would otherwise make the environment that the file names, which runs code.
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not (isinstance(metadata, dict) and metadata.keys() >= {"observation_space", "action_space"}):
            raise UserError("its metadata lacks the spaces; save it with a recent Minari")
        try:
            dataset = minari.MinariDataset(folder)
        except (AttributeError, TypeError) as error:  # Minari passes the metadata's values on unchecked.
            raise Damaged(one_line(error)) from None
        wrappers = [
            (field(vars(each), "name", str), field(vars(each), "kwargs", dict | None) or {})
            for each in getattr(dataset.env_spec, "additional_wrappers", ())
        ]
        stack = next((kwargs["stack_size"] for _, kwargs in wrappers if "stack_size" in kwargs), None)
        after_stack = itertools.dropwhile(lambda wrapper: "stack_size" not in wrapper[1], wrappers)
        is_flat = "FlattenObservation" in dict(after_stack)
        space = ActionRange.of(dataset.action_space)
        middle, reach = space.middle, np.where(space.reach, space.reach, 1)
        for stored in dataset.iterate_episodes(wanted.first(range(len(dataset)))):
            with naming(f"episode {stored.id}"):
                check_length(rows := len(stored) + 1)
                seen = _unflattened(stored.observations, stack) if is_flat else stored.observations
                parts = Parts.of(_newest(seen, rows, stack), (rows,))
                episode = _episode(f"{folder}, episode {stored.id}", stored, parts, wanted)
            action = (np.reshape(stored.actions, (rows - 1, -1)) - middle) / reach
            episodes.append(with_steps(episode, action, stored.rewards))
            budget.spend(parts.state.nbytes + np.asarray(episode.frames).nbytes)
        if not episodes:
            raise UserError("it has no episodes")
        task, repeat = _task(dataset.env_spec, wanted) if dataset.env_spec else ("", 1)
        repeat *= math.prod(field(kwargs, key, int, 1) for _, kwargs in wrappers for key in _SKIPS)
    fields = {"task": task, "action_repeat": repeat, "renderer": "own", "goal_size": parts.goal_size or None}
    # That wrapper has already mapped the dataset's space onto the task's.
    is_scaled = "RescaleAction" in dict(wrappers)
    if not dataset.env_spec and _spans_the_task(space, episodes, wanted.action_range):
        is_scaled, episodes = True, [x._replace(action=np.asarray(x.action).clip(-1, 1)) for x in episodes]
    return Imported(
        episodes, fields | {"action_range": None if is_scaled else np.array([middle - reach, middle + reach])}
    )


def _spans_the_task(space: ActionRange, episodes: list[Episode], task: ActionRange | None) -> bool:
    """Returns whether a dataset's action space can stand for the task's whole range.

    Bounds that are not the task's own come from rescaling it, and Minari often cannot record that wrapper.
    """
    ranges = [space, task or space]
    return (
        len({len(x.middle) for x in ranges}) == 1
        and all(np.allclose(x.high - x.low, 2 * x.reach) for x in ranges)
        and all(space.holds(space.middle + space.reach * episode.action) for episode in episodes)
    )


def _unflattened(seen: Any, stack: Any) -> np.ndarray:
    """Returns flattened stacks as (N, stack, n), if each is the one before it moved on by an entry."""
    if np.ndim(seen) == 2 and isinstance(stack, int) and stack > 0 and not seen.shape[1] % stack:
        stacks = seen.reshape(len(seen), stack, -1)
        if np.array_equal(stacks[1:, :-1], stacks[:-1, 1:]):
            return stacks
    raise UserError(
        "cannot tell the newest entry of its flattened stacks; record it with FlattenObservation inside "
        "FrameStackObservation"
    )


def _newest(observations: Any, rows: int, stack: int | None) -> Any:
    """Returns the observations without their text, and with only the newest entry of each stack."""

    def newest(value: Any) -> np.ndarray:
        if isinstance(value, list) or value.dtype.kind not in "biuf":
            return np.empty((rows, 0))
        value = value[:, -1] if value.shape[1:2] == (stack,) else value
        return dataset_images("observations", value) if has_images(value) else value

    return jax.tree.map(newest, observations, is_leaf=lambda value: isinstance(value, list))


def _episode(place: str, stored: Any, parts: Parts, wanted: ReadOptions) -> Episode:
    rows, infos = len(stored) + 1, stored.infos or {}
    states = {name: infos[name] for name in ("qpos", "qvel") if np.shape(infos.get(name, 0))[:1] == (rows,)}
    states |= {"state": parts.state} if parts.state.size else {}
    if not (states or parts.images):
        raise UserError("its observations hold neither numbers nor images; record those")
    episode = Episode(place, (rows,), (), states=states, terminated=bool(stored.terminations[-1]))
    if not parts.images or (states and not wanted.images):
        return episode
    frames = parts.images[choose_camera(list(parts.images), wanted.camera, "--camera")]
    return episode._replace(shape=frames.shape, frames=frames)


def _task(spec: Any, wanted: ReadOptions) -> tuple[str, int]:
    """Returns the recorded environment's name, and how many steps of the registered one a row lasts.

    Other arguments than the registered ones make it another task, whose name shows them.
    """
    recorded, usual, repeat = field(vars(spec), "kwargs", dict), _registered_arguments(spec), 1
    odd = {key: x for key, x in recorded.items() if key not in _HARMLESS and x != usual.get(key, ...)}
    for key in odd.keys() & _SKIPS:
        if isinstance(odd[key], int) and isinstance(step := usual.get(key), int) and not odd[key] % step:
            repeat *= odd.pop(key) // step
        elif wanted.frame_seconds:
            raise UserError(
                f"it was recorded with {key}={odd[key]}, which is no known multiple of {spec.id}'s; "
                "give its rows' distance with `cail-jax demos convert SRC DST.npz --action-repeat N`"
            )
    changes = [f"{key}={value}" for key, value in odd.items()]
    changes += [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name in _DISTORTING]
    return f"{spec.id}({', '.join(changes)})" if changes else GYM + spec.id, repeat


def _registered_arguments(spec: Any) -> dict[str, Any]:
    """Returns the arguments that Gymnasium would use, as JSON stores them."""
    import gymnasium

    usual = {key: x for key, x in spec.kwargs.items() if key not in _SKIPS}
    if known := gymnasium.registry.get(spec.id):
        make: Any = known.entry_point
        with contextlib.suppress(ImportError, gymnasium.error.DependencyNotInstalled):
            make = make if callable(make) else gymnasium.envs.registration.load_env_creator(make)
            usual |= {key: x.default for key, x in inspect.signature(make).parameters.items()}
        usual |= known.kwargs
    return json.loads(json.dumps(usual, default=str, skipkeys=True))
