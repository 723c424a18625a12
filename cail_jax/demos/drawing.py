"""Shows stored moments as the agent would see them."""

import dataclasses

import jax
import numpy as np

from cail_jax.demos.cache import draw_cached
from cail_jax.demos.fit import check_size, check_widths
from cail_jax.demos.format import Demos
from cail_jax.demos.resize import resized
from cail_jax.envs.catalog import AnyEnvironment
from cail_jax.envs.environment import Environment
from cail_jax.render.camera import to_grey

_STATES_AT_ONCE = 1024


def drawn_rows(
    demos: Demos, environment: AnyEnvironment, rows: slice | np.ndarray = slice(None)
) -> np.ndarray:
    """Returns the image of some of the stored moments, which are counted through all episodes."""
    if not (renderer := environment.renderer):
        assert isinstance(environment, Environment)
        stored = {name: demos.rows(name)[rows] for name in environment.state_widths}
        return (
            _under_mjx(stored, environment)
            if environment.has_goals
            else np.nan_to_num(environment.states_at(stored))
        )
    if demos.qpos is not None:
        assert environment.rig
        return draw_cached(environment.rig, renderer, demos.rows("qpos")[rows])
    assert demos.frames is not None
    camera, moments = renderer.camera, np.argwhere(demos.is_real("frames"))[rows]
    images = np.empty((len(moments), *camera.shape), np.uint8)
    for image, (episode, row) in zip(images, moments, strict=True):
        (colour,) = resized([demos.frames[episode, row]], camera.size, camera.size)
        image[:] = to_grey(colour) if camera.grey else colour
    return images


def with_frames(demos: Demos, environment: AnyEnvironment) -> Demos:
    """Returns the demonstrations with their states drawn too. Padding is black."""
    assert demos.qpos is not None and environment.rig and environment.renderer
    check_widths(demos, environment)
    check_size(demos, environment.renderer.camera.size)
    frames = np.zeros((*demos.qpos.shape[:2], *environment.renderer.camera.shape), np.uint8)
    frames[demos.is_real("qpos")] = environment.renderer.draw_all(demos.rows("qpos"))
    return dataclasses.replace(demos, frames=frames, renderer=environment.rig.kind)


def _under_mjx(stored: dict[str, np.ndarray], environment: Environment) -> np.ndarray:
    """Goal tasks run in MJX, and their transitions are read as it reads its own."""
    from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

    simulator = MjxSimulator(environment)

    def state(row: dict[str, jax.Array]) -> jax.Array:
        return simulator.observe(simulator.reset(jax.random.PRNGKey(0))._replace(**row))

    return np.asarray(jax.lax.map(state, jax.tree.map(np.float32, stored), batch_size=_STATES_AT_ONCE))
