"""Poses a model from stored arrays, so that it can be drawn.

A picture depends on `qpos` and on the *scene*: one vector of all else that can change it (docs/formats.md).
"""

import copy

import mujoco
import numpy as np

_MOCAP = ("mocap_pos", "mocap_quat")
_PLACES = ("body_pos", "body_quat", "geom_pos", "geom_quat", "site_pos", "site_quat", "light_pos")
_APPEARANCE = ("geom_size", "geom_rgba", "site_size", "site_rgba", "mat_rgba")


def place(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Brings all that a picture shows up to date with `qpos` and the mocap poses."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    mujoco.mj_flex(model, data)
    mujoco.mj_tendon(model, data)


def layout(model: mujoco.MjModel) -> dict[str, bytes]:
    """Returns the contents of the model's positions, sizes and colours, by their names."""
    return {name: getattr(model, name).tobytes() for name in (*_PLACES, *_APPEARANCE, "cam_pos", "cam_quat")}


class Stage:
    """Poses its own copy of a model.

    A scene has `width` entries: the mocap poses and, if the environment has `edited` the model, its
    positions, sizes and colours.
    """

    def __init__(self, model: mujoco.MjModel, *, edited: bool = False) -> None:
        self.original, self.model, self.edited = model, copy.copy(model), edited
        self.data = mujoco.MjData(self.model)
        self._fields = self._views(self.model, self.data)
        self._usual, self._ends = np.concatenate(self._fields), np.cumsum([x.size for x in self._fields])
        self.width = len(self._usual)

    def scene_of(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """Returns the scene of a simulation, (width,) float32."""
        return np.concatenate(self._views(model, data), dtype=np.float32)

    def set(self, qpos: np.ndarray, scene: np.ndarray | None = None) -> None:
        """Poses the model as far as a picture needs. Without a scene it takes the model's own."""
        model, data, values = self.model, self.data, self._usual if scene is None else scene
        data.qpos = qpos
        for field, end in zip(self._fields if self.width else (), self._ends, strict=False):
            field[:] = values[end - field.size : end]
        place(model, data)

    def changed_appearance(self, scenes: np.ndarray) -> list[str]:
        """Returns the sizes and colours that are not the model's own in any of (N, width) scenes."""
        differs = (np.abs(scenes - self._usual) > 1e-5).any(axis=0)
        parts = np.split(differs, self._ends[:-1])[len(_MOCAP) + len(_PLACES) :]
        return [name for name, part in zip(_APPEARANCE, parts, strict=False) if part.any()]

    def _views(self, model: mujoco.MjModel, data: mujoco.MjData) -> list[np.ndarray]:
        own = [getattr(model, name) for name in _PLACES + _APPEARANCE] if self.edited else []
        return [x.reshape(-1) for x in (*(getattr(data, name) for name in _MOCAP), *own)]
