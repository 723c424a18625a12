"""Losses for a critic f(s, a, x) that says how likely the state x is to follow the action a in the state s.

That is the discounted occupancy, p(x | s, a) = (1 - gamma) sum over t >= 1 of gamma^(t-1) p_t(x | s, a).
At each one's optimum exp f is p(x | s, a) / p(x), up to a factor that does not depend on x. A row of logits
is one (s, a), and a column is one x. CE is the mean over rows of the softmax cross-entropy. A logit of -inf
masks its pair; mask `future_logits` and `target_logits` alike.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cail_jax.losses._arguments import check_scalar, checked
from cail_jax.types import Array

_MASKED = -1e9
"""At or below this, `relative_td_info_nce` takes a logit for a mask, and not for an unlikely future."""


def _diagonal_cross_entropy(logits: Array) -> Array:
    return jnp.mean(jax.nn.logsumexp(logits, axis=1) - jnp.diagonal(logits))


def _checked_backup(
    next_logits: ArrayLike, future_logits: ArrayLike, target_logits: ArrayLike, discount: ArrayLike
) -> list[Array]:
    """Checks the arguments of a bootstrapped loss, and returns its three arrays of logits."""
    following, future, target = checked(
        next_logits=(next_logits, "B B"),
        future_logits=(future_logits, "B N"),
        target_logits=(target_logits, "B N"),
    )
    check_scalar("discount", discount, "from 0 to 1", lambda share: 0 <= share <= 1)
    # A masked pair has weight 0, and 0 times infinity would be NaN.
    return [following, jnp.where(jnp.isneginf(future) & jnp.isneginf(target), -1e30, future), target]


def mc_info_nce(logits: ArrayLike, *, logsumexp_weight: ArrayLike = 0.0) -> Array:
    """Returns the Monte Carlo InfoNCE loss, CE(logits, identity).

    Args:
        logits: (B, B), where column i is a later state of row i's trajectory.
        logsumexp_weight: The weight of a penalty on each row's squared logsumexp, which fixes the constant
            that the softmax leaves free.

    >>> print(f"{mc_info_nce(jnp.zeros((4, 4))):.4f}")  # log 4
    1.3863
    """
    (values,) = checked(logits=(logits, "B B"))
    check_scalar("logsumexp_weight", logsumexp_weight, "at least 0", lambda weight: weight >= 0)
    return _diagonal_cross_entropy(values) + logsumexp_weight * jnp.mean(
        jax.nn.logsumexp(values, axis=1) ** 2
    )


def td_info_nce(
    next_logits: ArrayLike, future_logits: ArrayLike, target_logits: ArrayLike, *, discount: ArrayLike = 0.99
) -> Array:
    """Returns the temporal-difference InfoNCE loss.

    It is (1 - discount) CE(next_logits, identity) + discount CE(future_logits, softmax(target_logits)).

    Args:
        next_logits: f(s_i, a_i, s'_j) at the batch's next states, (B, B).
        future_logits: f(s_i, a_i, x_j) at N states drawn from the buffer, (B, N).
        target_logits: The target critic at (s'_i, a'_i, x_j), with a' from the policy, (B, N). It gets no
            gradient.
        discount: gamma, a scalar in [0, 1].

    >>> zeros = jnp.zeros((2, 8))
    >>> print(f"{td_info_nce(jnp.zeros((2, 2)), zeros, zeros, discount=0.5):.4f}")  # (log 2 + log 8) / 2
    1.3863
    """
    following, future, target = _checked_backup(next_logits, future_logits, target_logits, discount)
    weights = jax.nn.softmax(jax.lax.stop_gradient(target))
    later = -jnp.sum(weights * jax.nn.log_softmax(future), axis=1).mean()
    return (1 - discount) * _diagonal_cross_entropy(following) + discount * later


def relative_td_info_nce(
    next_logits: ArrayLike,
    future_logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    discount: ArrayLike = 0.99,
    max_ratio: ArrayLike = 10.0,
) -> Array:
    """Returns a form of `td_info_nce` that fits unlikely futures as closely, in logarithms, as likely ones.

    A cross-entropy hardly notices whether a distant state has the probability 1e-4 or 1e-8. This loss, which
    is not the paper's, has the same optimum under the Itakura-Saito divergence. With r a row's softmax times
    its length, it is the sum of the means of (1 - discount) / diagonal of r(next_logits),
    discount r(target_logits) / r(future_logits) and log r(future_logits). Past `max_ratio`, the first two
    terms of a pair grow only with their logarithm, which lowers the optimum where one rare step makes a
    future far likelier. The other arguments are those of `td_info_nce`. A mask must be -1e9 or lower.

    >>> zeros = jnp.zeros((2, 8))
    >>> print(f"{relative_td_info_nce(jnp.zeros((2, 2)), zeros, zeros):.4f}")
    1.0000
    """
    following, future, target = _checked_backup(next_logits, future_logits, target_logits, discount)
    check_scalar("max_ratio", max_ratio, "positive", lambda ratio: ratio > 0)

    def log_ratio(logits: Array, is_counted: Array) -> Array:
        count = is_counted.sum(axis=1, keepdims=True)
        return jnp.where(is_counted, jax.nn.log_softmax(logits) + jnp.log(count), 0)

    def share(weight: ArrayLike, log_value: Array) -> Array:
        """Returns weight * exp(log_value), continued along its tangent past `max_ratio`."""
        capped = jnp.minimum(log_value, jnp.log(max_ratio / jnp.maximum(weight, 1e-12)))
        return weight * jnp.exp(capped) * (1 + jnp.where(log_value > capped, log_value - capped, 0))

    is_counted = ~((future <= _MASKED) & (target <= _MASKED))
    own, backed_up = (log_ratio(x, is_counted) for x in (future, jax.lax.stop_gradient(target)))
    later = jnp.mean(share(discount, backed_up - own) + own, axis=1, where=is_counted).mean()
    return share(1 - discount, -jnp.diagonal(log_ratio(following, ~(following <= _MASKED)))).mean() + later


def binary_nce(logits: ArrayLike) -> Array:
    """Returns contrastive RL's loss: the mean binary cross-entropy of the logits against the identity.

    `logits` is (B, B), as for `mc_info_nce`.

    >>> print(f"{binary_nce(jnp.zeros((4, 4))):.4f}")  # log 2
    0.6931
    """
    (values,) = checked(logits=(logits, "B B"))
    return jnp.mean(jax.nn.softplus(jnp.where(jnp.eye(len(values), dtype=bool), -values, values)))


def c_learning(
    next_logits: ArrayLike,
    future_logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    discount: ArrayLike = 0.99,
    max_weight: ArrayLike = 20.0,
) -> Array:
    """Returns C-learning's loss, which trains a classifier of future states against the buffer's states.

    The logits and `discount` are as for `td_info_nce`. With w = min(exp target_logits, max_weight), which
    gets no gradient, the loss is the sum of the means of (1 - discount) softplus(-diagonal of next_logits),
    discount w softplus(-future_logits) and softplus(future_logits).

    >>> zeros = jnp.zeros((2, 2))
    >>> print(f"{c_learning(zeros, zeros, zeros):.4f}")  # 2 log 2
    1.3863
    """
    following, future, target = _checked_backup(next_logits, future_logits, target_logits, discount)
    check_scalar("max_weight", max_weight, "positive", lambda weight: weight > 0)
    weights = jnp.minimum(jnp.exp(jax.lax.stop_gradient(target)), max_weight)
    later = jnp.mean(discount * weights * jax.nn.softplus(-future) + jax.nn.softplus(future))
    return (1 - discount) * jax.nn.softplus(-jnp.diagonal(following)).mean() + later


def goal_actor_loss(logits: ArrayLike) -> Array:
    """Returns CE(the smallest critic's logits, identity), so each action makes its own goal likeliest.

    `logits` is (critics, B, B). `logits[c, i, j]` is critic c's f(s_i, a_i, g_j), where the actor chose a_i
    for the goal g_i.

    >>> print(f"{goal_actor_loss(jnp.stack([jnp.eye(2), jnp.zeros((2, 2))])):.4f}")  # log 2
    0.6931
    """
    (values,) = checked(logits=(logits, "critics B B"))
    return _diagonal_cross_entropy(values.min(axis=0))
