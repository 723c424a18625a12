"""What each preset changes. The defaults are the `paper` preset, and docs/config.md explains every field."""

from typing import Any

DMC, GYM = "dmc:", "gym:"
"""These begin the names of other libraries' tasks."""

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
    "patch_channels": (16, 32, 32),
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


def own_pace(task: str) -> dict[str, Any]:
    """A step of Gymnasium, or of a dataset without a task, is already many of the physics."""
    return {"action_repeat": 1} if task.startswith(GYM) or not task else {}


def preset_settings(preset: str, task: str) -> dict[str, Any]:
    """Returns a preset, under what the task changes in it."""
    name = task.removeprefix(DMC)
    if preset == "paper":
        return ({"batch_size": 512, "n_step": 1} if name.startswith("walker_") else {}) | own_pace(task)
    return PRESETS[preset] | ({} if name == "cartpole_swingup" else _QUICK_BEYOND_CARTPOLE) | own_pace(task)
