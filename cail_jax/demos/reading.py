"""What every reader of demonstrations needs: errors that name the file, a size limit, and `.npz` arrays."""

import contextlib
import dataclasses
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from cail_jax.envs.spaces import ActionRange
from cail_jax.errors import UserError, one_line

_T = TypeVar("_T")
_NPZ = ".npz file of plain arrays", "write it with numpy.savez, with all episodes padded to one length"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wanted:
    """What to read of a source, and what is known of the task. A 0 or None leaves the matter open."""

    count: int = 0
    """How many episodes, from the first."""
    camera: str = ""
    images: bool = True
    """Whether images are of use, where a source has states too."""
    size: int = 0
    """The side of the square that each image is shrunk to as it is decoded."""
    most_video_bytes: int = 0
    """Without a `size`, videos that would take more than this are shrunk to the usual one."""
    crop: tuple[int, ...] | None = None
    """Left, top, width and height."""
    fps: float = 0
    """How many images to take from each second of a video. Without it or `frame_seconds`, all are."""
    frame_seconds: float = 0
    video_repeat: int = 2
    """How many frames apart a video's images are to be."""
    action_range: ActionRange | None = None
    joints: tuple[int, ...] | None = None
    """The widths of `qpos`, `qvel` and `act`."""

    def first(self, episodes: Sequence[_T]) -> Sequence[_T]:
        if self.count > len(episodes):
            raise UserError(f"there are {len(episodes)} episodes, not {self.count}; lower --num-demos")
        return episodes[: self.count or None]


AS_STORED = Wanted()


class Budget:
    """Counts the bytes that files will unpack to."""

    def __init__(self, limit: int) -> None:
        self._limit, self._spent = limit, 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise UserError(
                f"the demonstrations unpack to more than the limit of {self._limit >> 30} GiB; "
                "use fewer or shorter episodes, or smaller images"
            )


@contextlib.contextmanager
def naming(place: Path | str) -> Iterator[None]:
    """Says where the mistakes of this block lie."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


@contextlib.contextmanager
def reading(path: Path, kind: str, cure: str, *, place: Path | None = None) -> Iterator[None]:
    """Blames the file for any failure, since decoders meet damage with errors of every type."""
    with naming(place or path):
        if not path.is_file():
            raise UserError("not a regular file; put the file itself in place of a pipe or a broken link")
        try:
            yield
        except UserError:
            raise
        except PermissionError:
            raise UserError("you may not read it; change its permissions") from None
        except Exception as error:
            raise UserError(
                f"not a readable {kind} ({one_line(error)}); copy it again if it was cut short, or {cure}"
            ) from None


def array_sizes(path: Path) -> dict[str, int]:
    """The bytes of each array of a `.npz` file, from its index alone."""
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive:
        members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
        return {member.filename.removesuffix(".npy"): member.file_size for member in members}


def weigh_arrays(path: Path, names: Iterable[str], budget: Budget) -> list[str]:
    """Spends the size of those of `names` that a `.npz` file has, and returns them."""
    sizes = array_sizes(path)
    found = [name for name in names if name in sizes]
    with naming(path):
        budget.spend(sum(sizes[name] for name in found))
    return found


def read_arrays(path: Path, names: Iterable[str]) -> dict[str, np.ndarray]:
    arrays = {}
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive:
        for name in names:
            with archive.open(f"{name}.npy") as member:
                arrays[name] = np.lib.format.read_array(member)
                # The checksum is compared only at a member's end.
                if member.read(1):
                    raise ValueError(f"{name!r} is longer than its shape")
    return arrays


def read_first_rows(path: Path, name: str, rows: int, of: int, budget: Budget) -> np.ndarray:
    """Unpacks no more than the first `rows` of an array that must have `of`."""
    with reading(path, *_NPZ), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        is_short = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, is_transposed, dtype = read_header(member)
        if shape[:1] != (of,) or dtype.kind not in "biuf":
            raise UserError(f"{name!r} must be {of} rows of numbers, not {dtype} of shape {shape}")
        is_whole = rows == of or is_transposed
        budget.spend((of if is_whole else rows) * math.prod(shape[1:]) * dtype.itemsize)
        if not is_whole:
            content = member.read(rows * math.prod(shape[1:]) * dtype.itemsize)
            return np.frombuffer(content, dtype).reshape(rows, *shape[1:])
    return read_arrays(path, [name])[name][:rows]
