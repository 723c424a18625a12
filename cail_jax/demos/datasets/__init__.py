"""Readers of robot-learning and offline-RL datasets, a file for each format.

Each has `read(paths, limit, wanted)`, where `limit` is the most bytes that the data may unpack to. Actions
stay in the dataset's own units, unless the reader gives an `action_range`.
"""
