"""The encoder of an observation that is a dict."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cail_jax.networks.encoder import Encoder
from cail_jax.parallel import Devices
from cail_jax.types import Array, PyTree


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
