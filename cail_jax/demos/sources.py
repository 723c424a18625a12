"""Tells which format a file or folder of demonstrations has, and puts its episodes and frames in order."""

import collections
import itertools
import re
from fractions import Fraction
from pathlib import Path
from typing import Literal

from cail_jax.demos.reading import array_sizes
from cail_jax.demos.views import of_one_view
from cail_jax.errors import UserError

Format = Literal["own", "pickle", "episodes", "videos", "frames", "arrays", "minari", "robomimic", "lerobot"]
DATASETS = ("arrays", "minari", "robomimic", "lerobot")

_PICKLES, VIDEOS, _IMAGES = (".pkl", ".pickle"), (".mp4", ".gif", ".mov"), (".png", ".jpg", ".jpeg")
_HDF5 = (".hdf5", ".h5")
_OTHER_VIDEOS = (".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv")
_OTHER_IMAGES = (".avif", ".bmp", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
ANIMATIONS = (".png", ".apng", ".webp")

_CLOCK = re.compile(r"(.*?)(?<!\d)(\d{4}(?:\D?\d\d){5}|[1-9]\d{9,18})(?:([._,-])(\d+))?(?!\d)(.*)", re.ASCII)
"""A name with a date and time or a Unix time, and perhaps a fraction of a second."""


def identify(path: Path) -> tuple[Format, list[Path]]:
    """Returns a source's format and its paths: one for all episodes, or one for each episode in order."""
    if (path / "meta/info.json").exists():
        return "lerobot", [path]
    for data in (path / "data", path):
        if (data / "metadata.json").exists() and _is_minari(data):
            return "minari", [data]
    if path.is_dir():
        return _identify_folder(path)
    suffix = path.suffix.lower()
    if suffix in VIDEOS or _is_animated(path):
        return "videos", [path]
    if suffix in (*_IMAGES, *ANIMATIONS):
        raise UserError(f"{path} is one image; give the folder that holds an episode's frames")
    if suffix in _HDF5:
        return "robomimic", [path]
    if suffix in _PICKLES:
        return "pickle", [path]
    try:
        keys = array_sizes(path)
    except UserError:
        if suffix == ".npz":
            raise
        raise UserError(
            f"{path} is not a .npz, .pkl, .hdf5, .mp4, .mov or .gif file; rename it if it is one, "
            "or convert it"
        ) from None
    if "observations" in keys and "version" not in keys:
        return "arrays", [path]
    return "episodes" if "observation" in keys and "version" not in keys else "own", [path]


def frame_files(folder: Path) -> list[Path]:
    """Returns the image files of one episode's folder, in order.

    Raises `UserError` unless their names differ in exactly one number, since the order would be a guess.
    """
    entries = _entries(folder)
    files = _with_suffix(entries, _IMAGES)
    for other in _others(entries, _OTHER_IMAGES, files):
        if files and _natural(other.stem)[::2] == _natural(files[0].stem)[::2]:
            raise UserError(f"{other} is named like a frame, but is no PNG or JPEG; convert it, or remove it")
    if in_time := _by_clock(files) or _by_decimals(files):
        return in_time
    counters: set[int] = set()
    for first, second in itertools.pairwise(files):
        before, after = _natural(first.stem), _natural(second.stem)
        changed = {place for place, (a, b) in enumerate(itertools.zip_longest(before, after)) if a != b}
        counters |= changed
        if before[::2] != after[::2] or not changed or len(counters) > 1:
            raise UserError(
                f"{folder}: cannot tell whether {second.name} is the frame after {first.name}; give each "
                "episode a folder of its own, with no other images and names that differ in one number"
            )
    return files


def _is_minari(folder: Path) -> bool:
    return (folder / "main_data.hdf5").exists() or b'"minari_version"' in (
        folder / "metadata.json"
    ).read_bytes()


def _is_animated(path: Path) -> bool:
    """Returns whether a PNG's or a WebP's header announces several frames."""
    if path.suffix.lower() not in ANIMATIONS or not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(2**16).partition(b"IDAT")[0]
    if header[8:16] == b"WEBPVP8X":
        return b"ANIM" in header
    return header.startswith(b"\x89PNG") and int.from_bytes(header.partition(b"acTL")[2][:4], "big") > 1


def _identify_folder(folder: Path) -> tuple[Format, list[Path]]:
    entries = _entries(folder)
    archives, pickles, images = (_with_suffix(entries, kind) for kind in ((".npz",), _PICKLES, _IMAGES))
    if archives and not any(identify(path)[0] == "episodes" for path in archives):
        return identify(_only(archives, ".npz")[0])
    stills = _with_suffix(entries, ANIMATIONS)
    animations = set(filter(_is_animated, stills)) if any(map(_is_animated, stills[:2])) else set()
    images = [path for path in images if path not in animations]
    inside = {path: _entries(path) for path in entries if path.is_dir()}
    clips = [path for path, files in inside.items() if _with_suffix(files, _IMAGES)]
    candidates: list[tuple[Format, list[Path]]] = [
        ("episodes", archives),
        ("pickle", pickles),
        ("videos", videos := _with_suffix(entries, VIDEOS[:2])),
        ("frames", clips),
        # One image is no episode. It may be a poster or a contact sheet.
        ("frames", images if len(images) > 1 else []),
    ]
    found = [(kind, paths) for kind, paths in candidates if paths]
    # A MOV or an animation beside other demonstrations is their preview, or what a video was made from.
    others = _others(entries, (".mov", *ANIMATIONS), videos)
    movies = [path for path in others if path in animations or path.suffix.lower() == ".mov"]
    if movies and not found:
        found = [("videos", videos)]
    if not found and (tables := _with_suffix(entries, _HDF5)):
        return "robomimic", _only(tables, ".hdf5")
    if not found and (nested := _nested_clips(folder, inside)):
        return "frames", nested
    if not found:
        raise UserError(
            f"{folder} holds no demonstrations; give a folder with .npz, .pkl, .mp4, .mov or .gif files, "
            "with two or more PNG or JPEG frames, or with a folder of frames for each episode"
        )
    if len(found) > 1:
        examples = " and ".join(paths[0].name for _, paths in found)
        raise UserError(
            f"{folder} holds demonstrations of more than one kind, such as {examples}; "
            "name the one that you mean, or give each kind a folder of its own"
        )
    ((kind, paths),) = found
    if paths is videos:
        paths = sorted(videos + movies, key=_order)
        if unread := _others(entries, _OTHER_VIDEOS, paths):
            raise UserError(
                f"{unread[0]} is a video of a kind that is not read; convert it to MP4, or move it"
            )
    if kind != "pickle":
        _check_none_deeper(sorted(inside.keys() - paths, key=_order), kind)
    if paths is clips:
        # An empty folder among them is a lost episode, which its reader refuses.
        clips = sorted(clips + [x for x in inside if not inside[x]], key=_order)
        return kind, of_one_view(folder, clips, inside)
    if paths is images:
        return kind, [folder]
    return kind, _only(paths, ".pkl") if kind == "pickle" else of_one_view(folder, paths, {})


def _nested_clips(folder: Path, outer: dict[Path, list[Path]]) -> list[Path]:
    """Returns the folders of frames that lie two deep, as `ep0/rgb` or `rgb/ep0` does."""
    inside = {path: _entries(path) for paths in outer.values() for path in paths if path.is_dir()}
    clips = [path for path, files in inside.items() if _with_suffix(files, _IMAGES) or not files]
    if not any(inside[path] for path in clips):
        return []
    bare = outer.keys() - {path.parent for path in clips}
    _check_none_deeper(sorted(bare | inside.keys() - clips), "frames")
    clips = of_one_view(folder, clips, inside)
    names = [str(path.relative_to(folder)) for path in clips]
    if odd := [name for name in names if _natural(name)[::2] != _natural(names[0])[::2]]:
        raise UserError(
            f"{folder}: cannot tell whether {names[0]} and {odd[0]} are episodes of one kind; "
            "give the folder of one kind, or name the episodes 1, 2, 3"
        )
    # An episode without frames is a lost one, which its reader refuses.
    lost = [x for x in sorted(bare) if _natural(x.name)[::2] == _natural(clips[0].parent.name)[::2]]
    return clips + lost


def _check_none_deeper(folders: list[Path], kind: Format) -> None:
    """Refuses what looks like further episodes in folders that would be passed over."""
    suffixes = {"frames": _IMAGES + _OTHER_IMAGES + VIDEOS, "videos": VIDEOS + _OTHER_VIDEOS}.get(
        kind, (".npz",)
    )
    for folder in folders:
        for path in _with_suffix(sorted(folder.rglob("*")), suffixes):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                raise UserError(
                    f"{path} lies apart from the episodes in {folder.parent}; put every episode there in the "
                    f"same form, or move {folder.name} away"
                )


def _by_clock(files: list[Path]) -> list[Path] | None:
    """Returns frames in the order of the clock in their names, or None if no clock orders them."""
    parts = [match.groups("0") for file in files if (match := _CLOCK.fullmatch(file.stem.casefold()))]
    if len(parts) < len(files):
        return None
    # A take's starting time may be followed by a count of its frames. A decimal carries into the seconds.
    pairs = [(int(re.sub(r"\D", "", whole)), x) for _, whole, _, x, _ in parts]
    steps = [(b[0] - a[0], int(b[1]) - int(a[1])) for a, b in itertools.pairwise(pairs)]
    is_counted = 2 * steps.count((0, 1)) > len(steps)
    if is_counted and (len({len(x) for _, x in pairs}) > 1 or max(steps)[0] > 1):
        return None
    # A float's decimals have under 8 digits and do not end in 0, unlike a count of nanoseconds.
    are_counts = any(mark in "_-" or re.fullmatch(".+0|.{8,}", x) for _, _, mark, x, _ in parts)
    times = [(whole, Fraction(x if are_counts else f"0.{x}")) for whole, x in pairs]
    order = sorted(range(len(files)), key=times.__getitem__)
    for column in itertools.zip_longest(*(_natural(f"{parts[at][0]} {parts[at][4]}") for at in order)):
        is_counter = all(isinstance(x, int) for x in column) and list(column) == sorted(set(column))
        if len(set(column)) > 1 and not is_counter:
            return None
    return [files[at] for at in order] if len(set(times)) == len(files) else None


def _by_decimals(files: list[Path]) -> list[Path] | None:
    """Returns frames that are named by decimal times in order, or None if the names are not times.

    In `t_0.25` the 25 is a decimal, and in `take1.25` a count. The reading with the more even steps wins.
    """
    matches = [re.fullmatch(r"(.*?)([0-9]+)[.,]([0-9]+)([^0-9]*)", file.stem.casefold()) for file in files]
    parts = [match.groups() for match in matches if match]
    if len(parts) < max(len(files), 2) or len({(before, after) for before, _, _, after in parts}) > 1:
        return None
    times, digits = [Fraction(f"{part[1]}.{part[2]}") for part in parts], [part[2] for part in parts]
    if len(set(times)) < len(times):
        return None
    in_time, width = [file for _, file in sorted(zip(times, files, strict=True))], min(map(len, digits))
    is_padded = all(text == text.lstrip("0").zfill(width) for text in digits)
    counts, has_one_whole = [Fraction(text) for text in digits], len({part[1] for part in parts}) == 1
    if not is_padded or (has_one_whole and in_time == files):
        return in_time
    if not has_one_whole:
        # Steps of 1 in the last digit may as well count episodes and their frames.
        is_time = _evenness(times) == 1 and sorted(times)[1] - min(times) != Fraction(1, 10**width)
        return in_time if is_time else None
    if _evenness(times) > _evenness(counts):
        return in_time
    if _evenness(times) < _evenness(counts) or counts[-1] - counts[0] == len(counts) - 1:
        return None
    raise UserError(
        f"{files[0].parent}: cannot tell whether names such as {files[-1].name} end in a decimal or a count; "
        "number the frames 1, 2, 3"
    )


def _evenness(values: list[Fraction]) -> float:
    """Returns the share of the gaps between sorted `values` that have the commonest size."""
    steps = collections.Counter(later - earlier for earlier, later in itertools.pairwise(sorted(values)))
    return max(steps.values()) / steps.total()


def _others(entries: list[Path], suffixes: tuple[str, ...], read: list[Path]) -> list[Path]:
    """Returns the entries with these suffixes, except those that share a stem with a file in `read`."""
    stems = {path.stem for path in read}
    return [path for path in _with_suffix(entries, suffixes) if path.stem not in stems]


def _only(files: list[Path], suffix: str) -> list[Path]:
    if len(files) > 1:
        raise UserError(
            f"{files[0].parent} holds {len(files)} {suffix} files, not one, such as {files[0].name} and "
            f"{files[1].name}; name the demonstration file itself"
        )
    return files


def _entries(folder: Path) -> list[Path]:
    """Lists a folder in natural order, without what is hidden or was left by an archiver."""
    shown = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(shown, key=_order)


def _order(path: Path) -> tuple[list[str | int], str]:
    return _natural(path.stem), path.name


def _with_suffix(paths: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()]


def _natural(name: str) -> list[str | int]:
    """Splits a name into alternating text and integers, so that 2 sorts before 10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
