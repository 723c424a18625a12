"""Dense layers and the networks made of them. Hidden layers take their dtype, and weights are float32."""

import math
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from cail_jax.types import Array, PyTree

# Flax traces an initialiser each time that its layer is applied, so these are jitted.
orthogonal = jax.jit(nn.initializers.orthogonal(), static_argnums=(1, 2))
orthogonal_for_relu = jax.jit(nn.initializers.orthogonal(math.sqrt(2)), static_argnums=(1, 2))


# Keeps the compiler from folding a transposition back into the product.
_pinned = lax.optimization_barrier


@jax.custom_vjp
def product(x: Array, w: Array) -> Array:
    """Returns `x @ w`, (B, O), for `x` of (B, I) and `w` of (I, O).

    Autodiff would transpose the larger operand, which XLA's CPU backend then reads at a third of the speed.
    This gradient transposes the smaller one.
    """
    return x @ w


def _on_cpu(x: Array, w: Array, g: Array) -> tuple[Array, Array]:
    if len(w) > 16 * max(g.shape):  # For so wide an input, transposing x or its gradient costs the most.
        return g @ w.T, _pinned(_pinned(g.T) @ x).T
    if len(x) > 8 * len(w):
        return g @ _pinned(w.T), _pinned(_pinned(g.T) @ x).T
    return _pinned(w @ _pinned(g.T)).T, _pinned(x.T) @ g


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    return lax.platform_dependent(*saved, g, cpu=_on_cpu, default=lambda x, w, g: (g @ w.T, x.T @ g))


product.defvjp(lambda x, w: (x @ w, (x, w)), _backward)


def _dense(size: int, dtype: Any) -> nn.Dense:
    def dot(x: Array, w: Array, *args: Any, **kwargs: Any) -> Array:
        return product(x, w) if x.ndim == 2 else jax.lax.dot_general(x, w, *args, **kwargs)

    return nn.Dense(size, dtype=dtype, kernel_init=orthogonal, dot_general=dot)


class MLP(nn.Module):
    """Maps (B, F) to (B, sizes[-1]) through orthogonally initialised dense layers with ReLU between them."""

    sizes: tuple[int, ...]
    rounds_output: bool = False
    """Whether the last layer too works in the input's dtype."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for i, size in enumerate(self.sizes):
            dtype = x.dtype if self.rounds_output or i < len(self.sizes) - 1 else jnp.float32
            x = _dense(size, dtype)(nn.relu(x) if i else x)
        return x


class Trunk(nn.Module):
    """Maps features, (B, F), to (B, size) through a dense layer, LayerNorm and tanh."""

    size: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        hidden = MLP((self.size,), rounds_output=True)(features)
        return jnp.tanh(nn.LayerNorm(epsilon=1e-5)(hidden)).astype(features.dtype)


class Actor:
    """A trunk over the features, and two hidden layers that give actions before their tanh."""

    def __init__(self, trunk_dim: int, hidden_dim: int, action_dim: int) -> None:
        self._module = _Actor(trunk_dim, (hidden_dim, hidden_dim, action_dim))

    def init(self, keys: Iterator[Array], features: Array) -> PyTree:
        """Returns the first weights for features, (B, F). It takes as many of `keys` as it needs."""
        return self._module.init(next(keys), features)

    def hidden(self, params: PyTree, features: Array) -> Array:
        """Returns the trunk's output, (B, trunk_dim), for features, (B, F)."""
        return jnp.asarray(self._module.apply(params, features, method="hidden"))

    def head(self, params: PyTree, hidden: Array) -> Array:
        """Returns actions before their tanh, (B, action_dim), for the trunk's output."""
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


class SplitActor(Actor):
    """The same network in another stored layout, with its weights under the keys "trunk" and "head".

    The checkpoints of every run whose critics read the state have this layout.
    """

    def __init__(self, trunk_dim: int, hidden_dim: int, action_dim: int) -> None:
        self._trunk = Trunk(trunk_dim)
        self._head = MLP((hidden_dim, hidden_dim, action_dim))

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
                x = nn.relu(nn.LayerNorm(epsilon=1e-5)(_dense(self.hidden_dim, self.dtype)(x)))
            return _dense(1, jnp.float32)(x)[:, 0]

        return jnp.stack([value(jnp.concatenate([state, action], axis=-1)) for _ in range(2)])
