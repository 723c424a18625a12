"""The learner and the run around it."""
