"""A whole run of the command that is small enough to start many times, and to keep as a fixture."""

import json
import sys

import orbax.checkpoint as ocp

CONFIG = {
    **{"total_frames": 20_000, "warmup_frames": 1000, "log_every_frames": 500, "eval_every_frames": 2000},
    **{"action_repeat": 50, "num_envs": 2, "num_devices": 1, "eval_episodes": 2, "random_agent_steps": 20},
    **{"image_size": 12, "supersample": 1, "encoder_channels": 2, "encoder_kernels": 4, "encoder_strides": 2},
    **{
        "trunk_dim": 4,
        "hidden_dim": 4,
        "disc_hidden_dim": 4,
        "projection_hidden_dim": 4,
        "projection_dim": 4,
    },
    **{"batch_size": 4, "shadows": False, "reflections": False},
}
PYTHON = [sys.executable, "-m", "cail_jax"]


def words(out, **settings):
    flags = [f"--config.{name}={value}" for name, value in (CONFIG | settings).items()]
    return ["train", "--method", "cail", "--task", "cartpole_swingup", "--out", str(out), *flags]


def rows(run):
    return [json.loads(line) | {"wall_s": 0} for line in (run / "metrics.jsonl").read_text().splitlines()]


def agent(run):
    (checkpoint,) = (run / "checkpoints").iterdir()
    return ocp.StandardCheckpointer().restore(checkpoint / "agent")
