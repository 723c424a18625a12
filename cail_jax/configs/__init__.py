"""A run's settings: their defaults and presets, and the checks on them."""
