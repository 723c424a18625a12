"""Demonstrations, and the `.npz` file that holds them (docs/formats.md)."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.demos.reading import Budget, naming, read_arrays, weigh_arrays
from cail_jax.demos.sources import Format, frame_files, identify
from cail_jax.errors import UserError
from cail_jax.files import digest_files, local_path, whole

VERSION = 1
MAX_BYTES = 8 * 2**30
"""The most that demonstrations may take once unpacked."""
UNKNOWN_RENDERER = "unknown"

_USUAL_ACTION_REPEAT = 2
_SHIPPED = Path(__file__).parent / "shipped"
_PER_STATE = ("qpos", "qvel", "act", "frames")
_AXES = {"qpos": "E, T+1, n", "qvel": "E, T+1, n", "act": "E, T+1, n", "frames": "E, T+1, H, W, 3"}
_AXES |= {"action": "E, T, A", "reward": "E, T"}


@dataclasses.dataclass(frozen=True)
class Demos:
    """E episodes of at most T agent steps. Rows past an episode's `length` are padding."""

    task: str
    """It is empty where the source names none."""
    action_repeat: int
    length: np.ndarray
    qpos: np.ndarray | None = None
    qvel: np.ndarray | None = None
    act: np.ndarray | None = None
    frames: np.ndarray | None = None
    renderer: str | None = None
    action: np.ndarray | None = None
    reward: np.ndarray | None = None

    def stored(self) -> dict[str, Any]:
        """The fields that are there."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def is_real(self, name: str) -> np.ndarray:
        """Marks, over an array's first two axes, the rows that are not padding."""
        return np.arange(getattr(self, name).shape[1]) < self.length[:, None] + (name in _PER_STATE)

    def rows(self, name: str) -> np.ndarray:
        """The rows of an array without the padding, episode after episode."""
        return getattr(self, name)[self.is_real(name)]

    def returns(self) -> np.ndarray | None:
        if self.reward is None:
            return None
        return np.array(
            [row[:steps].sum(dtype=float) for row, steps in zip(self.reward, self.length, strict=True)]
        )


def shipped_tasks() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.npz"))


def is_replaced(source: str, edition: int) -> bool:
    """Whether `source` names shipped demonstrations that have changed since `edition`."""
    return source in shipped_tasks() and _locate(source, edition) != _locate(source, None)


def save_demos(demos: Demos, path: Path) -> None:
    """Writes a new file, whole or not at all."""
    with whole(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, version=VERSION, **demos.stored())


def load_demos(source: str, edition: int | None = None) -> Demos:
    """Reads a task's shipped demonstrations, or a file or folder in any format of docs/demonstrations.md.

    Shipped ones are those of `edition`, by default the latest.
    """
    kind, paths = identify(_locate(source, edition))
    if kind != "own":
        return _imported(kind, paths)
    known = ["version", *(field.name for field in dataclasses.fields(Demos))]
    arrays = read_arrays(paths[0], weigh_arrays(paths[0], known, Budget(MAX_BYTES)))
    with naming(paths[0]):
        return _parse(arrays)


def digest_demos(source: str, edition: int | None = None) -> str:
    """Returns the digest of the files that `load_demos` reads."""
    kind, paths = identify(_locate(source, edition))
    episodes = [frame_files(path) if kind == "frames" else [path] for path in paths]
    if not all(path.is_file() for files in episodes for path in files):
        raise UserError(f"{source} holds something other than regular files")
    return hashlib.sha256("".join(map(digest_files, episodes)).encode()).hexdigest()


def _locate(source: str, edition: int | None) -> Path:
    if source in shipped_tasks():
        replaced = _SHIPPED / f"edition{edition}" / f"{source}.npz"
        return replaced if replaced.exists() else _SHIPPED / f"{source}.npz"
    path = local_path(source) if "://" in source else Path(os.path.expanduser(source))
    if not path.exists():
        raise UserError(
            f"no demonstrations at {source!r}; give a file, a folder or one of: {', '.join(shipped_tasks())}"
        )
    return path


def _imported(kind: Format, paths: list[Path]) -> Demos:
    # The decoders are slow to import.
    from cail_jax.demos import episodes, images, stacks, videos

    read, renderer = {
        "pickle": (stacks.read_pickle, "opengl"),
        "episodes": (stacks.read_episodes, "opengl"),
        "videos": (videos.read_videos, UNKNOWN_RENDERER),
        "frames": (images.read_frames, UNKNOWN_RENDERER),
    }[kind]
    arrays = episodes.padded(read(paths, MAX_BYTES), MAX_BYTES)
    return Demos(task="", action_repeat=_USUAL_ACTION_REPEAT, renderer=renderer, **arrays)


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


def _parse(arrays: dict[str, np.ndarray]) -> Demos:
    def count(name: str) -> int:
        return int(_counts(name, _scalar(arrays, name, "iuf", "one integer")))

    def text(name: str) -> str:
        value = _scalar(arrays, name, "US", "one string").item()
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    if count("version") != VERSION:
        raise UserError(
            f"format version {count('version')} is newer than this release's {VERSION}; upgrade cail-jax"
        )
    length = arrays.get("length")
    if length is None or length.ndim != 1 or not length.size or length.dtype.kind not in "iuf":
        raise UserError("'length' must list the agent steps of each episode, with shape (E,) and E >= 1")
    if "qpos" not in arrays and "frames" not in arrays:
        raise UserError("there is nothing to imitate; add 'qpos' or 'frames'")
    demos = Demos(
        task=text("task"),
        action_repeat=count("action_repeat"),
        length=_counts("length", length),
        renderer=text("renderer") if "frames" in arrays else None,
        **{name: arrays[name] for name in _AXES if name in arrays},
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
    if demos.action is not None and np.any(np.abs(demos.rows("action")) > 1 + 1e-6):
        raise UserError("'action' leaves [-1, 1]; rescale it from the actuators' range")
