"""What tasks and cameras read of the physics, whichever backend computed it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax.flatten_util import ravel_pytree

from cail_jax.types import Array, PyTree

UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]
"""The warnings with which MuJoCo marks a simulation that has blown up."""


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
