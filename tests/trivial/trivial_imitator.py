"""The trivial method, which here takes demonstrations."""

from trivial_method import Trivial

from cail_jax.methods import Method

method = Method("nothing, quickly, from demonstrations", Trivial, parts=())
