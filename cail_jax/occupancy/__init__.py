"""Estimates of a policy's discounted occupancy over finitely many states. See docs/occupancy.md."""

from cail_jax.occupancy.estimators import ESTIMATORS, estimate_occupancy
from cail_jax.occupancy.gridworld import Gridworld

__all__ = ["ESTIMATORS", "Gridworld", "estimate_occupancy"]
