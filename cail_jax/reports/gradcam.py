"""Grad-CAM: where in the expert's images a run's learned reward finds its evidence."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cail_jax.agents.adversarial import Adversarial
from cail_jax.agents.grounded import Grounded
from cail_jax.data.demos import load_demos
from cail_jax.envs.catalog import AnyWorld, short_name
from cail_jax.methods import get_method
from cail_jax.parallel import Devices
from cail_jax.reports.runs import Run
from cail_jax.training.assemble import camera_of, make_world
from cail_jax.training.checkpoint import latest, load_weights
from cail_jax.training.demonstrations import arrange, check_fit, drawn_rows
from cail_jax.types import Array, PyTree, UserError

# Early on the expert is still on its way, and that is where most tasks have something to see.
_SHARES_OF_AN_EPISODE = np.array([0.03, 0.05, 0.16, 0.2, 0.8])


class Attention(NamedTuple):
    images: np.ndarray
    """(N, H, W, C) uint8: the newest image of each observation."""
    maps: np.ndarray
    """(N, H, W), each scaled to a peak of 1."""
    seed: int


def grad_cam(activations: Array, score: Callable[[Array], Array]) -> Array:
    """ReLU of the sum over the channels of (B, h, w, C), each unit weighted by its row's score's gradient.

    Averaging the gradient over places first changes nothing under a head that pools. Under a dense head,
    which gives a channel another sign at each place, it leaves most maps blank.
    """
    weights = jax.grad(lambda x: score(x).sum())(activations)
    return jax.nn.relu(jnp.sum(weights * activations, axis=-1, dtype=jnp.float32))


def spread(maps: Array, size: int, first: float, step: float) -> Array:
    """Enlarges maps to (B, size, size), with unit i at pixel `first + i * step`, and scales each to 1.

    Beyond the outermost units a map fades to nothing.
    """
    at = (jnp.arange(size) - first) / step

    def enlarge(units: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(units, jnp.meshgrid(at, at, indexing="ij"), 1)

    enlarged = jax.vmap(enlarge)(maps)
    return enlarged / jnp.maximum(enlarged.max(axis=(1, 2), keepdims=True), 1e-30)


class Inspector:
    """Draws each task's images once for all the runs that see them alike."""

    def __init__(self) -> None:
        self._worlds: dict[tuple[object, ...], AnyWorld] = {}

    def attention(self, runs: list[Run]) -> Attention:
        """Of the first of a group's runs that has kept its checkpoint."""
        run = next((run for run in runs if latest(run.folder / "checkpoints")), None)
        if not run:
            raise UserError("no checkpoint")
        config = run.config
        world = self._world(config)
        agent = get_method(config.method).agent(config, world.action_dim, Devices(), world.state_dim)
        assert isinstance(agent, Adversarial | Grounded)
        seen = _expert_views(config, world)
        like = jax.eval_shape(agent.init, jax.random.key(0), seen[:, -config.frame_stack :])
        state, _ = load_weights(run.folder, "agent", like)

        def maps(state: PyTree, seen: Array) -> Array:
            layer = agent.last_layer(state, seen)
            return spread(
                grad_cam(layer.activations, layer.score), config.image_size, layer.first, layer.step
            )

        return Attention(seen[:, -1], np.asarray(jax.jit(maps)(state, seen)), config.seed)

    def _world(self, config: ConfigDict) -> AnyWorld:
        if config.task.lower().endswith(".py"):
            raise UserError("its task file is code, which a report does not run")
        key = config.task, config.renderer, camera_of(config)
        if key not in self._worlds:
            self._worlds[key] = make_world(config)
        return self._worlds[key]


def _expert_views(config: ConfigDict, world: AnyWorld) -> np.ndarray:
    """What the reward model sees at a few moments of the first demonstration."""
    demos = load_demos(config.demos or short_name(config.task), config.edition)
    check_fit(demos, config, world)
    stacks = arrange(np.arange(np.sum(demos.length + 1)), demos, config).stacks
    rows = stacks[np.minimum(_SHARES_OF_AN_EPISODE * demos.length[0], len(stacks) - 1).astype(int)]
    images = drawn_rows(demos, config, world, rows.ravel())
    return images.reshape(*rows.shape, *images.shape[1:])
