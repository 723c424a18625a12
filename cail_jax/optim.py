"""The optimiser, and the one step that every loss takes with it."""

from collections.abc import Callable

import jax
import optax

from cail_jax.parallel import Devices
from cail_jax.types import Array, PyTree


class Adam:
    """Adam on the gradient's mean over devices. The rate moves linearly to `final_scale` times its start."""

    def __init__(self, learning_rate: float, final_scale: float, devices: Devices) -> None:
        self._rate = optax.linear_schedule(learning_rate, learning_rate * final_scale, 1)
        self._moments = optax.scale_by_adam()
        self._devices = devices

    def init(self, params: PyTree) -> PyTree:
        return self._moments.init(params)

    def step(
        self, loss: Callable[[PyTree], tuple[Array, PyTree]], params: PyTree, moments: PyTree, progress: Array
    ) -> tuple[PyTree, PyTree, PyTree]:
        """Returns new weights, new moments and the second result of `loss`. `progress` is in [0, 1]."""
        gradient, aux = jax.grad(loss, has_aux=True)(params)
        direction, moments = self._moments.update(self._devices.mean(gradient), moments)
        rate = self._rate(progress)
        return jax.tree.map(lambda p, d: p - rate * d, params, direction), moments, aux
