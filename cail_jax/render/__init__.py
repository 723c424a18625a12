"""A camera written in JAX."""
