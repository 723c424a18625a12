"""An environment whose first `render` sets itself up is seen through our camera."""

import numpy as np
import pytest

from cail_jax.envs.catalog import open_environment
from cail_jax.render.camera import Camera


def test_each_copy_of_ogbenchs_maze_is_drawn_though_its_first_render_draws_twice():
    pytest.importorskip("ogbench")
    environment = open_environment("gym:ogbench:pointmaze-medium-v0", Camera(24, 1, False, False), "raycast")
    instances = [environment.instance(number) for number in range(2)]
    for number, instance in enumerate(instances):
        instance.reset(number, number)
    images = environment.images(instances)
    assert environment.sensors and not np.array_equal(*images)
    np.testing.assert_array_equal(environment.images(instances), images)
