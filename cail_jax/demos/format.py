"""Demonstrations, and the `.npz` file that holds them (docs/formats.md)."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.demos.episodes import Episode, cropped, padded, rows_at
from cail_jax.demos.reading import AS_STORED, Budget, ReadOptions, naming, read_arrays
from cail_jax.demos.sources import DATASETS, Format, frame_files, identify
from cail_jax.errors import UserError
from cail_jax.files import digest_files, local_path, whole

VERSION = 3
"""A file is written as the earliest version that has all of its keys."""
MAX_BYTES = 8 * 2**30
"""The most that demonstrations may take once unpacked."""
UNKNOWN_RENDERER = "unknown"
OWN_RENDERER = "own"
"""Frames that an environment showed or rendered itself."""

_MINARI = "minari:"
_RATE_TOLERANCE = 0.02
_SINCE = dict.fromkeys(["scene", "state", "terminated", "goal_size"], 2)
_SINCE |= dict.fromkeys(["action_range", "extra_reward", "rate"], 3)
_PER_EPISODE = ("terminated", "extra_reward", "rate")
_SHIPPED = Path(__file__).parent / "shipped"
_PER_STATE = ("qpos", "qvel", "act", "scene", "state", "frames")
_AXES = dict.fromkeys(_PER_STATE, "E, T+1, n") | {"frames": "E, T+1, H, W, 3"}
_AXES |= {"action": "E, T, A", "reward": "E, T"}


@dataclasses.dataclass(frozen=True)
class Demos:
    """E episodes of at most T agent steps. Rows past an episode's `length` are padding.

    `qpos`, `qvel`, `act`, `scene` and `state` are (E, T+1, n), `frames` is (E, T+1, H, W, 3) uint8, `action`
    is (E, T, A) and `reward` is (E, T). docs/formats.md describes each field.
    """

    task: str
    """The task's name, or "" if the source names none."""
    action_repeat: int
    length: np.ndarray
    qpos: np.ndarray | None = None
    qvel: np.ndarray | None = None
    act: np.ndarray | None = None
    frames: np.ndarray | None = None
    renderer: str | None = None
    action: np.ndarray | None = None
    reward: np.ndarray | None = None
    scene: np.ndarray | None = None
    state: np.ndarray | None = None
    terminated: np.ndarray | None = None
    goal_size: int | None = None
    action_range: np.ndarray | None = None
    """The controls that actions of -1 and 1 stand for, (2, A). It is None once a task has scaled them."""
    extra_reward: np.ndarray | None = None
    """Each episode's reward for a step that has no row, (E,)."""
    rate: np.ndarray | None = None
    """Each episode's rows a second, (E,), or 0 if a row is the usual step of any task, as after `--fps`.

    It is None once a task has set `action_repeat` by it.
    """

    def stored(self) -> dict[str, Any]:
        """Returns the fields that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def is_real(self, name: str) -> np.ndarray:
        """Returns a mask over the first two axes of the array `name`, which is false on padding."""
        return np.arange(getattr(self, name).shape[1]) < self.length[:, None] + (name in _PER_STATE)

    def rows(self, name: str) -> np.ndarray:
        """Returns the array `name` without its padding, with the episodes concatenated on the first axis."""
        return getattr(self, name)[self.is_real(name)]

    def moments(self, rows: slice | np.ndarray = slice(None)) -> dict[str, np.ndarray]:
        """Returns the given unpadded `rows` of `qpos`, `qvel`, `act` and `scene`, where they are stored."""
        return {name: self.rows(name)[rows] for name in _PER_STATE[:4] if getattr(self, name) is not None}

    def returns(self) -> np.ndarray | None:
        """Returns each episode's sum of rewards, (E,), or None if no rewards are stored."""
        if self.reward is None:
            return None
        sums = np.where(self.is_real("reward"), self.reward, 0).sum(axis=1, dtype=float)
        return sums if self.extra_reward is None else sums + self.extra_reward


def shipped_tasks() -> list[str]:
    """Returns the names of the tasks whose demonstrations come with the package."""
    return sorted(path.stem for path in _SHIPPED.glob("*.npz"))


