"""Orbax checkpoints of the agent, free of any device axis."""

from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

from cail_jax.types import PyTree, UserError


def _saved_frames(run: Path) -> list[int]:
    """Orbax gives a checkpoint its bare number only once it is complete."""
    return sorted(int(path.name) for path in (run / "checkpoints").glob("*") if path.name.isdecimal())


class Checkpoints:
    """Keeps the latest, named by its `env_frames`. It is written in the background."""

    def __init__(self, run: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1)
        self._manager = ocp.CheckpointManager(run.resolve() / "checkpoints", options=options)

    def save(self, env_frames: int, policy: PyTree, agent: PyTree) -> None:
        items = {"policy": policy, "agent": serialization.to_state_dict(agent)}
        args = ocp.args.Composite(**{name: ocp.args.StandardSave(tree) for name, tree in items.items()})
        self._manager.save(env_frames, args=args)

    def close(self) -> None:
        self._manager.close()


def load_policy(run: Path, like: PyTree) -> tuple[PyTree, int]:
    """The latest policy, which must be shaped `like` the given one, and its `env_frames`."""
    frames = _saved_frames(run)
    if not frames:
        raise UserError(f"{run} has no checkpoint; one is written at each evaluation of a run")
    path = run.resolve() / "checkpoints" / str(frames[-1]) / "policy"
    target = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    try:
        with ocp.StandardCheckpointer() as reader:
            policy = reader.restore(path, target)
        if jax.tree.map(np.shape, policy) != jax.tree.map(np.shape, target):
            raise ValueError("its weights have other shapes")
    except Exception as error:  # Orbax and TensorStore raise many types, bare Exception among them.
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"{path} is damaged or does not match config.json ({cause}); restore it from a copy"
        ) from None
    return policy, frames[-1]
