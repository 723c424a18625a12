"""What reads the encoder's features."""

import flax.linen as nn
import jax.numpy as jnp

from cail_jax.types import Array


class MLP(nn.Module):
    """Orthogonally initialised dense layers with ReLU between them."""

    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for i, size in enumerate(self.sizes):
            x = nn.Dense(size, kernel_init=nn.initializers.orthogonal())(nn.relu(x) if i else x)
        return x


class Trunk(nn.Module):
    """Dense, LayerNorm, tanh."""

    size: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return jnp.tanh(nn.LayerNorm(epsilon=1e-5)(MLP((self.size,))(features)))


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
        x = jnp.concatenate([Trunk(self.trunk_dim)(features), action], axis=-1)
        return jnp.stack([MLP((self.hidden_dim, self.hidden_dim, 1))(x)[:, 0] for _ in range(2)])
