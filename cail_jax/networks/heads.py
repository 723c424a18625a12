"""What reads the encoder's features, in their dtype. Weights and final outputs are float32."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from cail_jax.networks.product import product
from cail_jax.types import Array


def _dense(size: int, dtype: Any, *, tuned: bool) -> nn.Dense:
    def dot(x: Array, w: Array, *_: Any, **__: Any) -> Array:
        return product(x, w)

    init = nn.initializers.orthogonal()
    return nn.Dense(size, dtype=dtype, kernel_init=init, dot_general=dot if tuned else None)


class MLP(nn.Module):
    """Orthogonally initialised dense layers with ReLU between them."""

    sizes: tuple[int, ...]
    rounds_output: bool = False
    """Whether the last layer too works in the input's dtype."""
    tuned: bool = False
    """Whether to multiply by `product`. It is faster, but rounds otherwise, so a stored run would move."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for i, size in enumerate(self.sizes):
            dtype = x.dtype if self.rounds_output or i < len(self.sizes) - 1 else jnp.float32
            x = _dense(size, dtype, tuned=self.tuned)(nn.relu(x) if i else x)
        return x


class Trunk(nn.Module):
    """Dense, LayerNorm, tanh."""

    size: int
    tuned: bool = False

    @nn.compact
    def __call__(self, features: Array) -> Array:
        hidden = MLP((self.size,), rounds_output=True, tuned=self.tuned)(features)
        return jnp.tanh(nn.LayerNorm(epsilon=1e-5)(hidden)).astype(features.dtype)


class Actor(nn.Module):
    """Returns actions before their tanh."""

    trunk_dim: int
    hidden_dim: int
    action_dim: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return MLP((self.hidden_dim, self.hidden_dim, self.action_dim))(Trunk(self.trunk_dim)(features))


class Critics(nn.Module):
    """Two action values, (2, B), over one trunk."""

    trunk_dim: int
    hidden_dim: int

    @nn.compact
    def __call__(self, features: Array, action: Array) -> Array:
        x = jnp.concatenate([Trunk(self.trunk_dim)(features), action.astype(features.dtype)], axis=-1)
        return jnp.stack([MLP((self.hidden_dim, self.hidden_dim, 1))(x)[:, 0] for _ in range(2)])


class StateCritics(nn.Module):
    """Two action values, (2, B), of a state vector. Each has two hidden layers with LayerNorm."""

    hidden_dim: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, state: Array, action: Array) -> Array:
        def value(x: Array) -> Array:
            for _ in range(2):
                x = nn.relu(nn.LayerNorm(epsilon=1e-5)(_dense(self.hidden_dim, self.dtype, tuned=True)(x)))
            return _dense(1, jnp.float32, tuned=True)(x)[:, 0]

        return jnp.stack([value(jnp.concatenate([state, action], axis=-1)) for _ in range(2)])
