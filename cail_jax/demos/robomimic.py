"""Reads the HDF5 files of robomimic and LIBERO: `data/demo_N`, each with `actions`, and `obs` or `states`."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.demos.episodes import Episode, Imported, check_length, with_steps
from cail_jax.demos.reading import Budget, Damaged, ReadOptions, field, naming, reading
from cail_jax.demos.stacks import dataset_images, has_images
from cail_jax.envs.spaces import choose_camera
from cail_jax.errors import UserError, from_extra

_log = logging.getLogger(__name__)

_LIBERO = {"problem_info", "bddl_file_name", "macros_image_convention"}
"""The attributes that LIBERO's own script writes. It stores each observation after its row's action."""
_REPLAY = ("robot_states", "obs/agentview_rgb")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = from_extra("h5py", "data", "a robomimic dataset")
    with reading(path, "robomimic dataset", "save it again"), h5py.File(path, "r") as file:
        if "data" not in file:
            raise UserError("it has no group 'data', so it is not robomimic's; for Minari's, give its folder")
        yield field(file, "data", Mapping)


def read(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns the episodes of one HDF5 file, in the order of their numbers."""
    (path,), budget, episodes = paths, Budget(limit), []
    with _opened(path) as data:
        if not all(isinstance(name, str) for name in data):
            raise Damaged("the name of an episode is no text")
        names = sorted((x for x in data if re.fullmatch("demo_[0-9]+", x)), key=lambda name: int(name[5:]))
        if not names:
            raise UserError("its group 'data' holds no demo_0 or the like")
        arguments = json.loads(field(data.attrs, "env_args", str | bytes, "{}"))
        rate = field(field(arguments, "env_kwargs", dict, {}), "control_freq", int | float | None) or None
        for name in wanted.first(names):
            with naming(name):
                episodes.append(
                    _episode(path, field(data, name, Mapping), wanted, budget)._replace(rate=rate)
                )
        if "dones" in data[names[0]]:
            _log.info(f"{path.name}: 'dones' is not read, since it marks a recording's end or a success")
    return Imported(episodes, {"action_repeat": 1})


def _episode(path: Path, demo: Any, wanted: ReadOptions, budget: Budget) -> Episode:
    own, seen, after = _numbers(demo), _numbers(demo.get("obs")), _numbers(demo.get("next_obs"))
    if "actions" not in own:
        raise UserError("it has no 'actions'")
    count = len(own["actions"])
    counts = {key: len(array) for key, array in (after | seen).items()}
    for key, found in (counts | {"num_samples": demo.attrs.get("num_samples", count)}).items():
        if found not in (count, str(count)):
            raise UserError(f"it has {count} actions but {found} for {key!r}; remove it")
    # Joints would be drawn in place of the camera that was asked for.
    states = (
        _joints(own["states"], wanted) if "states" in own and not (wanted.camera and wanted.images) else {}
    )
    is_late = bool(_LIBERO & demo.parent.attrs.keys()) and not after
    if is_late and states:
        seen, is_late = {}, False  # LIBERO's `states` come before the action, so its `obs` do not match them.
    has_last = not states and all(key in after and after[key].shape == x.shape for key, x in seen.items())
    check_length(rows := count + has_last)
    if vectors := [key for key in sorted(seen) if seen[key].ndim <= 2]:
        budget.spend(sum(seen[key].nbytes for key in vectors))
        states["state"] = np.hstack([_rows(demo, key, has_last).reshape(rows, -1) for key in vectors])
    episode = Episode(f"{path}, {Path(demo.name).name}", (rows,), (), states=states)
    episode = with_steps(
        episode, own["actions"][:], own["rewards"][:] if "rewards" in own else None, int(is_late)
    )
    cameras = [key for key in sorted(seen) if has_images(seen[key])]
    if not (cameras or states):
        raise UserError(
            "it has no 'obs'; extract them with robomimic, or give the --task that its 'states' are of"
        )
    if not cameras or (states and not wanted.images) or "qpos" in states:
        return episode
    camera = choose_camera(cameras, wanted.camera, "--camera")
    shape = dataset_images(camera, seen[camera][:2]).shape[1:]
    return episode._replace(shape=(rows, *shape), frames=_frames(path, demo.name, camera, has_last))


def _numbers(group: Any) -> dict[str, Any]:
    """Returns the arrays of numbers in a group, which may also hold text, scalars and further groups."""
    members = group.items() if isinstance(group, Mapping) else ()
    return {key: x for key, x in members if getattr(x, "ndim", 0) and x.dtype.kind in "biuf"}


def _rows(demo: Any, key: str, has_last: bool) -> np.ndarray:
    seen = demo[f"obs/{key}"][:]
    return np.concatenate([seen, demo[f"next_obs/{key}"][-1:]]) if has_last else seen


def _joints(states: Any, wanted: ReadOptions) -> dict[str, np.ndarray]:
    """Splits rows of MuJoCo's time and state into `qpos`, `qvel` and `act`, if they fit the task's model."""
    if not wanted.joints or states.shape[1:] != (1 + sum(wanted.joints),):
        return {}
    parts = np.split(states[:, 1:], np.cumsum(wanted.joints[:-1]), axis=1)
    return {name: part for name, part in zip(("qpos", "qvel", "act"), parts, strict=True) if part.size}


def _frames(path: Path, name: str, camera: str, has_last: bool) -> Iterator[np.ndarray]:
    """Yields upright images. LIBERO's files, and replays of them, store the bottom row first."""
    with _opened(path) as data:
        is_libero = _LIBERO & data.attrs.keys() or all(x in data[name] for x in _REPLAY)
        is_upended = is_libero and data.attrs.get("macros_image_convention") not in ("opencv", b"opencv")
        yield from dataset_images(camera, _rows(data[name], camera, has_last))[:, :: -1 if is_upended else 1]
