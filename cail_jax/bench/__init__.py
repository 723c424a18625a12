"""`cail-jax bench`: how long each part and the whole loop take on this machine."""
