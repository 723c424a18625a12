"""Learned rewards, a file per method, and the views that they train on."""
