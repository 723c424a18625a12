"""What reads the encoder's features, in their dtype. Weights and final outputs are float32."""

import flax.linen as nn
import jax.numpy as jnp

from cail_jax.types import Array


class MLP(nn.Module):
    """Orthogonally initialised dense layers with ReLU between them."""

    sizes: tuple[int, ...]
    rounds_output: bool = False
    """Whether the last layer too works in the input's dtype."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for i, size in enumerate(self.sizes):
            dtype = x.dtype if self.rounds_output or i < len(self.sizes) - 1 else jnp.float32
            x = nn.Dense(size, dtype=dtype, kernel_init=nn.initializers.orthogonal())(nn.relu(x) if i else x)
        return x


class Trunk(nn.Module):
    """Dense, LayerNorm, tanh."""

    size: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        hidden = MLP((self.size,), rounds_output=True)(features)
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
