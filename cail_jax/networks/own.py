"""Any Flax module as the agent's encoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from cail_jax.errors import UserError, one_line
from cail_jax.networks.encoder import Encoder, StateEncoder
from cail_jax.parallel import Devices
from cail_jax.types import Array, PyTree


class OwnEncoder(Encoder):
    """Applies a user's module, and flattens its output to (B, F).

    The module gets images as (B, H, W, KC) floats in [-0.5, 0.5], or states as (B, Kn) standardised floats.
    Its `params` are trained, and any other variables keep their first values.
    """

    module: nn.Module
    states: StateEncoder | None = None
    """What standardises the observations, if they are vectors."""

    @nn.nowrap
    def inputs(self, observation: Array) -> Array:
        if self.states:
            return self.states.inputs(observation)
        batch, _, height, width, _ = observation.shape
        return (
            (jnp.float32(observation) / 255 - 0.5).transpose(0, 2, 3, 1, 4).reshape(batch, height, width, -1)
        )

    @nn.nowrap
    def track(self, params: PyTree, observation: Array, updates: Array, devices: Devices) -> PyTree:
        if not self.states:
            return params
        tracked = self.states.track({"params": params["params"]["states"]}, observation, updates, devices)
        return {"params": params["params"] | {"states": tracked["params"]}}

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, module = self.states(x) if self.states else x, self.module.clone(parent=None)
        try:
            # All its collections are held as one parameter, so that the agents need know of no other.
            variables = self.param("own", lambda key: dict(module.init({"params": key}, x)))
            output = module.apply(
                {**jax.lax.stop_gradient(variables), "params": variables.get("params", {})}, x
            )
        except Exception as error:
            raise UserError(
                f"the encoder {type(module).__name__} fails on shape {x.shape} ({one_line(error)}); "
                "it must take that array alone, draw no random numbers and change no variable"
            ) from error
        if not isinstance(output, jax.Array) or output.shape[:1] != x.shape[:1]:
            raise UserError(
                f"the encoder {type(module).__name__} must return one array, with a row for each input"
            )
        return jnp.float32(output).reshape(len(x), -1)
