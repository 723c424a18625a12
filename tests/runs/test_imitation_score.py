"""The imitation score and the alarms, on episodes whose features are known."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cail_jax.runs.alarms import LooksAlarm, unmoved
from cail_jax.runs.imitation_score import Recordings, Scorer, matched_distances


def episodes(*each, cut=False, stride=1):
    images = np.concatenate(each, dtype=np.float32)[:, None]
    return Recordings(images, np.array([*map(len, each)]), np.full(len(each), cut), stride)


def scorer(demos, random):
    return Scorer(lambda scale, observation: scale * observation[:, -1], 2, demos, random)


def at(place, rows=100):
    return np.full(rows, place)


@given(st.integers(0, 1000))
def test_the_matching_is_the_best_of_all_that_use_no_target_twice(seed):
    points, targets = np.split(np.random.default_rng(seed).normal(size=(8, 2)), [3])
    totals = (np.linalg.norm(points - each, axis=1).sum() for each in itertools.permutations(targets, 3))
    assert matched_distances(points, targets).sum() == pytest.approx(min(totals))


@pytest.mark.parametrize("scale", [1, 50])
def test_a_score_has_its_closed_form_at_any_scale_of_the_features(scale):
    score = scorer(episodes(at(0), at(1)), episodes(at(5)))
    zero, one, half_way = (1 - math.exp(-distance / 4) for distance in (4, 1, 2))
    found = score(scale, episodes(at(5), at(0), at(3), np.hstack([at(2, 50), at(5, 50)])))
    np.testing.assert_allclose(found, [0, 1, (zero - half_way) / (zero - one), 0.5], atol=1e-6)


def test_staying_where_the_demonstrations_start_scores_far_below_following_them():
    ramps = [np.linspace(0, 1, 100) + shift for shift in (0, 0.001, 0.002)]
    still, following = scorer(episodes(*ramps), episodes(at(-1)))(1, episodes(at(0), ramps[0] + 0.0005))
    assert still < 0.8 < 0.99 < following


def test_an_episode_that_is_cut_short_stays_where_it_ended():
    score, short = scorer(episodes(at(0), at(0.01)), episodes(at(1))), np.array([0] * 9 + [1])
    (whole,), (cut,) = (score(1, episodes(short, cut=cut)) for cut in (False, True))
    assert (whole, cut) == pytest.approx((0.9, 0.09), abs=0.02)


def test_a_lone_demonstration_scores_and_blind_features_do_not():
    wave = np.sin(np.arange(1000) / 7)
    score = scorer(episodes(wave), episodes(at(3)))
    assert score(1, episodes(wave[1:], at(3))) == pytest.approx([1, 0], abs=0.05)
    assert score(0, episodes(wave)) is None and score(np.nan, episodes(wave)) is None
    assert scorer(episodes(at(0), at(1)), episodes(at(0.5)))(1, episodes(at(0))) is None


def test_blank_images_match_nothing_even_where_their_features_are_the_experts():
    def films(*levels):
        images = np.uint8([[[[level], [200 - level]]] for level in levels for _ in range(5)])
        return Recordings(images, np.full(len(levels), 5), np.zeros(len(levels), bool))

    score = Scorer(lambda _, observation: 1.0 * observation[:, -1, 0, 0], 1, films(90, 110), films(200))
    blank, shown = score(None, films(100, 95))
    assert blank < 0 < 1 < shown


def test_stacks_are_spaced_by_the_stride_and_stay_in_their_episode():
    recorded = episodes(np.arange(5), 10 + np.arange(7), stride=2)
    stacks = recorded.observations(1, np.array([0, 3, 9]), 3)[..., 0]
    assert stacks.tolist() == [[10, 10, 10], [10, 11, 13], [12, 14, 16]]


@pytest.mark.parametrize(
    ("scores", "warns"), [([0, 0.05], True), ([0], False), ([0.3, 0], False), ([None, None], True)]
)
def test_a_score_that_stays_at_zero_is_named_a_third_of_the_way(scores, warns):
    rows = [{"env_frames": 100 * i, "updates": i, "imitation_score": x} for i, x in enumerate(scores, 1)]
    assert bool(unmoved(rows, 600)) == warns and not unmoved(rows, 6000)


@pytest.mark.parametrize(("brighter", "slope", "warns"), [(60, 1, True), (60, -1, False), (1, 1, False)])
def test_a_reward_that_tells_first_images_apart_by_their_looks_is_named(brighter, slope, warns):
    class Brightness:
        def learned_reward(self, state, steps):
            return state * steps.next_observation.mean(axis=(1, 2, 3, 4))

    def films(level):
        return Recordings(np.full((12, 4, 4, 1), level, np.uint8), np.full(4, 3), np.zeros(4, bool))

    assert bool(LooksAlarm(Brightness(), 2, 1, films(100 + brighter))(slope, films(100))) == warns
