"""The usual optimiser, and the one step that every loss takes with any."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax

from cail_jax.config.fields import non_negative, positive
from cail_jax.parallel import Devices
from cail_jax.types import Array, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    learning_rate: float = positive(1e-4)
    final_learning_rate_scale: float = non_negative(1.0)


def adam(learning_rate: float, final_scale: float) -> optax.GradientTransformationExtraArgs:
    """Returns Adam, whose rate moves linearly to `final_scale` times its start as `progress` nears 1."""
    rate, moments = (
        optax.linear_schedule(learning_rate, learning_rate * final_scale, 1),
        optax.scale_by_adam(),
    )

    def update(gradient: PyTree, state: PyTree, params: PyTree = None, **extra: Any) -> tuple[PyTree, PyTree]:
        direction, state = moments.update(gradient, state)
        return optax.tree.scale(-rate(extra["progress"]), direction), state

    return optax.GradientTransformationExtraArgs(moments.init, update)


class Optimiser:
    """Follows the mean of a loss's gradient over the devices with any optax transformation."""

    def __init__(self, transformation: optax.GradientTransformation, devices: Devices) -> None:
        self._transformation, self._devices = optax.with_extra_args_support(transformation), devices

    def init(self, params: PyTree) -> PyTree:
        return self._transformation.init(params)

    def step(
        self, loss: Callable[[PyTree], tuple[Array, PyTree]], params: PyTree, moments: PyTree, progress: Any
    ) -> tuple[PyTree, PyTree, PyTree]:
        """Returns new weights, new moments and the second result of `loss`. `progress` is in [0, 1]."""
        gradient, aux = jax.grad(loss, has_aux=True)(params)
        change, moments = self._transformation.update(
            self._devices.mean(gradient), moments, params, progress=progress
        )
        return optax.apply_updates(params, change), moments, aux
