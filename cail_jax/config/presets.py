"""The presets that the imitation methods share, and the settings of `cail-jax expert`.

The fields' defaults are the `paper` preset. A method's file adds the values of its own fields.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

DMC, GYM = "dmc:", "gym:"
"""These begin the names of other libraries' tasks."""

DEFAULT_PRESET = "quick"

SCHEDULES = (
    "noise_agent_steps",
    "random_agent_steps",
    "warmup_frames",
    "eval_every_frames",
    "log_every_frames",
)
"""The fields that follow a run's length and action repeat, unless they are set."""

_EVALUATION_FRAMES = 10_000
"""About what one evaluation plays. A short run has four, or as many more as leave it this far between."""

_QUICK: dict[str, Any] = {
    # A task's `Pace` replaces these, and the schedules after them follow.
    "action_repeat": 2,
    "discount": 0.97,
    "total_frames": 256_000,
    "eval_every_frames": 32_000,
    "log_every_frames": 8_000,
    "warmup_frames": 4_000,
    "random_agent_steps": 2_000,
    "noise_agent_steps": 64_000,
    # The camera and the networks.
    "image_size": 42,
    "grey": True,
    "shadows": False,
    "reflections": False,
    "encoder_input": "differences",
    "encoder_channels": (16, 32, 32),
    "encoder_kernels": (4, 3, 3),
    "encoder_strides": (2, 2, 2),
    "trunk_dim": 96,
    "hidden_dim": 256,
    # The actor-critic.
    "batch_size": 64,
    "updates_per_agent_step": 0.25,
    "replay_agent_steps": 512_000,
    "replay_recency": 2.0,
    "learning_rate": 1e-3,
    "final_learning_rate_scale": 0.1,
    "target_ema": 0.02,
    "pessimism": 0.8,
    "noise_start": 0.8,
    "noise_end": 0.1,
    "pre_tanh_penalty": 0.01,
    "shift_pad": 1,
    # The learned reward.
    "disc_hidden_dim": 256,
    "disc_learning_rate": 2e-4,
    "disc_every_updates": 4,
    "early_expert_share": 0.1,
    "reward_steps": "last",
    "reward_shares_view": True,
    "reward_standardize": True,
    "reward_scale": 0.2,
}

PRESETS: dict[str, dict[str, Any]] = {
    "quick": _QUICK,
    "paper": {},
    "fast": _QUICK
    | {"num_envs": 64, "batch_size": 256, "updates_per_agent_step": 0.125, "disc_every_updates": 2},
}


class Pace(NamedTuple):
    """What `quick` and `fast` choose for each task."""

    action_repeat: int
    discount: float
    total_frames: int


PACES = {
    "cartpole_swingup": Pace(8, 0.96, 768_000),
    "finger_spin": Pace(2, 0.97, 400_000),
    "walker_walk": Pace(2, 0.97, 320_000),
    "walker_run": Pace(2, 0.97, 640_000),
    "cheetah_run": Pace(4, 0.96, 960_000),
    "hopper_stand": Pace(4, 0.97, 960_000),
    "hopper_hop": Pace(4, 0.97, 960_000),
    "quadruped_run": Pace(4, 0.97, 960_000),
}
"""The tasks whose pace is not that of the preset."""


def repeat_settings(task: str) -> dict[str, Any]:
    """Returns `action_repeat=1` for a `gym:` task or no task, whose step is many physics steps already."""
    return {"action_repeat": 1} if task.startswith(GYM) or not task else {}


