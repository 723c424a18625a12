"""Demonstrations: their file, the readers of other programs' files, and what a method sees of them."""

from cail_jax.demos.format import Demos, load_demos

__all__ = ["Demos", "load_demos"]
