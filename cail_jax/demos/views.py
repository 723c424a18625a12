"""Tells a folder's episodes from other cameras, depth maps and masks of the same takes, by their names."""

import functools
import logging
import re
from pathlib import Path

from cail_jax.errors import UserError

_log = logging.getLogger(__name__)

_WORD = "(?<![a-z])(?:{})s?(?![a-z])"
_DEPTHS = "(?:depth|disparity|segmentation)(?:map|image|img)?"
_MAPS = re.compile(_WORD.format(f"{_DEPTHS}|(?:mask|seg|semantic|normal|label|flow|ir)(?:map|image|img)?"))
_COLOURS = re.compile(_WORD.format("rgb|colou?r|(?:rgb|colou?r)?(?:image|img)|frame|video|map"))
_VIEWS = re.compile(
    _WORD.format("camera|cam|view")
    + "[ _-]?(?:[0-9]+|[a-z]+)?|"
    + _WORD.format("image|exterior")
    + "(?:[ _-]?[0-9](?![0-9]))?|"
    + _WORD.format(
        f"{_DEPTHS}|rgb|colou?r|left|right|front|back|rear|top|side|wrist|hand|gripper|head|overhead"
        "|(?!p?review)[a-z]+view|(?:wrist|hand|head)cam"
    )
)
"""A word for a view, with what tells one camera from another, as in `cam_high` and `image_1`."""


def of_one_view(folder: Path, paths: list[Path], inside: dict[Path, list[Path]]) -> list[Path]:
    """Returns episodes without their depth maps and masks. Refuses what may be several views of one take.

    If any name has a word such as `front` or `cam2`, those that begin with the same other word must all
    name that view, and each its own number. Folders that have no numbers in their names and the same files
    `inside` may be views too.
    """
    shown = {path: str(path.relative_to(folder)) for path in paths}
    names = {
        path: re.sub("(?<=[a-z])(?=[A-Z])", "_", shown[path] if inside else path.stem).lower()
        for path in paths
    }
    names = {path: names[path] for path in _without_maps(folder, names)}
    views = {path: _tokens(" ".join(_VIEWS.findall(name)), "[a-z]+") for path, name in names.items()}
    takes: dict[object, Path] = {}
    words = {path: _tokens(_VIEWS.sub(" ", name), r"[^\W\d_]+") for path, name in names.items()}
    has_views, has_words = any(views.values()), all(words.values())
    for path, name in names.items():
        subject = words[path][:1] if has_words else ()
        first = takes.setdefault(("first of", subject), path)
        keys: list[object] = [(subject, _tokens(_VIEWS.sub(" ", name), "[0-9]+"))] if has_views else []
        if inside.get(path) and not re.search("[0-9]", name):
            keys.append(frozenset(file.stem for file in inside[path]))
        rivals = [takes.setdefault(key, path) for key in keys] + [first] * (views[path] != views[first])
        if other := next((rival for rival in rivals if rival != path), None):
            raise UserError(
                f"{folder}: cannot tell whether {shown[other]} and {shown[path]} are episodes or "
                "two views of one; give one view alone, or name the episodes 1, 2, 3"
            )
    return list(names)


def _without_maps(folder: Path, names: dict[Path, str]) -> list[Path]:
    """Returns all but those such as `ep0_depth` that have a counterpart, such as `ep0` or `ep0_rgb`."""

    def take(name: str) -> tuple[str, ...]:
        return _tokens(_COLOURS.sub(" ", name))

    takes = {(len(_MAPS.findall(name)), take(_MAPS.sub(" ", name))) for name in names.values()}
    maps = {
        path: _tokens(name, "[a-z]+")
        for path, name in names.items()
        for spelling in (name, re.sub("(?<=depth)(16|32)(?![0-9])", "", name))
        for fewer in range(len(_MAPS.findall(name)))
        if (fewer, take(_MAPS.sub(" ", spelling))) in takes
    }
    kept, forms = [path for path in names if path not in maps], set(maps.values())
    if lone := [path for path in kept if _tokens(names[path], "[a-z]+") in forms]:
        raise UserError(f"{lone[0]} is named like a depth map or a mask, but has no episode; move it away")
    if maps:
        left_out = ", ".join(str(path.relative_to(folder)) for path in maps)
        _say_once(f"{folder}: left out as depth maps or masks of other episodes: {left_out}")
    return kept


def _tokens(name: str, pattern: str = r"[^\W\d_]+|\d+") -> tuple[str, ...]:
    return tuple(re.findall(pattern, name))


@functools.lru_cache(maxsize=1)
def _say_once(message: str) -> None:
    """Logs a message unless it was the last one, since a command identifies its source several times."""
    _log.info(message)