def save_demos(demos: Demos, path: Path) -> None:
    """Writes demonstrations to a new `.npz` file, atomically."""
    with whole(path) as partial, partial.open("wb") as file:
        stored = demos.stored()
        np.savez_compressed(file, version=max(_SINCE.get(name, 1) for name in stored), **stored)


def load_demos(source: str) -> Demos:
    """Returns the demonstrations in `source`.

    `source` is the name of a task with shipped demonstrations, or a file or folder in any format of
    docs/demonstrations.md. Raises `UserError` if it cannot be read.
    """
    return read_demos(source, AS_STORED)


def read_demos(source: str, wanted: ReadOptions) -> Demos:
    """Returns the demonstrations in `source`, like `load_demos`, under the read options `wanted`.

    `wanted.size` does not apply to our own format, whose frames keep their stored scale.
    """
    kind, paths = identify(_locate(source))
    if wanted.camera and kind not in DATASETS[1:]:
        raise UserError(f"{source} has no cameras to choose from; leave out --camera")
    if wanted.fps and kind != "videos":
        raise UserError(f"{source} is no video; leave out --fps")
    demos = _own(paths[0], wanted) if kind == "own" else _imported(source, kind, paths, wanted)
    with naming(source):
        return _with_task_rate(_with_task_actions(demos, wanted), wanted)


def source_format(source: str) -> Format | None:
    """Returns the format of `source`, or None if it is missing or not recognised."""
    try:
        return identify(_locate(source))[0] if source else None
    except (OSError, UserError):
        return None


def _own(path: Path, wanted: ReadOptions) -> Demos:
    budget = Budget(MAX_BYTES)
    arrays = read_arrays(path, ["version"], budget)
    with naming(path):
        if (version := _count(arrays, "version")) > VERSION:
            raise UserError(
                f"format version {version} is newer than this release's {VERSION}; upgrade cail-jax"
            )
    # In earlier versions the later names were free for the user's own arrays.
    known = [field.name for field in dataclasses.fields(Demos) if _SINCE.get(field.name, 1) <= version]
    arrays = read_arrays(path, known, budget)
    with naming(path):
        demos = _parse(arrays)
        count = len(wanted.first(range(len(demos.length))))
        kept = {
            name: x[:count] for name, x in demos.stored().items() if name in ("length", *_AXES, *_PER_EPISODE)
        }
        if "frames" in kept:
            kept["frames"] = cropped(kept["frames"], wanted.crop)
    return dataclasses.replace(demos, **kept)


def _with_task_actions(demos: Demos, wanted: ReadOptions) -> Demos:
    """Scales actions that no task has scaled yet, if the task's range is known."""
    if demos.action is None or demos.action_range is None or not (task := wanted.action_range):
        return demos
    low, high = demos.action_range.astype(float)
    controls = (high + low) / 2 + (high - low) / 2 * demos.rows("action")
    if len(low) != len(task.middle):
        fault = f"'action' has {len(low)} columns but the task has {len(task.middle)} actuators"
    elif not task.holds(controls):
        fault = f"its actions, from {controls.min():g} to {controls.max():g}, leave the task's range"
    else:
        action = np.zeros(demos.action.shape, np.float32)
        action[demos.is_real("action")] = task.actions(controls)
        return dataclasses.replace(demos, action=action, action_range=None)
    if wanted.needs_actions:
        raise UserError(
            f"{fault}; check the task, or leave the actions out with `cail-jax demos convert --no-actions`"
        )
    return dataclasses.replace(demos, action=None, action_range=None)


