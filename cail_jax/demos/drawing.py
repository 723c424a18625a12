"""Shows stored moments as the agent would see them."""

import dataclasses
import functools

import jax
import numpy as np

from cail_jax.demos.cache import draw_cached
from cail_jax.demos.fit import check_size, check_widths, is_derived, observed_width
from cail_jax.demos.format import Demos
from cail_jax.envs.catalog import AnyEnvironment
from cail_jax.envs.environment import Environment
from cail_jax.render.resize import as_seen
from cail_jax.types import PyTree

_STATES_AT_ONCE = 1024


def drawn_rows(demos: Demos, environment: AnyEnvironment, rows: slice | np.ndarray = slice(None)) -> PyTree:
    """Returns the image of some of the stored moments, which are counted through all episodes."""
    if not (camera := environment.camera):
        if not is_derived(demos, environment):
            return np.float32(demos.rows("state")[rows, : observed_width(environment)])
        assert isinstance(environment, Environment)
        stored = demos.moments(rows)
        return (
            _under_mjx(stored, environment)
            if environment.has_goals
            else np.nan_to_num(environment.states_at(stored))
        )
    if demos.qpos is not None and environment.sensors and environment.rig:
        return environment.sensors.read_all(
            demos.moments(rows), functools.partial(draw_cached, environment.rig)
        )
    assert demos.frames is not None
    moments = np.argwhere(demos.is_real("frames"))[rows]
    images = np.empty((len(moments), *camera.shape), np.uint8)
    for image, (episode, row) in zip(images, moments, strict=True):
        image[:] = as_seen([demos.frames[episode, row]], camera)[0]
    return images


def with_frames(demos: Demos, environment: AnyEnvironment) -> Demos:
    """Returns the demonstrations with their states drawn too. Padding is black."""
    assert demos.qpos is not None and environment.rig and environment.renderer
    check_widths(demos, environment)
    check_size(demos, environment.renderer.camera.size)
    frames, stored = (
        np.zeros((*demos.qpos.shape[:2], *environment.renderer.camera.shape), np.uint8),
        demos.moments(),
    )
    frames[demos.is_real("qpos")] = environment.renderer.draw_all(stored["qpos"], stored.get("scene"))
    return dataclasses.replace(demos, frames=frames, renderer=environment.rig.kind)


def _under_mjx(stored: dict[str, np.ndarray], environment: Environment) -> np.ndarray:
    """An offline run of a goal task reads its states as MJX computes them, on any backend."""
    from cail_jax.envs.mjx import MjxSimulator  # Slow to load.

    simulator = MjxSimulator(environment)
    stored = {name: rows for name, rows in stored.items() if name in (*environment.state_widths, "scene")}

    def state(row: dict[str, jax.Array]) -> jax.Array:
        return simulator.observe(simulator.reset(jax.random.PRNGKey(0))._replace(**row))

    return np.asarray(jax.lax.map(state, jax.tree.map(np.float32, stored), batch_size=_STATES_AT_ONCE))
