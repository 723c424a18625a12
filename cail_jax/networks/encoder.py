"""The base class of the encoders of observations, and the encoders of vectors and of dicts."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from cail_jax.parallel import Devices
from cail_jax.types import Array, LastLayer, PyTree


class Encoder(nn.Module):
    """Maps a batch of observations to features, (B, F). The module itself is applied to their `inputs`.

    For example, `params = encoder.init_params(key, observations)`, then
    `encoder.features(params, observations)`.
    """

    @nn.nowrap
    def inputs(self, observation: PyTree) -> Array:
        """Returns a batch of observations as the floats that the first layer reads.

        A gradient penalty interpolates between these.
        """
        raise NotImplementedError

    @nn.nowrap
    def init_params(self, key: Array, observation: PyTree) -> PyTree:
        """Returns new parameters for observations shaped like this batch."""
        return self.init(key, self.inputs(observation))

    @nn.nowrap
    def features(self, params: PyTree, observation: PyTree) -> Array:
        """Returns the features of a batch of observations, (B, F)."""
        return jnp.asarray(self.apply(params, self.inputs(observation)))

    @nn.nowrap
    def track(self, params: PyTree, observation: PyTree, updates: Array, devices: Devices) -> PyTree:
        """Returns `params` with any running statistics moved toward those of a batch.

        `updates` is the number of updates so far, which sets the step.
        """
        return params

    @nn.nowrap
    def last_layer(
        self, params: PyTree, observation: Array, score: Callable[[Array], Array]
    ) -> LastLayer | None:
        """Returns the last spatial layer for Grad-CAM, or None if the encoder has none.

        `score` maps features, (B, F), to the values to explain, (B,).
        """
        return None


_SLOWEST_TRACKING = 1e-4


def tracking_rate(updates: Array) -> Array:
    """Returns a batch's weight in running statistics: a plain mean at first, then a moving average."""
    return jnp.maximum(1 / (updates + 1), _SLOWEST_TRACKING)


class StateEncoder(Encoder):
    """Standardises observations of (B, K, n) floats by a running mean and variance, which `track` updates."""

    dtype: str = "float32"
    ignored: tuple[int, ...] = ()
    """The entries of the vector that are read as 0."""

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        x = jnp.asarray(observation, jnp.float32)
        return x.at[..., list(self.ignored)].set(0) if self.ignored else x

    @nn.nowrap
    def track(self, params: PyTree, observation: Array, updates: Array, devices: Devices) -> PyTree:
        x = self.inputs(observation)
        mean = devices.mean(x.mean(axis=(0, 1)))
        new = {"mean": mean, "variance": devices.mean(jnp.mean((x - mean) ** 2, axis=(0, 1)))}
        return {"params": optax.incremental_update(new, params["params"], tracking_rate(updates))}

    @nn.compact
    def __call__(self, x: Array) -> Array:
        mean = self.param("mean", nn.initializers.zeros, x.shape[-1:])
        variance = self.param("variance", nn.initializers.ones, x.shape[-1:])
        x = (x - jax.lax.stop_gradient(mean)) * jax.lax.rsqrt(jax.lax.stop_gradient(variance) + 1e-4)
        return x.astype(self.dtype).reshape(len(x), -1)


class JoinedEncoder(Encoder):
    """Encodes each entry on its own, such as each camera's images, and concatenates the features."""

    parts: tuple[Encoder, ...]
    """An encoder for each entry, in the order of their names."""
    shapes: tuple[tuple[int, ...], ...]
    """The shape of one row of each part's `inputs`."""

    @nn.nowrap
    def inputs(self, observation: PyTree) -> Array:
        each = (part.inputs(x) for part, x in zip(self.parts, jax.tree.leaves(observation), strict=True))
        return jnp.hstack([x.reshape(len(x), -1) for x in each])

    @nn.nowrap
    def track(self, params: PyTree, observation: PyTree, updates: Array, devices: Devices) -> PyTree:
        tracked = {}
        for i, (part, x) in enumerate(zip(self.parts, jax.tree.leaves(observation), strict=True)):
            own = {"params": params["params"][f"parts_{i}"]}
            tracked[f"parts_{i}"] = part.track(own, x, updates, devices)["params"]
        return {"params": tracked}

    def __call__(self, x: Array) -> Array:
        columns = jnp.split(x, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int), axis=1)
        each = zip(self.parts, columns, self.shapes, strict=True)
        return jnp.hstack([part(rows.reshape(len(x), *shape)) for part, rows, shape in each])
