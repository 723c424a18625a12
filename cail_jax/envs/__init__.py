"""Simulators, and the vector of episodes that the learner steps."""
