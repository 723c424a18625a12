"""Contact sheets: a row for each episode, from its first image to its last."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cail_jax.demos.drawing import environment_of
from cail_jax.demos.fit import check_widths
from cail_jax.demos.format import Demos
from cail_jax.errors import UserError
from cail_jax.files import check_new, whole
from cail_jax.render.resize import resized

TILE = 84
_COLUMNS = 10
_MOST_EPISODES = 20
_GAP, _CAPTION = 2, 14
_SUFFIXES = (".png", ".jpg", ".jpeg")


def check_sheet_path(path: Path) -> None:
    """Raises `UserError` unless `path` is a new PNG or JPEG file."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"cannot write a picture to {path}; end its name in .png or .jpg")
    check_new(path)


def write_sheet(path: Path, demos: Demos, task: str | None, renderer_name: str | None) -> None:
    """Writes a sheet of the stored frames, or else of the states drawn. Each caption is `episode: row`."""
    renderer = None
    if demos.frames is None and demos.qpos is None:
        raise UserError("these demonstrations have neither frames nor qpos to draw; leave out --sheet")
    if demos.frames is None:
        environment = environment_of(demos, task, TILE, renderer_name)
        check_widths(demos, environment)
        renderer = environment.renderer
    lines = []
    for episode in _spread(len(demos.length), _MOST_EPISODES):
        rows = _spread(demos.length[episode] + 1, _COLUMNS)
        stored = getattr(demos, "qpos" if renderer else "frames")[episode, rows]
        scenes = None if demos.scene is None else demos.scene[episode, rows]
        lines.append((str(episode), rows, renderer.draw_all(stored, scenes) if renderer else stored))
    _write_lines(path, lines)


def write_comparison(path: Path, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
    """Writes each of the expert's episodes above one of the agent's. An episode is (T, H, W, C) uint8."""
    episodes = (
        (name, images) for pair in pairs for name, images in zip(("expert", "agent"), pair, strict=True)
    )
    _write_lines(path, [(name, rows := _spread(len(x), _COLUMNS), x[rows]) for name, x in episodes])


def _write_lines(path: Path, lines: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> None:
    """Writes a line for each name, numbers of rows and their images."""
    sheet = Image.new("RGB", (_COLUMNS * (TILE + _GAP), len(lines) * (TILE + _CAPTION)), "white")
    pen = ImageDraw.Draw(sheet)
    for line, (name, rows, images) in enumerate(lines):
        tiles = resized(np.broadcast_to(images, (*images.shape[:3], 3)), TILE, TILE)
        for column, (row, tile) in enumerate(zip(rows, tiles, strict=True)):
            left, top = column * (TILE + _GAP), line * (TILE + _CAPTION)
            sheet.paste(Image.fromarray(tile), (left, top))
            pen.text((left + 2, top + TILE), f"{name}: {row}", "black", font_size=11)
    with whole(path) as partial:
        sheet.save(partial, Image.registered_extensions()[path.suffix.lower()])


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
