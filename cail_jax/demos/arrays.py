"""Reads a `.npz` file of `observations`, `actions` and `terminals`, as OGBench writes it."""

from pathlib import Path

import numpy as np

from cail_jax.demos.episodes import Episode, Imported, check_length, with_steps
from cail_jax.demos.reading import Budget, ReadOptions, array_sizes, naming, read_arrays, read_first_rows
from cail_jax.demos.stacks import dataset_images, has_images
from cail_jax.errors import UserError

_SPELLINGS = {
    "observations": ["observations"],
    "next_observations": ["next_observations", "next_observation", "next_obs"],
    "actions": ["actions", "action"],
    "rewards": ["rewards", "reward"],
    "qpos": ["qpos", "infos/qpos"],
    "qvel": ["qvel", "infos/qvel"],
    "terminals": ["terminals", "terminations", "terminated", "dones"],
    "timeouts": ["timeouts", "truncations", "truncated"],
}


def read(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns the episodes of one `.npz` file, each of which ends at a row that is marked."""
    (path,), budget = paths, Budget(limit)
    stored = array_sizes(path)
    keys = {name: key for name, known in _SPELLINGS.items() for key in reversed(known) if key in stored}
    if missing := [name for name in ("actions", "terminals") if name not in keys]:
        raise UserError(f"{path} has 'observations' but no {missing[0]!r}; add it")
    marks = [keys.pop(name) for name in ("terminals", "timeouts") if name in keys]
    flags = list(read_arrays(path, marks, budget).values())
    with naming(path):
        count = len(np.atleast_1d(flags[0]))
        if not count or any(x.shape != (count,) or not np.isin(x, (0, 1)).all() for x in flags):
            raise UserError("'terminals' and any 'timeouts' must have a 0 or a 1 for each row")
        ends = wanted.first(np.union1d(np.flatnonzero(np.any(flags, axis=0)) + 1, [count]).tolist())
    arrays = {name: read_first_rows(path, key, ends[-1], count, budget) for name, key in keys.items()}
    if arrays["actions"].ndim != 2 or arrays["actions"].dtype.kind != "f":
        raise UserError(f"{path}: 'actions' must be continuous, with shape (rows, A)")
    episodes = []
    for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        with naming(place := f"{path}, episode {number}"):
            episode = _episode(place, {name: array[start:end] for name, array in arrays.items()})
        # Without timeouts beside them, terminals mark every kind of end.
        episodes.append(episode._replace(terminated=bool(flags[0][end - 1]) if flags[1:] else None))
    return Imported(episodes, {"action_repeat": 1, "renderer": "own"})


def _episode(place: str, rows: dict[str, np.ndarray]) -> Episode:
    seen, after = rows["observations"], rows.get("next_observations")
    # OGBench's goals are its own images, so its states must not be drawn instead.
    joints = {} if has_images(seen) else {name: rows[name] for name in ("qpos", "qvel") if name in rows}
    if after is not None and not joints:
        if (after.shape, has_images(after)) != (seen.shape, has_images(seen)):
            raise UserError(
                "'next_observations' differ from 'observations' in shape or type; store them alike"
            )
        seen = np.concatenate([seen, after[-1:]])
    check_length(len(seen))
    if has_images(seen):
        episode = Episode(place, (frames := dataset_images("observations", seen)).shape, frames)
    else:
        episode = Episode(place, (len(seen),), (), states=joints | {"state": seen.reshape(len(seen), -1)})
    return with_steps(episode, rows["actions"], rows.get("rewards"))
