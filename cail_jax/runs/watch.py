"""Notices a discriminator that has won for good."""

import numpy as np

from cail_jax.runs.folder import Row

_STRETCH_UPDATES, _STRETCH_ROWS = 2000, 5
_PERFECT_LOSS = 0.05
"""Chance is 1.39."""
_FLAT_REWARD = 0.01


def stalled(rows: list[Row]) -> str | None:
    """A warning, if all through the latest stretch the discriminator was perfect and its reward flat.

    The reward is read from the agent's logit, since the one that is logged may be standardised.
    """
    stretch: list[Row] = []
    for row in (row for row in reversed(rows) if "disc_loss" in row):
        stretch.append(row)
        updates = stretch[0]["updates"] - row["updates"]
        if row["disc_loss"] > _PERFECT_LOSS:
            return None
        if len(stretch) >= _STRETCH_ROWS and updates >= _STRETCH_UPDATES:
            if np.ptp(np.logaddexp(0, [each["agent_logit"] for each in stretch])) > _FLAT_REWARD:
                return None
            return (
                f"for {updates:,} updates the discriminator has been perfect and its reward flat, so the "
                "agent has little to learn from. Compare the demonstrations' looks (`cail-jax demos info SRC "
                "--sheet FILE.png`) with the agent's; if they match, try --config.penalty_at=images, "
                "or a larger penalty_weight"
            )
    return None
