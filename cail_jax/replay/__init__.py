"""A replay buffer on the device, as pure functions of a pytree. It loads no MuJoCo."""

from cail_jax.replay.buffer import Replay
from cail_jax.types import Transition

__all__ = ["Replay", "Transition"]