def _with_task_rate(demos: Demos, wanted: ReadOptions) -> Demos:
    """Matches a `rate` to the task's, if that is known. Frames alone are resampled, as a video's are."""
    if demos.rate is not None and not demos.rate.any() and wanted.usual_repeat:
        return dataclasses.replace(demos, action_repeat=wanted.usual_repeat, rate=None)
    if demos.rate is None or not wanted.frame_seconds:
        return demos
    if demos.frames is None or demos.stored().keys() & _AXES != {"frames"}:
        repeats = 1 / (demos.rate * wanted.frame_seconds)
        if np.any(np.abs(repeats - round(repeats[0])) > _RATE_TOLERANCE * repeats):
            raise UserError(
                f"its {demos.rate[0]:g} rows a second are no whole number of the task's "
                f"{1 / wanted.frame_seconds:g} frames; store the nearest with "
                "`cail-jax demos convert SRC DST.npz --action-repeat N`"
            )
        return dataclasses.replace(demos, action_repeat=round(repeats[0]), rate=None)
    episodes = []
    for number, (frames, steps, rate) in enumerate(zip(demos.frames, demos.length, demos.rate, strict=True)):
        rows = rows_at(place := f"episode {number}", np.arange(steps + 1) / rate, wanted.video_rate)
        episodes.append(Episode(place, (len(rows), *frames.shape[1:]), map(frames.__getitem__, rows)))
    return dataclasses.replace(
        demos, action_repeat=wanted.video_repeat, rate=None, **padded(episodes, MAX_BYTES)
    )


def digest_demos(source: str) -> str:
    """Returns the digest of the files that `load_demos` reads."""
    kind, paths = identify(_locate(source))
    episodes = [frame_files(path) if kind == "frames" else [path] for path in paths]
    if kind in ("minari", "lerobot"):
        parts = [paths[0] / name for name in (("meta", "data", "videos") if kind == "lerobot" else [""])]
        episodes = [sorted(file for file in part.rglob("[!.]*") if file.is_file()) for part in parts]
    if not all(path.is_file() for files in episodes for path in files):
        raise UserError(f"{source} holds something other than regular files")
    return hashlib.sha256("".join(map(digest_files, episodes)).encode()).hexdigest()


def _locate(source: str) -> Path:
    if source in shipped_tasks():
        return _SHIPPED / f"{source}.npz"
    if source.startswith(_MINARI):
        home = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets"
        if not (path := Path(home, name := source.removeprefix(_MINARI))).is_dir():
            raise UserError(f"there is no Minari dataset at {path}; fetch it with `minari download {name}`")
        return path
    path = local_path(source) if "://" in source else Path(os.path.expanduser(source))
    if not path.exists():
        raise UserError(
            f"no demonstrations at {source!r}; give a file, a folder or one of: {', '.join(shipped_tasks())}"
        )
    return path


def _imported(source: str, kind: Format, paths: list[Path], wanted: ReadOptions) -> Demos:
    """Reads another program's files. A reader takes `paths`, the most bytes to unpack, and `wanted`."""
    from cail_jax.demos import arrays, lerobot, minari, robomimic, stacks, videos  # They are slow to import.

    read = {
        "pickle": stacks.read_pickle,
        "episodes": stacks.read_episodes,
        "videos": videos.read_videos,
        "frames": videos.read_frames,
        "arrays": arrays.read,
        "minari": minari.read,
        "robomimic": robomimic.read,
        "lerobot": lerobot.read,
    }[kind]
    episodes, shared = read(paths, MAX_BYTES, wanted)
    if kind not in ("videos", "lerobot"):
        wanted = dataclasses.replace(wanted, most_video_bytes=0)
    fields: dict[str, Any] = {
        "task": "",
        "action_repeat": AS_STORED.video_repeat,
        "renderer": UNKNOWN_RENDERER,
    }
    if kind in DATASETS and (action := episodes[0].action) is not None:
        # A dataset's actions are controls in its own units, unless its reader gives an `action_range`.
        fields["action_range"] = np.outer([-1.0, 1.0], np.ones(action.shape[-1]))
    demos = Demos(**{**fields, **shared}, **padded(episodes, MAX_BYTES, wanted))
    with naming(source):
        _check_arrays(demos)
    return demos if demos.frames is not None else dataclasses.replace(demos, renderer=None)


def _scalar(arrays: dict[str, np.ndarray], name: str, kinds: str, wanted: str) -> np.ndarray:
    if name not in arrays:
        raise UserError(f"the key {name!r} is missing; add it as {wanted}")
    if arrays[name].size != 1 or arrays[name].dtype.kind not in kinds:
        raise UserError(f"{name!r} must be {wanted}, not {arrays[name].dtype} of shape {arrays[name].shape}")
    return arrays[name].reshape(())


