"""Imitation learning from pixels in JAX.

The public interface is the `cail-jax` command, `cail_jax.losses` and `cail_jax.tasks`. Every other module is
internal.
"""

__all__: list[str] = []
