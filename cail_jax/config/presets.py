"""The presets that the imitation methods share. The fields' defaults are the `paper` preset.

A method's file adds the values of its own fields.
"""

from collections.abc import Mapping
from typing import Any

DMC, GYM = "dmc:", "gym:"
"""These begin the names of other libraries' tasks."""

DEFAULT_PRESET = "quick"

_EVALUATION_FRAMES = 10_000
"""About what one evaluation plays. A short run has four, or as many more as leave it this far between."""

_QUICK: dict[str, Any] = {
    "total_frames": 768_000,
    "eval_every_frames": 64_000,
    "log_every_frames": 16_000,
    "action_repeat": 8,
    "image_size": 42,
    "grey": True,
    "encoder_input": "differences",
    "encoder_channels": (16, 32, 32),
    "encoder_kernels": (4, 3, 3),
    "encoder_strides": (2, 2, 2),
    "hidden_dim": 256,
    "batch_size": 64,
    "discount": 0.96,
    "learning_rate": 1e-3,
    "final_learning_rate_scale": 0.3,
    "updates_per_agent_step": 0.25,
    "warmup_frames": 16_000,
    "noise_agent_steps": 40_000,
    "pre_tanh_penalty": 0.01,
    "shift_pad": 1,
    "disc_hidden_dim": 256,
    "disc_learning_rate": 2e-4,
    "disc_every_updates": 4,
    "penalty_at": "images",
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

_QUICK_BEYOND_CARTPOLE: dict[str, Any] = {
    "total_frames": 256_000,
    "eval_every_frames": 32_000,
    "log_every_frames": 4_000,
    "action_repeat": 2,
    "discount": 0.98,
    "warmup_frames": 4_000,
}

_QUICK_TUNED: dict[str, Any] = {
    "shadows": False,
    "reflections": False,
    "discount": 0.97,
    "pessimism": 0.5,
}
_QUICK_WALKER = _QUICK_TUNED | {
    "log_every_frames": 16_000,
    "warmup_frames": 8_000,
    "updates_per_agent_step": 0.125,
    "trunk_dim": 96,
    "learning_rate": 7e-4,
    "n_step": 4,
    "target_ema": 0.02,
    "noise_start": 0.7,
    "noise_end": 0.25,
    "noise_agent_steps": 100_000,
    "early_expert_share": 0.3,
}
QUICK_BY_TASK: dict[str, dict[str, Any]] = {
    "finger_spin": _QUICK_TUNED
    | {
        "total_frames": 160_000,
        "log_every_frames": 8_000,
        "n_step": 1,
        "target_ema": 0.03,
        "noise_start": 0.6,
    },
    "walker_stand": _QUICK_WALKER | {"total_frames": 320_000, "eval_every_frames": 64_000},
    "walker_walk": _QUICK_WALKER
    | {"total_frames": 1_024_000, "eval_every_frames": 128_000, "replay_agent_steps": 512_000},
}
"""The tasks that `quick` has been tuned on, beside cartpole."""


def repeat_settings(task: str) -> dict[str, Any]:
    """Returns `action_repeat=1` for a `gym:` task or no task, whose step is many physics steps already."""
    return {"action_repeat": 1} if task.startswith(GYM) or not task else {}


def base_presets(preset: str, task: str) -> dict[str, Any]:
    """Returns the fields that a preset sets on a task, without the tuning for single tasks."""
    name = task.removeprefix(DMC)
    if preset == "paper":
        return ({"batch_size": 512, "n_step": 1} if name.startswith("walker_") else {}) | repeat_settings(
            task
        )
    return (
        PRESETS[preset]
        | ({} if name == "cartpole_swingup" else _QUICK_BEYOND_CARTPOLE)
        | repeat_settings(task)
    )


def usual_presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that a preset sets on a task, given the fields that the user has `chosen`."""
    tuned = QUICK_BY_TASK.get(task.removeprefix(DMC), {}) if preset == "quick" else {}
    settings = base_presets(preset, task) | tuned
    # The user's demonstrations may be frames, which show shadows and reflections.
    unset = {"shadows", "reflections"} if chosen.get("demos") else set()
    # A preset's longer replay is sized for its own images.
    unset |= {"replay_agent_steps"} if {"image_size", "grey", "cameras"} & chosen.keys() else set()
    return {name: value for name, value in settings.items() if name not in unset}


def fitted_schedules(preset: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, int]:
    """Returns a preset's schedules, fitted to the length and the action repeat of a run.

    The noise falls over the same share of the run, and there are as many evaluations and rows of metrics. The
    warm-up keeps its number of agent steps, or its share if that is less. Both arguments are whole configs.
    """
    length, repeat = (run[name] / preset[name] for name in ("total_frames", "action_repeat"))
    if length == repeat == 1:
        return {}
    steps, iteration = length / repeat, run["num_envs"] * run["action_repeat"]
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
