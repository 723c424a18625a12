"""What a task adds to one of dm_control's models."""

import dataclasses
from collections.abc import Callable
from typing import Any

from cail_jax.types import Array


@dataclasses.dataclass(frozen=True)
class Task:
    """`reward` and `state` read an `mjx.Data` whose positions are up to date."""

    domain: str
    """The name of the suite's XML file."""
    start: Callable[[Array], tuple[Array, Array]]
    """Draws (qpos, qvel) from a key."""
    reward: Callable[[Any], Array]
    state: Callable[[Any], Array]
    """dm_control's observation, flattened. Only experts learn from it."""
    camera: int = 0
    episode_frames: int = 1000
    line_search_steps: int | None = None
    """A lower cap than the model's, where tests show that the solver converges within it. MuJoCo stops a line
    search once it has converged, but MJX always pays for the whole cap."""
