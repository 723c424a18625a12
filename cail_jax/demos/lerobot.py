"""Reads a LeRobot dataset of version 2 or 3: Parquet tables, with images inside them or in videos."""

import collections
import functools
import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cail_jax.demos.episodes import Episode, Imported, check_length, with_steps
from cail_jax.demos.reading import Damaged, ReadOptions, field, naming, reading
from cail_jax.demos.videos import as_shown, clips, picture_shape
from cail_jax.envs.spaces import choose_camera
from cail_jax.errors import UserError, from_extra

_log = logging.getLogger(__name__)

_COLUMNS = {
    "action": ["actions?"],
    "reward": ["(next[._])?rewards?"],
    "state": ["(obs(ervations?)?[./_])?states?", "(obs(ervations?)?[./_])?env(ironment)?_states?"],
}
"""The names that datasets give to each array. Where a column is missing, its parts `NAME.PART` are joined."""
_ORDERS = ("frame_index", "index", "timestamp")
_BOOKKEEPING = re.compile(r"(.*_)?index|timestamp")
_Entry = dict[str, Any]


def read(paths: list[Path], limit: int, wanted: ReadOptions) -> Imported:
    """Returns the episodes of one LeRobot folder. A row holds an observation and the action taken there."""
    (folder,) = paths
    with reading(folder / "meta/info.json", "LeRobot dataset", "download it again", place=folder):
        dataset = _Dataset(folder, wanted)
        entries = wanted.first(dataset.entries)
        episodes = [dataset.episode(entry) for entry in entries]
        if dataset.camera:
            episodes = [
                episode._replace(shape=(*episode.shape, *shape), frames=frames)
                for episode, (shape, frames) in zip(episodes, dataset.images(len(entries)), strict=True)
            ]
    return Imported(episodes, {"action_repeat": 1})


