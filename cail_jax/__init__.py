"""Imitation learning from pixels in JAX.

The public interface is the `cail-jax` command and `cail_jax.losses`. Every other module is internal.
"""

__all__: list[str] = []
