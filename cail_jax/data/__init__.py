"""Replay and demonstrations."""
