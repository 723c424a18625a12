"""Replay against plain Python lists. An image is one pixel that holds its own serial number."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cail_jax.replay import Replay
from cail_jax.types import Transition

ENVS, GAMMA = 2, 0.9
ENDS = ["truncated", "terminated", "diverged"]
SHAPES = [(3, 1, 1), (5, 3, 3), (8, 3, 2), (11, 2, 5), (100, 4, 3)]


@functools.cache
def compiled(rows, stack, n_step):
    replay = Replay(rows, stack, n_step, GAMMA, (1,), state_dim=1)
    return replay, jax.jit(replay.add), jax.jit(lambda state: replay.sample(state, jax.random.key(0), 2000))


def fill(shape, endings):
    """Returns a sample, and for each environment its images and its steps."""
    replay, add, sample = compiled(*shape)
    images = [[100 * env] for env in range(ENVS)]
    stacks = [seen * replay.frame_stack for seen in images]
    steps, times = [[] for _ in range(ENVS)], [0] * ENVS
    state = replay.init(np.uint8(images), 1)
    for ending in endings:
        ended, terminated, diverged = (np.isin(ending, kinds) for kinds in (ENDS, "terminated", "diverged"))
        following = np.full((ENVS, replay.frame_stack, 1), 255, np.uint8)
        for env, seen in enumerate(images):
            if not diverged[env]:
                seen.append(seen[-1] + 1)
                after = following[env, :, 0] = [*stacks[env][1:], seen[-1]]
                steps[env].append(
                    {"id": seen[-1], "before": stacks[env], "after": after, "ending": ending[env]}
                )
                steps[env][-1]["time"], times[env] = times[env], times[env] + 1
                stacks[env] = after
            if ended[env]:
                seen.append(seen[-1] + 1)
                stacks[env], times[env] = [seen[-1]] * replay.frame_stack, 0
                for step in steps[env][-1:]:
                    step["ends"] = True
        ids = np.float32(following[:, -1, 0])
        first = np.where(ended, [seen[-1] for seen in images], 255).astype(np.uint8)[:, None]
        states = np.stack([ids - 1, ids], axis=1)[..., None] / 2
        step = Transition(ids[:, None], -ids, following, ended, first, terminated, diverged, states)
        state = add(state, step)
    assert state.images.dtype == np.uint8 and state.images.size == ENVS * replay.rows
    return None if replay.is_empty(state) else jax.device_get(sample(state)), images, steps


@settings(max_examples=150)
@given(
    st.sampled_from(SHAPES),
    st.lists(st.tuples(*[st.sampled_from([""] * 4 + ENDS)] * ENVS), min_size=1, max_size=40),
)
def test_samples_are_what_a_list_gives(shape, endings):
    rows, stack, n_step = shape
    batch, images, steps = fill(shape, endings)
    ids, where = np.unique(batch.action[:, 0] if batch else [], return_index=True)
    for env in range(ENVS):
        kept = images[env][-rows:]
        for index, step in enumerate(steps[env]):
            if step["id"] not in ids:
                assert len(images[env]) > rows and step["before"][-1] < kept[stack - 1], (
                    "a whole step is never drawn"
                )
                continue
            stretch = [step]
            for later in steps[env][index + 1 : index + n_step]:
                if "ends" in stretch[-1]:
                    break
                stretch.append(later)
            padded, i = stretch + stretch[-1:] * (n_step - len(stretch)), where[ids == step["id"]][0]
            assert batch.observation[i, :, 0].tolist() == step["before"]
            assert [each.next_observation[i, :, 0].tolist() for each in batch.steps] == [
                s["after"] for s in padded
            ]
            assert [each.observation[i, :, 0].tolist() for each in batch.steps] == [
                s["before"] for s in padded
            ]
            assert [(each.action[i, 0], each.time[i]) for each in batch.steps] == [
                (s["id"], s["time"]) for s in padded
            ]
            assert batch.rewards[:, i].tolist() == [-s["id"] for s in padded]
            np.testing.assert_allclose(
                batch.weights[:, i], [GAMMA**j * (j < len(stretch)) for j in range(n_step)], 1e-6
            )
            np.testing.assert_allclose(batch.discount[i], GAMMA ** len(stretch), 1e-6)
            assert batch.terminated[i] == (stretch[-1]["ending"] == "terminated")
            assert (2 * batch.states[:, i, 0]).tolist() == [step["before"][-1], stretch[-1]["after"][-1]]
    assert set(ids) <= {step["id"] for taken in steps for step in taken}


def test_steps_are_drawn_evenly_also_around_an_episodes_end():
    batch, *_ = fill(
        SHAPES[-1],
        [("", "truncated"), ("terminated", ""), ("", "diverged"), ("", "diverged"), ("", ""), ("", "")],
    )
    _, counts = np.unique(batch.action, return_counts=True)
    assert len(counts) == 10 and np.all(np.abs(counts - 200) < 50)


@pytest.mark.parametrize("recency", [0.5, 1, 2, 3])
def test_recency_draws_each_age_by_its_power_law_and_no_step_that_is_gone(recency):
    replay = Replay(12, 1, 1, GAMMA, (1,), recency=recency)
    image, never = np.zeros((ENVS, 1), np.uint8), np.zeros(ENVS, bool)
    state, add = replay.init(image, 1), jax.jit(replay.add)
    for age in range(30)[::-1]:
        state = add(
            state, Transition(np.full((ENVS, 1), age, "f4"), never * 0.0, image[:, None], never, image)
        )
    ages = jax.jit(lambda: replay.sample(state, jax.random.key(0), 40_000).action)()
    shares = np.bincount(np.int32(ages[:, 0])) / len(ages)
    np.testing.assert_allclose(shares, np.diff(np.linspace(0, 1, 12) ** (1 / recency)), atol=0.007)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="a CPU takes half a minute to fill it")
def test_a_ring_of_more_than_two_billion_bytes_is_written_and_read_at_its_far_end():
    """The paper's replay is one array whose indices do not fit 32 bits."""
    replay = Replay(rows=6800, frame_stack=1, n_step=1, discount=0.5, image_shape=(84, 84, 3))
    images = np.random.default_rng(0).integers(0, 256, (2, 16, 84, 84, 3), np.uint8)
    step = Transition(np.zeros((16, 1)), np.zeros(16), images[1][:, None], np.zeros(16, bool), images[0])
    state = jax.jit(replay.init, static_argnums=1)(images[0], 1)
    state = jax.jit(replay.add, donate_argnums=0)(state, step)
    batch = jax.jit(replay.read)(state, np.arange(16), np.zeros(16, np.int32))
    assert state.images.size * 15 / 16 > 2**31
    np.testing.assert_array_equal([batch.observation[:, 0], batch.last_observation[:, 0]], images)
