"""`gcbc` on states as they are, which it otherwise standardises."""

import dataclasses

from cail_jax.methods import METHODS
from cail_jax.networks import StateEncoder


class RawStates(StateEncoder):
    def track(self, params, observation, updates, devices):
        return params


def build(setup):
    setup.encoder = RawStates()
    return METHODS["gcbc"].build(setup)


method = dataclasses.replace(METHODS["gcbc"], build=build)