def _counts(name: str, values: np.ndarray) -> np.ndarray:
    if not np.all((values >= 1) & (values < 2**31) & (values == np.floor(values))):
        raise UserError(f"{name!r} must be whole and at least 1, not {values}")
    return values.astype(int)


def _count(arrays: dict[str, np.ndarray], name: str) -> int:
    return int(_counts(name, _scalar(arrays, name, "iuf", "one integer")))


def _parse(arrays: dict[str, np.ndarray]) -> Demos:
    def text(name: str) -> str:
        value = _scalar(arrays, name, "US", "one string").item()
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    length = arrays.get("length")
    if length is None or length.ndim != 1 or not length.size or length.dtype.kind not in "iuf":
        raise UserError("'length' must list the agent steps of each episode, with shape (E,) and E >= 1")
    if not arrays.keys() & {"qpos", "frames", "state"}:
        raise UserError("there is nothing to imitate; add 'qpos' or 'frames'")
    demos = Demos(
        task=text("task"),
        action_repeat=_count(arrays, "action_repeat"),
        length=_counts("length", length),
        renderer=text("renderer") if "frames" in arrays else None,
        goal_size=_count(arrays, "goal_size") if "goal_size" in arrays else None,
        **{name: arrays[name] for name in (*_AXES, *_PER_EPISODE, "action_range") if name in arrays},
    )
    _check_arrays(demos)
    return demos


def _check_arrays(demos: Demos) -> None:
    episodes, steps = len(demos.length), None
    for name, axes in _AXES.items():
        if (array := getattr(demos, name)) is None:
            continue
        wanted = f"{name!r} must have shape ({axes}) with E = {episodes}" + (
            f" and T = {steps}" if steps else ""
        )
        if array.ndim != axes.count(",") + 1:
            raise UserError(f"{wanted}, not {array.shape}")
        steps = steps or array.shape[1] - 1
        if array.shape[:2] != (episodes, steps + (name in _PER_STATE)):
            raise UserError(f"{wanted}, not {array.shape}")
        if demos.length.max() > steps:
            raise UserError(
                f"'length' reaches {demos.length.max()} steps, so {name!r} needs one row more than that"
            )
        if name == "frames":
            if array.dtype != np.uint8 or array.shape[-1] != 3 or not array.size:
                raise UserError(
                    f"'frames' must be uint8 with shape ({axes}), not {array.dtype} {array.shape}"
                )
        elif array.dtype.kind not in "iuf" or not np.all(
            np.abs(demos.rows(name)) <= np.finfo(np.float32).max
        ):
            raise UserError(
                f"{name!r} must hold finite numbers; drop or shorten the episodes where it does not"
            )
    if (ends := demos.terminated) is not None and (
        ends.shape != (episodes,) or not np.isin(ends, (0, 1)).all()
    ):
        raise UserError(f"'terminated' must be true or false for each of the {episodes} episodes")
    if demos.goal_size and (demos.state is None or demos.state.shape[-1] < 2 * demos.goal_size):
        raise UserError(
            "'goal_size' needs a 'state' that begins with the achieved goal and ends with the desired"
        )
    width = 0 if demos.action is None else demos.action.shape[-1]
    for name, shape in {"extra_reward": (episodes,), "rate": (episodes,), "action_range": (2, width)}.items():
        x = getattr(demos, name)
        if x is not None and (x.shape != shape or x.dtype.kind not in "iuf" or not np.isfinite(x).all()):
            raise UserError(f"{name!r} must hold finite numbers, with shape {shape}")
    if demos.rate is not None and demos.rate.any() and demos.rate.min() <= 0:
        raise UserError("'rate' must be above 0, or 0 for every episode")
    if width and demos.action_range is None and np.any(np.abs(demos.rows("action")) > 1 + 1e-6):
        raise UserError("'action' leaves [-1, 1]; rescale it from the actuators' range")
