"""What every reader of demonstrations needs: errors that name the file, a size limit, and `.npz` arrays."""

import contextlib
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cail_jax.errors import UserError, one_line

_NPZ = ".npz file of plain arrays", "write it with numpy.savez, with all episodes padded to one length"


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
def reading(path: Path, kind: str, cure: str) -> Iterator[None]:
    """Blames the file for any failure, since decoders meet damage with errors of every type."""
    with naming(path):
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
