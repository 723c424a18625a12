"""What reads the encoder's features, in their dtype. Weights and final outputs are float32."""

from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from cail_jax.networks.initialisers import orthogonal
from cail_jax.networks.product import product
from cail_jax.types import Array, PyTree


def _dense(size: int, dtype: Any, *, tuned: bool) -> nn.Dense:
    def dot(x: Array, w: Array, *_: Any, **__: Any) -> Array:
        return product(x, w)

    return nn.Dense(size, dtype=dtype, kernel_init=orthogonal, dot_general=dot if tuned else None)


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


class Actor:
    """A trunk over the features, and two hidden layers that give actions before their tanh."""

    def __init__(self, trunk_dim: int, hidden_dim: int, action_dim: int) -> None:
        self._module = _Actor(trunk_dim, (hidden_dim, hidden_dim, action_dim))

    def init(self, keys: Iterator[Array], features: Array) -> PyTree:
        return self._module.init(next(keys), features)

    def hidden(self, params: PyTree, features: Array) -> Array:
        return jnp.asarray(self._module.apply(params, features, method="hidden"))

    def head(self, params: PyTree, hidden: Array) -> Array:
        return jnp.asarray(self._module.apply(params, hidden, method="head"))


class _Actor(nn.Module):
    trunk_dim: int
    sizes: tuple[int, ...]

    def setup(self) -> None:
        # Stored weights have these names.
        self.Trunk_0, self.MLP_0 = Trunk(self.trunk_dim), MLP(self.sizes)

    def hidden(self, features: Array) -> Array:
        return self.Trunk_0(features)

    def head(self, hidden: Array) -> Array:
        return self.MLP_0(hidden)

    def __call__(self, features: Array) -> Array:
        return self.head(self.hidden(features))


class TunedActor(Actor):
    """The same network with `MLP.tuned` layers, as runs whose critics read the state store it."""

    def __init__(self, trunk_dim: int, hidden_dim: int, action_dim: int) -> None:
        self._trunk = Trunk(trunk_dim, tuned=True)
        self._head = MLP((hidden_dim, hidden_dim, action_dim), tuned=True)

    def init(self, keys: Iterator[Array], features: Array) -> PyTree:
        hidden, trunk = self._trunk.init_with_output(next(keys), features)
        return {"trunk": trunk, "head": self._head.init(next(keys), hidden)}

    def hidden(self, params: PyTree, features: Array) -> Array:
        return jnp.asarray(self._trunk.apply(params["trunk"], features))

    def head(self, params: PyTree, hidden: Array) -> Array:
        return jnp.asarray(self._head.apply(params["head"], hidden))


class Critics(nn.Module):
    """Two action values, (2, B), over one trunk."""

    trunk_dim: int
    hidden_dim: int

    def setup(self) -> None:
        # Stored weights have these names.
        self.Trunk_0 = Trunk(self.trunk_dim)
        self.MLP_0, self.MLP_1 = (MLP((self.hidden_dim, self.hidden_dim, 1)) for _ in range(2))

    def hidden(self, features: Array) -> Array:
        return self.Trunk_0(features)

    def __call__(self, features: Array, action: Array) -> Array:
        x = jnp.concatenate([self.hidden(features), action.astype(features.dtype)], axis=-1)
        return jnp.stack([self.MLP_0(x)[:, 0], self.MLP_1(x)[:, 0]])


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
