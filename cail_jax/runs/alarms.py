"""The signs that an imitation run is failing, each as a warning for the user."""

import functools

import jax
import numpy as np

from cail_jax.agents.agent import Agent
from cail_jax.runs.folder import Row
from cail_jax.runs.imitation_score import NO_SCORE, Recordings
from cail_jax.types import PyTree, Steps

_WINDOW_UPDATES, _WINDOW_ROWS = 2000, 5
_PERFECT_LOSS = 0.05
"""A discriminator that guesses has a loss of 1.39."""
_FLAT_REWARD = 0.01
_LEAST_SCORE, _PATIENCE = 0.1, 1 / 3
"""A run is expected to pass this imitation score within this share of its frames."""
_SAME_LEVELS = 2
"""Images whose bytes differ by this much on average look the same."""


def stalled(rows: list[Row]) -> str | None:
    """Returns a warning if, over the latest rows, the discriminator was perfect and its reward flat.

    The reward is read from the agent's logit, since the one that is logged may be standardised.
    """
    window: list[Row] = []
    for row in (row for row in reversed(rows) if "disc_loss" in row):
        window.append(row)
        updates = window[0]["updates"] - row["updates"]
        if row["disc_loss"] > _PERFECT_LOSS:
            return None
        if len(window) >= _WINDOW_ROWS and updates >= _WINDOW_UPDATES:
            if np.ptp(np.logaddexp(0, [each["agent_logit"] for each in window])) > _FLAT_REWARD:
                return None
            return (
                f"for {updates:,} updates the discriminator has been perfect and its reward flat, so the "
                "agent has little to learn from. Compare the expert's looks with the agent's in "
                "comparison.png; if they match, try --config.penalty_at=images, or a larger penalty_weight"
            )
    return None


def unmoved(rows: list[Row], total_frames: int) -> str | None:
    """Returns a warning if, a third of the way through, a run's score is unknown or has not left 0."""
    scored = [row for row in rows if "imitation_score" in row and row["updates"]]
    if len(scored) < 2 or scored[-1]["env_frames"] < _PATIENCE * total_frames - 1:
        return None
    if not (known := [row["imitation_score"] for row in scored if row["imitation_score"] is not None]):
        return f"there is no imitation score so far, since {NO_SCORE}. See comparison.png"
    if (best := max(known)) >= _LEAST_SCORE:
        return None
    return (
        f"after {scored[-1]['env_frames']:,} frames the imitation score has not passed {best:.2f}, so the "
        "policy is no nearer to the demonstrations than random play is. Check that they show this task from "
        "this camera and at its speed; a hard task may only need more frames"
    )


class LooksAlarm:
    """Notices a learned reward that goes by looks, from its rewards for the first images of episodes.

    Nobody has acted yet in those, so only their looks can tell the expert's from the agent's.
    """

    def __init__(self, agent: Agent, frame_stack: int, action_dim: int, demos: Recordings) -> None:
        self._reward, self._stack, self._actions = jax.jit(agent.learned_reward), frame_stack, action_dim
        self._demos = demos

    def __call__(self, state: PyTree, played: Recordings) -> str | None:
        """Returns a warning if the first images differ, and the reward ranks all the expert's first."""
        theirs, ours = (self._firsts(each) for each in (self._demos, played))
        if len(ours) < 2 or _apart(theirs, ours) < 2 * _apart(ours[::2], ours[1::2]) + _SAME_LEVELS:
            return None
        both = np.concatenate([theirs, ours])
        steps = Steps(both, np.zeros((len(both), self._actions), "f4"), both, np.zeros(len(both), "i4"))
        if (rewards := self._reward(state, steps)) is None:
            return None
        if rewards[: len(theirs)].min() <= rewards[len(theirs) :].max():
            return None
        return (
            "the learned reward tells the demonstrations from the agent by their first images, before either "
            "has acted. Unless they start from other states, it wins by looks alone, and may teach nothing. "
            "See comparison.png; `--method grounded` can learn from another look"
        )

    def _firsts(self, episodes: Recordings) -> np.ndarray:
        first = functools.partial(episodes.observations, at=np.zeros(1, int), frame_stack=self._stack)
        return np.concatenate([first(number) for number in range(len(episodes.rows))])


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the mean difference between a byte of one set of stacks and the same byte of the other."""
    return float(np.mean([np.abs(np.int16(one[-1]) - second[:, -1]).mean() for one in first]))
