"""Learned rewards, a file per method."""
