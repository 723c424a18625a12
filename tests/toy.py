"""A whole run of the command that is small enough to start many times, and to keep as a fixture.

As a script it is `cail-jax` with the pictures of a run left empty.
"""

import contextlib
import json
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import orbax.checkpoint as ocp

from cail_jax.cli import main
from cail_jax.config.presets import PRESETS
from cail_jax.methods import METHODS
from cail_jax.methods.configs import DEFAULTS, fields_of
from cail_jax.pictures import curves
from cail_jax.runs import illustrate, playback  # noqa: F401 (it takes the real `film`, before any patch)
from cail_jax.runs.writer import RunWriter

CAMERA = {"image_size": 12, "supersample": 1, "shadows": False, "reflections": False, "grey": True}
NETWORKS = {
    **{"encoder_channels": 2, "encoder_kernels": 4, "encoder_strides": 2, "encoder_input": "differences"},
    **{"trunk_dim": 4, "hidden_dim": 4, "disc_hidden_dim": 4},
    **{"projection_hidden_dim": 4, "projection_dim": 4},
}
# The run in fixtures/run_v1.zip. It sets all that the shared `quick` does, so it does not move with that.
CONFIG = {
    **{name: DEFAULTS[name] for name in PRESETS["quick"]},
    **CAMERA,
    **NETWORKS,
    **{"total_frames": 20_000, "warmup_frames": 1000, "log_every_frames": 500, "eval_every_frames": 2000},
    **{"action_repeat": 50, "num_envs": 2, "num_devices": 1, "eval_episodes": 2, "random_agent_steps": 20},
    **{"batch_size": 4, "updates_per_agent_step": 0.25, "discount": 0.96, "shift_pad": 1},
    **{"learning_rate": 1e-3, "final_learning_rate_scale": 0.3, "disc_learning_rate": 2e-4},
    **{"noise_agent_steps": 40_000, "pre_tanh_penalty": 0.01},
    **{"disc_every_updates": 4, "penalty_at": "images", "reward_steps": "last"},
    **{"reward_shares_view": True, "reward_standardize": True, "reward_scale": 0.2},
}
PYTHON = [sys.executable, __file__]
PICTURES = {(illustrate, "film"): illustrate.film, (curves, "plot_returns"): curves.plot_returns}
_TRIVIAL = Path(__file__).parent / "trivial"
TRIVIAL, TRIVIAL_IMITATOR, PUCK = (
    str(_TRIVIAL / f"{name}.py") for name in ("trivial_method", "trivial_imitator", "puck")
)
TRIVIAL_CONFIG = {
    **{"total_frames": 4000, "warmup_frames": 1000, "log_every_frames": 500, "eval_every_frames": 2000},
    **{"action_repeat": 50, "num_envs": 2, "num_devices": 1, "eval_episodes": 2, "observation": "state"},
    **{"batch_size": 4, "updates_per_agent_step": 0.25, "replay_agent_steps": 60},
}


def write_puck(folder):
    """Copies the task `PUCK` into a folder, where a test may edit it, and returns the copy's path."""
    shutil.copy(_TRIVIAL / "puck.xml", folder)
    return str(shutil.copy(PUCK, folder))


@contextlib.contextmanager
def empty_pictures():
    with (
        mock.patch.object(illustrate, "film", lambda video_writer, path, *_: path.touch()),
        mock.patch.object(curves, "plot_returns", lambda path, *_: path.touch()),
    ):
        yield


def stopped_at(env_frames):
    """A run in this block gets SIGTERM as it logs that frame."""

    def log(writer, row, usual=RunWriter.log):
        usual(writer, row)
        if row["env_frames"] == env_frames:
            signal.raise_signal(signal.SIGTERM)

    return mock.patch.object(RunWriter, "log", log)


def flags(settings):
    return [f"--config.{name}={value}" for name, value in settings.items()]


def read_by(method, settings):
    """Returns the settings that the method reads. For a user's file, which may not load, `ot` stands in."""
    read = fields_of(method if method in (*METHODS, TRIVIAL, TRIVIAL_IMITATOR) else "ot", DEFAULTS["task"])
    return {name: value for name, value in settings.items() if name in read}


def words(out, method="cail", **settings):
    task, settings = "cartpole_swingup", read_by(method, CONFIG) | settings
    return ["train", "--method", method, "--task", task, "--out", str(out), *flags(settings)]


def trivial_words(out, **settings):
    """A run of the trivial method on the puck. Runs of any length share its programs."""
    return [
        "train",
        "--method",
        TRIVIAL,
        "--task",
        PUCK,
        "--out",
        str(out),
        *flags(TRIVIAL_CONFIG | settings),
    ]


def rows(run):
    return [json.loads(line) | {"wall_s": 0} for line in (run / "metrics.jsonl").read_text().splitlines()]


def agent(run):
    (checkpoint,) = (run / "checkpoints").iterdir()
    return ocp.StandardCheckpointer().restore(checkpoint / "agent")


if __name__ == "__main__":
    with empty_pictures():
        sys.exit(main())
