import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cail_jax.augment import augment, multiplied_shift, random_shift, shift
from cail_jax.parallel import Devices

COUNT, HEIGHT, WIDTH = 500, 40, 50
# Red says which row a pixel came from, and green which column.
_rows, _columns = np.mgrid[:HEIGHT, :WIDTH]
RAMPS = np.uint8(np.stack([10 + 4 * _rows, 10 + 3 * _columns, np.full_like(_rows, 100)], axis=-1))


def views(kind):
    stacks = np.tile(RAMPS, (COUNT, 2, 1, 1, 1))
    changed = np.asarray(jax.jit(lambda x: augment(jax.random.key(0), x, kind, 4))(stacks))
    assert changed.dtype == np.uint8
    np.testing.assert_array_equal(changed[:, 0], changed[:, 1])
    return changed[:, 0].astype(float)


@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4)), min_size=3, max_size=3))
def test_shift_is_pad_and_crop(offsets):
    stacks = np.random.default_rng(0).integers(0, 256, (3, 2, 6, 7, 3), np.uint8)
    padded = np.pad(stacks, [(0, 0), (0, 0), (4, 4), (4, 4), (0, 0)], mode="edge")
    expected = [
        stack[:, 4 + y : 10 + y, 4 + x : 11 + x] for stack, (y, x) in zip(padded, offsets, strict=True)
    ]
    for form in (shift, multiplied_shift):
        np.testing.assert_array_equal(jax.jit(form)(stacks, jnp.array(offsets)), expected)


def test_random_shift_reaches_every_offset_and_moves_a_stack_as_one():
    stacks = np.zeros((500, 2, 9, 9, 1), np.uint8)
    stacks[:, :, 4, 4] = 1
    moved = np.asarray(random_shift(jax.random.key(0), stacks, 2, Devices()))
    np.testing.assert_array_equal(moved[:, 0], moved[:, 1])
    np.testing.assert_array_equal(moved.any(axis=(0, 1, 4)), np.pad(np.ones((5, 5), bool), 2))


def test_none_changes_nothing():
    assert (views("none") == RAMPS).all()


def test_crop_enlarges_a_window_inside_the_image():
    cropped = views("crop")
    rows, columns = (cropped[:, :, 0, 0] - 10) / 4, (cropped[:, 0, :, 1] - 10) / 3
    (side, top), (across, left) = (np.polyfit(np.arange(x.shape[1]), x.T, 1) for x in (rows, columns))
    np.testing.assert_allclose(side, across, atol=0.01)
    np.testing.assert_allclose([side.min(), side.max()], [0.8, 1], atol=0.01)
    np.testing.assert_allclose(rows, top[:, None] + side[:, None] * np.arange(HEIGHT), atol=0.25)
    assert top.max() > 0.15 * HEIGHT and left.max() > 0.15 * WIDTH and (cropped[..., 2] == 100).all()


def test_cutout_blacks_out_one_box():
    cut = views("cutout")
    black = (cut == 0).all(axis=-1)
    rows, columns = black.any(axis=2), black.any(axis=1)
    np.testing.assert_array_equal(cut, RAMPS * ~(rows[:, :, None] & columns[:, None])[..., None])
    for covered, size in [(rows, HEIGHT), (columns, WIDTH)]:
        sides = covered.sum(axis=1)
        np.testing.assert_allclose([sides.min(), sides.max()], [0.12 * size, 0.36 * size], atol=1)
        assert covered.any(axis=0).all() and (np.diff(covered, prepend=0, append=0) != 0).sum() == 2 * COUNT


def test_random_draws_one_of_five_changes_for_each_stack():
    def kind(view):
        if (view == 0).any():
            return "cutout"
        if (view == RAMPS[:, ::-1]).all():
            return "mirror"
        if view[0, 0, 2] != 100:
            return "colour"
        return "shift" if (np.diff(view[5:-5, 0, 0]) == 4).all() else "crop"

    _, counts = np.unique([kind(view) for view in views("random")], return_counts=True)
    assert len(counts) == 5 and np.all(np.abs(counts - COUNT / 5) < 35)
