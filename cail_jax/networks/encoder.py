"""What every encoder of observations does."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp

from cail_jax.parallel import Devices
from cail_jax.types import Array, LastLayer, PyTree


class Encoder(nn.Module):
    """Maps a batch of observations to features, (B, F). The module itself is applied to their `inputs`.

    For example, `params = encoder.init_params(key, observations)`, then
    `encoder.features(params, observations)`.
    """

    @nn.nowrap
    def inputs(self, observation: PyTree) -> Array:
        """Returns the floats that the first layer reads. A gradient penalty mixes these."""
        raise NotImplementedError

    @nn.nowrap
    def init_params(self, key: Array, observation: PyTree) -> PyTree:
        return self.init(key, self.inputs(observation))

    @nn.nowrap
    def features(self, params: PyTree, observation: PyTree) -> Array:
        return jnp.asarray(self.apply(params, self.inputs(observation)))

    @nn.nowrap
    def track(self, params: PyTree, observation: PyTree, updates: Array, devices: Devices) -> PyTree:
        """Moves any running statistics in `params` toward those of a batch."""
        return params

    @nn.nowrap
    def last_layer(
        self, params: PyTree, observation: Array, score: Callable[[Array], Array]
    ) -> LastLayer | None:
        """Returns the last layer that has places in the image, if any. `score` reads features."""
        return None