def usual_presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that a preset sets on a task, given the fields that the user has `chosen`."""
    name = task.removeprefix(DMC)
    if preset == "paper":
        walker = {"batch_size": 512, "n_step": 1} if name.startswith("walker_") else {}
        return walker | repeat_settings(task)
    settings = paced(PRESETS[preset], PACES, task)
    if {"image_size", "grey", "cameras"} & chosen.keys():
        del settings["replay_agent_steps"]  # So long a replay is sized for the preset's own images.
    return settings


def paced(recipe: dict[str, Any], paces: Mapping[str, Pace], task: str) -> dict[str, Any]:
    """Returns a recipe at a task's pace, if `paces` has one for it, with the schedules fitted to that."""
    name = task.removeprefix(DMC)
    pace = (paces[name]._asdict() if name in paces else {}) | repeat_settings(task)
    return recipe | pace | fitted_schedules(recipe, recipe | pace)


def fitted_schedules(preset: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, int]:
    """Returns a preset's schedules, fitted to the length and the action repeat of a run.

    The noise falls over the same share of the run, and there are as many evaluations and rows of metrics. The
    warm-up keeps its number of agent steps, or its share if that is less.
    """
    length, repeat = (run[name] / preset[name] for name in ("total_frames", "action_repeat"))
    if length == repeat == 1:
        return {name: preset[name] for name in SCHEDULES if name in preset}
    steps, iteration = length / repeat, run.get("num_envs", 1) * run["action_repeat"]
    scales = {
        "noise_agent_steps": steps,
        "random_agent_steps": min(steps, 1),
        "warmup_frames": min(steps, 1) * repeat,
        "eval_every_frames": length,
        "log_every_frames": length,
    }
    least = {
        "noise_agent_steps": 1,
        "eval_every_frames": max(iteration, min(_EVALUATION_FRAMES, run["total_frames"] // 4)),
        "log_every_frames": iteration,
    }
    return {
        name: max(int(round(preset[name] * scale, 6)), least.get(name, 0))
        for name, scale in scales.items()
        if name in preset
    }


EXPERT_PRESET = "expert"
"""What an expert's config has as its `preset`."""

EXPERT: dict[str, Any] = {
    "total_frames": 480_000,
    "num_envs": 32,
    "eval_every_frames": 80_000,
    "log_every_frames": 20_000,
    "observation": "state",
    "frame_stack": 1,
    "shift_pad": 0,
    "trunk_dim": 128,
    "hidden_dim": 256,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "final_learning_rate_scale": 0.1,
    "pessimism": 0.3,
    "discount": 0.98,
    "updates_per_agent_step": 0.25,
    "noise_start": 0.6,
    "noise_agent_steps": 200_000,
    "pre_tanh_penalty": 0.001,
    "replay_agent_steps": 1_000_000,
}
"""What `cail-jax expert` changes: DDPG on the true reward, from states."""

_SHORT = {"total_frames": 320_000, "noise_agent_steps": 160_000}
_EXPERT_BY_TASK: dict[str, dict[str, Any]] = {
    "arm_push": {
        "total_frames": 80_000,
        "eval_every_frames": 20_000,
        "noise_agent_steps": 30_000,
        "discount": 0.95,
    },
    "cartpole_swingup": _SHORT,
    "cheetah_run": {"total_frames": 960_000},
    "finger_spin": {
        "total_frames": 400_000,
        "eval_every_frames": 40_000,
        "n_step": 1,
        "discount": 0.95,
        "noise_agent_steps": 100_000,
    },
    "hopper_hop": {"total_frames": 1_600_000, "noise_agent_steps": 500_000},
    "hopper_stand": {
        "total_frames": 1_920_000,
        "eval_every_frames": 160_000,
        "updates_per_agent_step": 0.125,
        "noise_start": 0.8,
        "noise_agent_steps": 700_000,
        "pre_tanh_penalty": 0.01,
    },
    "quadruped_run": {"total_frames": 640_000},
    "walker_run": {"total_frames": 1_120_000},
    "walker_stand": _SHORT,
    "walker_walk": _SHORT,
}


def expert_settings(task: str) -> dict[str, Any]:
    """Returns the fields that `cail-jax expert` sets on a task."""
    return EXPERT | _EXPERT_BY_TASK.get(task.removeprefix(DMC), {}) | repeat_settings(task)
