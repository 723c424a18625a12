"""Demonstrations, and the `.npz` file that holds them (docs/formats.md)."""

import dataclasses
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.types import UserError

VERSION = 1
MAX_BYTES = 8 * 2**30
"""Of a file's arrays once unpacked."""

_SHIPPED = Path(__file__).parent / "shipped"
_PER_STATE = ("qpos", "qvel", "act", "frames")
_AXES = {"qpos": "E, T+1, n", "qvel": "E, T+1, n", "act": "E, T+1, n", "frames": "E, T+1, H, W, 3"}
_AXES |= {"action": "E, T, A", "reward": "E, T"}


@dataclasses.dataclass(frozen=True)
class Demos:
    """E episodes of at most T agent steps. Rows past an episode's `length` are padding."""

    task: str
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


def save_demos(demos: Demos, path: Path) -> None:
    """Writes a new file, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, version=VERSION, **demos.stored())
    partial.replace(path)


def load_demos(source: str) -> Demos:
    """Reads a task's shipped demonstrations, a file, or the one `.npz` file in a folder."""
    path = _locate(source)
    try:
        return _parse(_read(path))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _locate(source: str) -> Path:
    if source in shipped_tasks():
        return _SHIPPED / f"{source}.npz"
    path = Path(os.path.expanduser(source))
    if not path.exists():
        raise UserError(
            f"no demonstrations at {source!r}; give a file, a folder or one of: {', '.join(shipped_tasks())}"
        )
    if not path.is_dir():
        return path
    files = [
        file for file in path.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith(".")
    ]
    if len(files) != 1:
        raise UserError(f"{path} holds {len(files)} .npz files, not one; name the demonstration file itself")
    return files[0]


def _read(path: Path) -> dict[str, np.ndarray]:
    known = {"version", *(field.name for field in dataclasses.fields(Demos))}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name: f"{name}.npy" for name in known if f"{name}.npy" in archive.namelist()}
            if sum(archive.getinfo(member).file_size for member in members.values()) > MAX_BYTES:
                raise UserError(
                    f"unpacks to more than the limit of {MAX_BYTES >> 30} GiB; use fewer episodes"
                )
            return {name: np.lib.format.read_array(archive.open(member)) for name, member in members.items()}
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        MemoryError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise UserError(
            f"not a readable .npz file of plain arrays ({error}); copy it again if it was cut short, "
            "or write it with numpy.savez, with all episodes padded to one length"
        ) from None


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
