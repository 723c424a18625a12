"""The discounted occupancy: its closed form, and its estimate by a critic fitted to one trajectory."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from cail_jax import losses
from cail_jax.networks.goal import unit
from cail_jax.types import Array, PyTree

_BOOTSTRAPPED = {"td_infonce": losses.td_info_nce, "c_learning": losses.c_learning}
ESTIMATORS = ("td_infonce", "mc_infonce", "c_learning", "successor")

_BATCH, _DIMENSIONS, _LEARNING_RATE, _TARGET_EMA = 256, 32, 0.02, 0.1
_MOST_ENTRIES = 2**26


def estimate_occupancy(
    states: ArrayLike,
    actions: ArrayLike,
    policy: ArrayLike,
    *,
    method: str = "td_infonce",
    discount: float = 0.9,
    updates: int = 3000,
    seed: int = 0,
) -> np.ndarray:
    """Returns an estimate of a policy's discounted occupancy p(s+ | s, a), (S, A, S).

    Args:
        states: The states of one trajectory, (T + 1,) integers.
        actions: (T,) integers. `actions[t]` leads from `states[t]` to `states[t + 1]`. Any policy may have
            chosen them.
        policy: The policy to evaluate, p(a | s), (S, A).
        method: One of `ESTIMATORS`. `mc_infonce` can only estimate the occupancy of the policy that chose
            `actions`.
        discount: gamma, above 0 and below 1.
        updates: The number of gradient steps that fit the critic.
        seed: The seed of the critic's first weights and of its batches.
    """
    if method not in ESTIMATORS:
        raise ValueError(f"unknown method {method!r}; choose from: {', '.join(ESTIMATORS)}")
    discount, updates = float(discount), operator.index(updates)  # Either may be an array's scalar.
    if updates < 1:
        raise ValueError(f"updates must be at least 1, not {updates}")
    check_discount(discount)
    chances = checked_policy(policy)
    if chances.size * len(chances) > _MOST_ENTRIES:
        raise ValueError(f"states x actions x states must be at most {_MOST_ENTRIES:,}; use fewer states")
    visited, taken = _indices("states", states, len(chances)), _indices("actions", actions, chances.shape[1])
    if len(visited) != len(taken) + 1:
        raise ValueError(f"{len(taken)} actions need {len(taken) + 1} states, not {len(visited)}")
    if method == "successor":
        return _successor(visited, taken, chances, discount)
    # Padding lets trajectories of many lengths share a compiled program.
    size = 1 << max(20, len(visited).bit_length())
    walk = tuple(np.pad(values, (0, size - len(values))) for values in (visited, taken))
    logits = np.asarray(
        _fit(jax.random.key(seed), walk, len(taken), chances, method, discount, updates), float
    )
    weights = np.exp(logits - logits.max(axis=2, keepdims=True)) * np.bincount(
        visited[1:], None, len(chances)
    )
    return weights / weights.sum(axis=2, keepdims=True)


def _indices(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = np.asarray(values)
    if (
        array.ndim != 1
        or not array.size
        or array.dtype.kind not in "iu"
        or not 0 <= array.min() <= array.max() < count
    ):
        raise ValueError(f"{name} must be one row of integers from 0 to {count - 1}, and not empty")
    return array.astype(np.int32)


def _successor(states: np.ndarray, actions: np.ndarray, policy: np.ndarray, discount: float) -> np.ndarray:
    """Returns the successor representation that tabular TD learning converges to on this data.

    An action that was never tried in a state gets the data's overall distribution of next states.
    """
    counts = np.zeros((*policy.shape, len(policy)))
    np.add.at(counts, (states[:-1], actions, states[1:]), 1)
    counts = np.where(counts.any(axis=2, keepdims=True), counts, counts.sum(axis=(0, 1)))
    return solve_occupancy(counts / counts.sum(axis=2, keepdims=True), policy, discount)


def _logits(params: PyTree, state: Array, action: Array, future: Array) -> Array:
    """Returns the critic's logits. The scale is learned, as unit vectors limit a ratio to e^2."""
    return jnp.exp(params["log_scale"]) * unit(params["phi"][state, action]) @ unit(params["psi"])[future].T


@functools.partial(jax.jit, static_argnames=("method", "discount", "updates"))
def _fit(
    key: Array,
    walk: tuple[Array, Array],
    count: Array,
    policy: Array,
    method: str,
    discount: float,
    updates: int,
) -> Array:
    (states, actions), (key, *keys) = walk, jax.random.split(key, 3)
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, updates))

    def loss(params: PyTree, target: PyTree, key: Array) -> Array:
        time_key, future_key, action_key = jax.random.split(key, 3)
        now, other = jax.random.randint(time_key, (2, _BATCH), 0, count)
        critic, following = functools.partial(_logits, params, states[now], actions[now]), states[now + 1]
        if method not in _BOOTSTRAPPED:
            # A geometric offset, among those that the trajectory is long enough for.
            mass = jax.random.uniform(future_key, (_BATCH,)) * (1 - discount ** (count - now))
            later = now + 1 + jnp.int32(jnp.log1p(-mass) / np.log(discount))
            return losses.mc_info_nce(critic(states[jnp.minimum(later, count)]))
        next_action, random = (
            jax.random.categorical(action_key, jnp.log(policy[following])),
            states[other + 1],
        )
        target_logits = _logits(target, following, next_action, random)
        return _BOOTSTRAPPED[method](critic(following), critic(random), target_logits, discount=discount)

    def update(carry: PyTree, key: Array) -> tuple[PyTree, None]:
        params, target, opt_state = carry
        change, opt_state = optimiser.update(jax.grad(loss)(params, target, key), opt_state)
        params = optax.apply_updates(params, change)
        return (params, optax.incremental_update(params, target, _TARGET_EMA), opt_state), None

    params = {
        "phi": jax.random.normal(keys[0], (*policy.shape, _DIMENSIONS)) / 2,
        "psi": jax.random.normal(keys[1], (len(policy), _DIMENSIONS)) / 2,
        "log_scale": jnp.zeros(()),
    }
    (params, _, _), _ = jax.lax.scan(
        update, (params, params, optimiser.init(params)), jax.random.split(key, updates)
    )
    state, action = jnp.indices(policy.shape)
    return _logits(params, state, action, jnp.arange(len(policy)))


def checked_policy(policy: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Returns p(a | s) as an (S, A) array. Raises `ValueError` for a wrong shape or probabilities."""
    chances = np.asarray(policy, float)
    if chances.ndim != 2 or not chances.size or chances.shape != (shape or chances.shape):
        raise ValueError(f"policy must have shape {shape or '(states, actions)'}, not {chances.shape}")
    if not (np.all(chances >= 0) and np.allclose(chances.sum(axis=1), 1)):
        raise ValueError("each row of policy must be probabilities that sum to 1")
    return chances


def check_discount(discount: float) -> None:
    """Raises `ValueError` unless 0 < discount < 1."""
    if not 0 < discount < 1:
        raise ValueError(f"discount must be above 0 and below 1, not {discount}")


def solve_occupancy(dynamics: np.ndarray, policy: np.ndarray, discount: float) -> np.ndarray:
    """Returns the exact occupancy (1 - discount) P (I - discount P_policy)^-1, (S, A, S).

    P is `dynamics`, p(s' | s, a), (S, A, S). `policy` is p(a | s), (S, A).
    """
    under_policy = np.einsum("sa,sax->sx", policy, dynamics)
    return (1 - discount) * dynamics @ np.linalg.inv(np.eye(len(policy)) - discount * under_policy)
