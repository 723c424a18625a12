"""What the readers share: read options, errors that name the file, a size limit, and `.npz` access."""

import contextlib
import dataclasses
import math
import traceback
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError, one_line

_T = TypeVar("_T")
_DECODERS = ("av", "h5py", "json", "minari", "numpy.lib", "PIL", "pickletools", "pyarrow", "zipfile")
_WRONG_CALLS = (AttributeError, ImportError, NameError, TypeError)
_NPZ = ".npz file of plain arrays", "write it with numpy.savez, with all episodes padded to one length"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Options for reading a source, and what is known of the task. 0, "" or None leaves one unset."""

    count: int = 0
    """How many episodes, from the first."""
    camera: str = ""
    """The name of the dataset's camera to read."""
    images: bool = True
    """Whether to read the images of a source that has states too."""
    size: int = 0
    """The side of the square that each image is shrunk to as it is decoded."""
    keeps_centre: bool = False
    """Whether an image of another shape keeps only its centre, as under `picture=plain`, or is stretched."""
    most_video_bytes: int = 0
    """Without a `size`, videos that would unpack to more than this are shrunk to 84x84."""
    crop: tuple[int, ...] | None = None
    """Left, top, width and height."""
    fps: float = 0
    """How many images to take from each second of a video. Without it or `frame_seconds`, all are."""
    evens_video: bool = False
    """Whether a video of variable rate is put on an even grid even if no rate is asked for."""
    frame_seconds: float = 0
    """The duration of one of the task's frames."""
    video_repeat: int = 2
    """How many frames apart a video's images are to be."""
    usual_repeat: int = 0
    """The frames in the task's usual agent step, whatever a run sets."""
    action_range: ActionRange | None = None
    needs_actions: bool = True
    """Whether actions that do not fit `action_range` are refused. Otherwise they are left out."""
    joints: tuple[int, ...] | None = None
    """The widths of `qpos`, `qvel` and `act`."""

    @property
    def video_rate(self) -> float:
        """The images to take from each second of a video, or 0 for all."""
        return self.fps or (self.frame_seconds and 1 / (self.frame_seconds * self.video_repeat))

    def first(self, episodes: Sequence[_T]) -> Sequence[_T]:
        """Returns the first `count` episodes, or all if `count` is 0. Raises `UserError` if too few exist."""
        if self.count > len(episodes):
            raise UserError(f"there are {len(episodes)} episodes, not {self.count}; lower --num-demos")
        return episodes[: self.count or None]


AS_STORED = ReadOptions()


class Damaged(Exception):
    """A reader found that a file breaks its format. `reading` adds the file's name and the cure."""


class Budget:
    """Counts the bytes that files will unpack to, against a limit."""

    def __init__(self, limit: int) -> None:
        self._limit, self._spent = limit, 0

    def spend(self, size: int) -> None:
        """Adds `size` bytes. Raises `UserError` if the total passes the limit."""
        self._spent += size
        if self._spent > self._limit:
            raise UserError(
                f"the demonstrations unpack to more than the limit of {self._limit >> 30} GiB; "
                "use fewer or shorter episodes, or smaller images"
            )


@contextlib.contextmanager
def naming(place: Path | str) -> Iterator[None]:
    """Prefixes `place` to the message of any `UserError` raised in the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


@contextlib.contextmanager
def reading(path: Path, kind: str, cure: str, *, place: Path | None = None) -> Iterator[None]:
    """Turns a decoder's failure in the block into a `UserError` that says `path` is not a readable `kind`.

    The message starts with `place`, by default the path, and suggests `cure`. A bug passes through as it is.
    """
    with naming(place or path):
        if not (path.exists() or path.is_symlink()):
            raise UserError(f"it is missing; {cure}")
        if not path.is_file():
            raise UserError("not a regular file; put the file itself in place of a pipe or a broken link")
        try:
            yield
        except PermissionError:
            raise UserError("you may not read it; change its permissions") from None
        except Exception as error:
            if not _is_about_the_file(error):
                raise
            cause = error if isinstance(error, Damaged) else one_line(error)
            raise UserError(
                f"not a readable {kind} ({cause}); copy it again if it was cut short, or {cure}"
            ) from None


def _is_about_the_file(error: Exception) -> bool:
    """Decoders raise errors of many types on a damaged file, so an error is also told by where it arose."""
    modules = [type(error).__module__]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # A compiled module is known only by the relative path of its source.
        source = Path(frame.f_code.co_filename)
        modules += [
            frame.f_globals.get("__name__", ""),
            *(() if source.is_absolute() else source.parent.parts),
        ]
    is_decoders = any(f"{module}.".startswith(f"{name}.") for module in modules for name in _DECODERS)
    # In this module h5py raises `TypeError` for a stored type that it does not know.
    is_wrong_call = isinstance(error, _WRONG_CALLS) and "h5py.h5t" not in modules
    return isinstance(error, Damaged | OSError) or (is_decoders and not is_wrong_call)


def field(record: Any, key: str, kind: Any, default: Any = None) -> Any:
    """Returns an entry of a mapping that a file holds. Raises `Damaged` unless it is a `kind`."""
    value = record.get(key, default) if isinstance(record, Mapping) else None
    if not isinstance(value, kind):
        raise Damaged(f"{key!r} is missing or of the wrong type")
    return value


def array_sizes(path: Path) -> dict[str, int]:
    """Returns the bytes of each array in a `.npz` file, without unpacking any."""
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive:
        members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
        return {member.filename.removesuffix(".npy"): member.file_size for member in members}


def read_arrays(path: Path, names: Iterable[str], budget: Budget | None = None) -> dict[str, np.ndarray]:
    """Returns those of the named arrays that a `.npz` file has, with their checksums verified.

    Their size is charged to any `budget` before one is unpacked.
    """
    arrays, sizes = {}, array_sizes(path)
    found = [name for name in names if name in sizes]
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive:
        if budget:
            budget.spend(sum(sizes[name] for name in found))
        for name in found:
            with archive.open(f"{name}.npy") as member:
                arrays[name] = np.lib.format.read_array(member)
                # The checksum is compared only at a member's end.
                if member.read(1):
                    raise Damaged(f"{name!r} is longer than its shape")
    return arrays


def read_first_rows(path: Path, name: str, rows: int, of: int, budget: Budget) -> np.ndarray:
    """Returns the first `rows` rows of the array `name` in a `.npz` file, unpacking no more than needed.

    Raises `UserError` unless the whole array has `of` rows of numbers.
    """
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        is_short = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, is_transposed, dtype = read_header(member)
        if shape[:1] != (of,) or dtype.kind not in "biuf":
            raise UserError(f"{name!r} must be {of} rows of numbers, not {dtype} of shape {shape}")
        is_whole = rows == of or is_transposed
        budget.spend((of if is_whole else rows) * math.prod(shape[1:]) * dtype.itemsize)
        if not is_whole:
            size = rows * math.prod(shape[1:]) * dtype.itemsize
            if len(content := member.read(size)) != size:
                raise Damaged(f"{name!r} is shorter than its shape")
            return np.frombuffer(content, dtype).reshape(rows, *shape[1:])
    return read_arrays(path, [name])[name][:rows]