class _Dataset:
    def __init__(self, folder: Path, wanted: ReadOptions) -> None:
        self._parquet = from_extra("pyarrow.parquet", "data", "a LeRobot dataset")
        self._folder, self._info = folder, json.loads((folder / "meta/info.json").read_bytes())
        self._fps, features = field(self._info, "fps", int | float), field(self._info, "features", dict)
        if not self._fps > 0:
            raise Damaged(f"its 'fps' is {self._fps}")
        self._kinds = {name: field(feature, "dtype", str) for name, feature in features.items()}
        numbers = [name for name, kind in self._kinds.items() if re.match("u?int|float|double|bool", kind)]
        self._columns = {
            key: [x for name in names for x in _named(numbers, name)] for key, names in _COLUMNS.items()
        }
        self._read = tuple(name for names in self._columns.values() for name in names)
        if unread := [
            name for name in numbers if name not in self._read and not _BOOKKEEPING.fullmatch(name)
        ]:
            _log.info(f"{folder.name}: the columns {', '.join(unread)} are not read")
        cameras = [name for name, kind in self._kinds.items() if kind in ("video", "image")]
        if not (cameras or self._columns["state"]):
            raise UserError("it has neither a camera nor 'observation.state'")
        is_seen = cameras and (wanted.images or not self._columns["state"])
        self.camera = choose_camera(cameras, wanted.camera, "--camera") if is_seen else ""
        self.entries = self._entries()
        # Consecutive episodes share a file.
        self._table = functools.lru_cache(maxsize=1)(self._read_table)

    def episode(self, entry: _Entry) -> Episode:
        """Returns an episode without its images."""
        table, place = self._rows(entry, self._read), f"episode {entry['episode_index']}"
        with naming(place):
            check_length(len(table))
            arrays = {
                key: np.hstack([_array(table, x) for x in names])
                for key, names in self._columns.items()
                if names
            }
            action, reward = arrays.pop("action", None), arrays.pop("reward", None)
            episode = Episode(f"{self._folder}, {place}", (len(table),), (), states=arrays, rate=self._fps)
            return with_steps(episode, action, reward)

    def images(self, count: int) -> list[tuple[tuple[int, ...], Iterator[np.ndarray]]]:
        """Returns the shape of an image and all the images, for each of the first `count` episodes."""
        if self._kinds[self.camera] == "image":
            return [(next(self._stills(entry)).shape, self._stills(entry)) for entry in self.entries[:count]]
        prefix = f"videos/{self.camera}/"
        found: dict[int, tuple[tuple[int, ...], Iterator[np.ndarray]]] = {}
        spans: dict[Path, dict[int, tuple[float, int]]] = collections.defaultdict(dict)
        for place, entry in enumerate(self.entries):
            start = field(entry, f"{prefix}from_timestamp", int | float, 0)
            spans[self._path("video_path", entry, prefix)][place] = start, entry["length"]
        for path, own in spans.items():
            if min(own) < count:
                shape, frames = picture_shape(path), clips(path, [*own.values()], self._fps)
                found |= {place: (shape, clip) for place, clip in zip(own, frames, strict=True)}
        return [found[place] for place in range(count)]

    def _entries(self) -> list[_Entry]:
        """Returns the metadata of each episode, in order."""
        if (version := field(self._info, "codebase_version", str)).startswith("v2."):
            lines = (self._folder / "meta/episodes.jsonl").read_bytes().splitlines()
            entries = [json.loads(line) for line in lines if line.strip()]
        elif version.startswith("v3."):
            files = self._folder.glob("meta/episodes/*/[!.]*.parquet")
            entries = [entry for file in files for entry in self._parquet.read_table(file).to_pylist()]
        else:
            raise UserError(f"it is of LeRobot's format {version}; convert it to v2.1 or v3.0 with LeRobot")
        if len(entries) != (total := field(self._info, "total_episodes", int | float)) or not entries:
            raise UserError(f"it lists {len(entries)} of its {total} episodes; download it again")
        return sorted(
            entries, key=lambda entry: (field(entry, "episode_index", int), field(entry, "length", int))
        )

    def _path(self, template: str, entry: _Entry, prefix: str) -> Path:
        index, text = entry["episode_index"], field(self._info, template, str)
        names = {key.removeprefix(prefix): value for key, value in entry.items() if key.startswith(prefix)}
        names |= {"episode_index": index, "video_key": self.camera}
        try:
            path = Path(
                text.format(**names, episode_chunk=index // field(self._info, "chunks_size", int, 1000))
            )
        except (LookupError, TypeError, ValueError, ZeroDivisionError):
            raise Damaged(f"its {template} {text!r} does not fit episode {index}") from None
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"its {template} leads out of its folder; mend meta/info.json")
        return self._folder / path

    def _read_table(self, path: Path, columns: tuple[str, ...]) -> tuple[Any, np.ndarray]:
        """Returns a file's rows in the order of episodes and of time, and each row's episode."""
        with reading(path, "Parquet file", "download it again"):
            stored = self._parquet.read_schema(path).names
            order = ["episode_index", *[name for name in _ORDERS if name in stored][:1]]
            table = self._parquet.read_table(path, columns=[*order, *columns])
            table = table.sort_by([(name, "ascending") for name in order])
            return table, table["episode_index"].to_numpy()

    def _rows(self, entry: _Entry, columns: tuple[str, ...]) -> Any:
        path, index, length = self._path("data_path", entry, "data/"), entry["episode_index"], entry["length"]
        table, episodes = self._table(path, columns)
        start, end = np.searchsorted(episodes, [index, index + 1])
        rows = table.slice(start, end - start)
        counters = [rows[name].to_numpy() for name in _ORDERS[:2] if name in rows.column_names]
        if len(rows) != length or np.any(np.diff(counters) != 1):
            raise UserError(
                f"{path}: it lacks some of the {length} rows of episode {index}; download it again"
            )
        return rows

    def _stills(self, entry: _Entry) -> Iterator[np.ndarray]:
        cells = self._rows(entry, (self.camera,))[self.camera]
        with reading(self._path("data_path", entry, "data/"), "table of images", "download it again"):
            for cell in cells:
                content = io.BytesIO(field(cell.as_py(), "bytes", bytes))
                yield as_shown(Image.open(content, formats=["PNG", "JPEG"]))


def _named(columns: list[str], pattern: str) -> list[str]:
    """Returns the column of that name, preferring LeRobot's own spelling, or else its parts."""
    whole = sorted((x for x in columns if re.fullmatch(pattern, x)), key=lambda x: ("." not in x, len(x)))
    return whole[:1] or [name for name in columns if re.fullmatch(f"{pattern}[./].+", name)]


def _array(table: Any, name: str) -> np.ndarray:
    """Returns a column of numbers, or of nested lists of them, as (N, n) float32."""
    values = table[name].combine_chunks()
    values = getattr(values, "storage", values)
    while hasattr(values, "value_lengths"):
        if len(values.value_lengths().unique()) > 1:
            raise Damaged(f"the rows of {name!r} differ in length")
        values = values.flatten()
    return values.cast("float32", safe=False).to_numpy(zero_copy_only=False).reshape(len(table), -1)
