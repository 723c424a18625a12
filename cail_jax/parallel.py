"""Data parallelism. This is the only file that knows `pmap`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from cail_jax.types import Array, PyTree

_AXIS = "devices"

# XLA's CPU backend hands convolutions to YNNPACK by default, which is slower at the encoder's shapes than
# the Eigen kernels that it replaces.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_prefer_vector_width": 512}


def compile_for(function: Any, *args: PyTree) -> Any:
    """Compiles a jitted or pmapped function ahead of time: other arguments raise rather than recompile."""
    return function.lower(*args).compile(_CPU_OPTIONS if jax.default_backend() == "cpu" else None)


@dataclasses.dataclass(frozen=True)
class Devices:
    """The first `count` local devices, each holding consecutive rows of a global batch.

    With one device the collectives are identities, so code that uses them also runs under plain `jit`.
    """

    count: int = 1

    def map(self, function: Callable[..., PyTree], *, donate: Sequence[int] = ()) -> Any:
        """Runs `function` on every device, over the leading axis of its arguments."""
        return jax.pmap(function, _AXIS, devices=jax.local_devices()[: self.count], donate_argnums=donate)

    def replicate(self, tree: PyTree) -> PyTree:
        """Puts a copy of `tree` on every device, as arguments for `map`."""
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (self.count, *np.shape(x))), tree)
        return self.put(copies)

    def put(self, tree: PyTree) -> PyTree:
        """Moves host arrays that have a device axis to the devices."""
        return self.map(lambda x: x)(tree) if jax.tree.leaves(tree) else tree

    def split(self, tree: PyTree) -> PyTree:
        """Deals the rows of host arrays out to the devices, as arguments for `map`."""
        return jax.tree.map(lambda x: x.reshape(self.count, len(x) // self.count, *x.shape[1:]), tree)

    def join(self, tree: PyTree) -> PyTree:
        """Fetches every device's rows of a result of `map` to the host: the reverse of `split`."""
        return jax.tree.map(lambda x: np.concatenate(np.asarray(x)), tree)

    def first(self, tree: PyTree) -> PyTree:
        """Fetches the first device's part of a result of `map` to the host."""
        return jax.tree.map(lambda x: np.array(x)[0], tree)

    def index(self) -> Array | int:
        return lax.axis_index(_AXIS) if self.count > 1 else 0

    def mean(self, tree: PyTree) -> PyTree:
        return lax.pmean(tree, _AXIS) if self.count > 1 else tree

    def gather(self, rows: Array) -> Array:
        """The global batch, from each device's rows."""
        return lax.all_gather(rows, _AXIS, tiled=True) if self.count > 1 else rows

    def draw(self, sampler: Callable[..., Array], key: Array, shape: Sequence[int], *args: Any) -> Array:
        """This device's rows of a draw for the global batch, which no number of devices changes."""
        rows, *rest = shape
        drawn = sampler(key, (rows * self.count, *rest), *args)
        return lax.dynamic_slice_in_dim(drawn, self.index() * rows, rows)
