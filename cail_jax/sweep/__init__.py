"""The runner under the scripts in `experiments/`."""
