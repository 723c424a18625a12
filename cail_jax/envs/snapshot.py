"""What tasks and cameras read of the physics, whichever backend computed it, or posed from stored arrays.

A picture depends on `qpos` and on the *scene*: one vector of all else that can change it (docs/formats.md).
"""

import copy
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax.flatten_util import ravel_pytree

from cail_jax.types import Array, PyTree

UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]
"""The warnings with which MuJoCo marks a simulation that has blown up."""
_MOCAP = ("mocap_pos", "mocap_quat")
_PLACES = ("body_pos", "body_quat", "geom_pos", "geom_quat", "site_pos", "site_quat", "light_pos")
_APPEARANCE = ("geom_size", "geom_rgba", "site_size", "site_rgba", "mat_rgba")


class Snapshot(NamedTuple):
    """MuJoCo's fields of these names, up to date with `qpos` and `qvel`. Rotations are (n, 3, 3).

    Touch, force and acceleration sensors are those of the last physics step, as in dm_control.
    """

    qpos: Any
    qvel: Any
    act: Any
    ctrl: Any
    sensordata: Any
    xpos: Any
    xmat: Any
    xipos: Any
    subtree_com: Any
    geom_xpos: Any
    geom_xmat: Any
    site_xpos: Any
    site_xmat: Any
    cam_xpos: Any
    cam_xmat: Any

    @classmethod
    def of(cls, data: Any) -> "Snapshot":
        """Returns views of the fields of an `MjData` or an `mjx.Data`."""
        fields = {name: getattr(data, name) for name in cls._fields}
        return cls(**{name: x.reshape(-1, 3, 3) if name.endswith("mat") else x for name, x in fields.items()})


def mocap_scene(data: Any) -> Array:
    """Returns the mocap poses of an `MjData` or an `mjx.Data` as one vector."""
    return jnp.hstack([data.mocap_pos.ravel(), data.mocap_quat.ravel()])


def mocap_fields(scene: Any) -> dict[str, Any]:
    """Reverses `mocap_scene`. It returns no fields for None."""
    if scene is None:
        return {}
    split = len(scene) // 7 * 3
    return {"mocap_pos": scene[:split].reshape(-1, 3), "mocap_quat": scene[split:].reshape(-1, 4)}


def is_unstable(*values: PyTree) -> Array:
    """Returns whether any value is NaN or too large, by MuJoCo's own limit."""
    return ~jnp.all(jnp.abs(ravel_pytree(values)[0]) < mujoco.mjMAXVAL)


class Packer:
    """Lays a model's snapshot out as one row of floats, which crosses to a device in one transfer."""

    def __init__(self, model: mujoco.MjModel) -> None:
        blank = Snapshot.of(mujoco.MjData(model))
        self._shapes, self._ends = [x.shape for x in blank], np.cumsum([0, *(x.size for x in blank)])
        self.size = int(self._ends[-1])

    @staticmethod
    def views(data: mujoco.MjData) -> list[np.ndarray]:
        """Returns flat views of `data`, whose concatenation is its row."""
        return [x.reshape(-1) for x in Snapshot.of(data)]

    def unpack(self, rows: Any) -> Snapshot:
        """Turns (..., size) rows back into a snapshot with the same leading axes."""
        spans = zip(self._ends[:-1], self._ends[1:], self._shapes, strict=True)
        return Snapshot(*(rows[..., a:b].reshape(*rows.shape[:-1], *shape) for a, b, shape in spans))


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
