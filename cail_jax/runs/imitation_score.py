"""The imitation score: how near episodes are to the demonstrations, without any reward.

An episode is the set of its features at evenly spaced moments. Each moment is matched to a moment of any
demonstration, and no two to the same one, so that their total distance is least. A match at the distance x
costs 1 - exp(-x / r), where r is the mean distance of random play's, so all ways of being far off cost about
the same. With c an episode's mean cost,

    score = (c(random play) - c(episode)) / (c(random play) - c(a demonstration, matched to the others)).

All three are measured anew in the agent's current features.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from cail_jax.demos.format import Demos
from cail_jax.parallel import compiler_options
from cail_jax.types import Array, PyTree

if TYPE_CHECKING:
    from cail_jax.runs.evaluate import Episodes  # It loads MuJoCo.

KEPT_EPISODES = 10
"""An evaluation keeps the images of this many episodes, to be scored against as many demonstrations."""
MOMENTS = 100
NO_SCORE = "the run's features do not tell random play from the demonstrations"
_BLANK_LEVELS = 4
_LEAST_GAP = 0.02
"""If random play costs no more than this above a demonstration, a score would be mostly noise."""


class Recordings(NamedTuple):
    """Episodes as the agent sees them."""

    images: PyTree
    """The images of all episodes, end to end."""
    rows: np.ndarray
    """The number of images in each episode."""
    is_cut: np.ndarray
    """Whether each episode ended before its time was up."""
    stride: int = 1
    """The images in an agent step."""

    @classmethod
    def of_demos(cls, images: PyTree, demos: Demos, action_repeat: int) -> "Recordings":
        """Returns demonstrations, given an image for each of their rows."""
        is_cut = np.zeros(len(demos.length), bool) if demos.terminated is None else demos.terminated
        return cls(images, demos.length + 1, is_cut, action_repeat // demos.action_repeat)

    @classmethod
    def of_play(cls, played: "Episodes") -> "Recordings":
        """Returns the episodes of an evaluation whose images it has kept."""
        rows = np.maximum(played.length[:KEPT_EPISODES], 1)
        is_real = np.arange(played.action.shape[1]) < rows[:, None]
        images = jax.tree.map(lambda x: x[is_real], played.images)
        return cls(images, rows, (played.terminated | played.diverged)[:KEPT_EPISODES])

    def observations(self, episode: int, at: np.ndarray, frame_stack: int) -> PyTree:
        """Returns the stacks that end at the rows `at` of an episode. Later rows hold its last stack."""
        newest = np.minimum(at, self.rows[episode] - 1)
        stacks = np.maximum(newest[:, None] - self.stride * np.arange(frame_stack)[::-1], 0)
        return jax.tree.map(lambda x: x[self.rows[:episode].sum() + stacks], self.images)


def matched_distances(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns how far each of (N, F) points is from its match among (M, F) targets, where M >= N.

    The matching uses no target twice, and has the least total Euclidean distance.
    """
    from scipy.optimize import linear_sum_assignment  # SciPy is slow to load.
    from scipy.spatial.distance import cdist

    distances = cdist(points, targets)
    return distances[linear_sum_assignment(distances)]


class Scorer:
    """Scores episodes against the first ten demonstrations.

    Args:
        features: `Agent.imitation_features`.
        frame_stack: The images in an observation.
        demos: The demonstrations.
        random: Episodes of uniformly random actions.
    """

    def __init__(
        self,
        features: Callable[[PyTree, PyTree], Array],
        frame_stack: int,
        demos: Recordings,
        random: Recordings,
    ) -> None:
        self._features = jax.jit(features, compiler_options=compiler_options(jax.default_backend()))
        self._stack, self.random = frame_stack, random
        self.demos = demos._replace(rows=demos.rows[:KEPT_EPISODES])

    def __call__(self, state: PyTree, episodes: Recordings) -> np.ndarray | None:
        """Returns each episode's score, or None if the features do not tell random play from the expert."""
        (demos, blank_demos), (random, _), (own, is_blank) = (
            self._points(state, each) for each in (self.demos, self.random, episodes)
        )
        if blank_demos.all() or not all(np.isfinite(each).all() for each in (demos, random, own)):
            return None

        def distances(episodes: np.ndarray) -> np.ndarray:
            """A demonstration is not matched to itself, unless there is no other."""
            others = (demos[(demos != points).any(axis=(1, 2))] for points in episodes)
            targets = ((each if len(each) else demos).reshape(-1, demos.shape[-1]) for each in others)
            return np.array([*map(matched_distances, episodes, targets)])

        # A lone demonstration is matched from the moments that lie between its own.
        held_out = demos if len(demos) > 1 else self._points(state, self.demos, between=True)[0]
        # Shown nothing, a network gives its average answer, which can lie near the expert's.
        far, near = distances(random), np.where(is_blank & ~blank_demos.any(), np.inf, distances(own))
        if not (reach := far.mean()):
            return None
        zero, one, costs = (-np.expm1(-x / reach).mean(axis=1) for x in (far, distances(held_out), near))
        gap = zero.mean() - one.mean()
        return (zero.mean() - costs) / gap if gap > _LEAST_GAP else None

    def _points(
        self, state: PyTree, episodes: Recordings, *, between: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns (E, MOMENTS, F) features, and which moments' images are blank, (E, MOMENTS).

        An episode that was cut short stays where it ended.
        """
        longest = self.demos.rows.max() * episodes.stride / self.demos.stride
        spans = np.where(
            episodes.is_cut[: len(episodes.rows)], np.maximum(episodes.rows, longest), episodes.rows
        )
        at = ((np.arange(MOMENTS) + between / 2) / MOMENTS * spans[:, None]).astype(int)
        stacks = (episodes.observations(number, rows, self._stack) for number, rows in enumerate(at))
        features, is_blank = zip(*((self._features(state, x), _is_blank(x)) for x in stacks), strict=True)
        return np.array(features, float), np.array(is_blank)


def _is_blank(observations: PyTree) -> np.ndarray:
    """Returns whether the newest image of each observation is all one colour. A state never is."""
    first = jax.tree.leaves(observations)[0]
    if first.dtype != np.uint8:
        return np.zeros(len(first), bool)
    return np.ptp(first[:, -1], axis=(1, 2)).max(axis=1) <= _BLANK_LEVELS
