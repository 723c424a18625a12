"""A gridworld whose occupancy is known exactly."""

import numpy as np
from numpy.typing import ArrayLike

from cail_jax.occupancy.estimators import check_discount, checked_policy, solve_occupancy

_MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_LARGEST_SIDE = 32


class Gridworld:
    """A grid of `side` x `side` states, numbered row by row, with five actions.

    The actions stay, or go up, down, left or right. The edge stops a move. With probability `slip`, a random
    action is taken in place of the chosen one.
    """

    def __init__(self, side: int = 5, *, slip: float = 0.0) -> None:
        if not 1 <= side <= _LARGEST_SIDE:
            raise ValueError(f"side must be from 1 to {_LARGEST_SIDE}, not {side}")
        if not 0 <= slip <= 1:
            raise ValueError(f"slip must be from 0 to 1, not {slip}")
        cells = np.stack(np.divmod(np.arange(side**2), side), axis=1)
        moved = np.eye(side**2)[np.clip(cells[:, None] + _MOVES, 0, side - 1) @ [side, 1]]
        self.dynamics: np.ndarray = (1 - slip) * moved + slip * moved.mean(axis=1, keepdims=True)
        """The transition probabilities p(s' | s, a), (S, A, S)."""

    def occupancy(self, policy: ArrayLike, *, discount: float = 0.9) -> np.ndarray:
        """Returns p(s+ | s, a), (S, A, S), of a policy given as p(a | s), (S, A)."""
        check_discount(discount)
        return solve_occupancy(
            self.dynamics, checked_policy(policy, self.dynamics.shape[:2]), float(discount)
        )

    def walk(self, policy: ArrayLike, transitions: int, *, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `transitions` + 1 states and the actions of a trajectory from a random start."""
        chances, rng = checked_policy(policy, self.dynamics.shape[:2]), np.random.default_rng(seed)
        count = len(chances)
        bounds = np.cumsum((chances[..., None] * self.dynamics).reshape(count, -1), axis=1)
        states, actions = [int(rng.integers(count))], []
        for drawn in rng.random(transitions):
            row = bounds[states[-1]]
            action, state = divmod(int(row.searchsorted(drawn * row[-1], "right")), count)
            states.append(state)
            actions.append(action)
        return np.array(states), np.array(actions, int)
