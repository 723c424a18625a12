"""Every field and its default, which is the `paper` preset, and what the other presets change.

docs/config.md says what each field means.
"""

from typing import Any

EDITION = 2
"""Of the shipped demonstrations. A run keeps the one that it began with."""

DEFAULTS: dict[str, Any] = {
    # What to run. These have flags of their own.
    "method": "cail",
    "task": "cartpole_swingup",
    "preset": "paper",
    "seed": 0,
    "demos": "",
    # The run
    "edition": EDITION,
    "total_frames": 1_000_000,
    "num_envs": 16,
    "num_devices": 0,
    "eval_every_frames": 20_000,
    "eval_episodes": 10,
    "log_every_frames": 4_000,
    "save_every_s": 600.0,
    # Environment and camera
    "backend": "auto",
    "renderer": "raycast",
    "observation": "pixels",
    "action_repeat": 2,
    "frame_stack": 3,
    "image_size": 84,
    "supersample": 2,
    "shadows": True,
    "reflections": True,
    "grey": False,
    # Networks
    "encoder": "conv",
    "encoder_input": "plain",
    "encoder_channels": (32, 32, 32, 32),
    "encoder_kernels": (3, 3, 3, 3),
    "encoder_strides": (2, 1, 1, 1),
    "encoder_widths": (16, 16, 256),
    "critic_input": "observation",
    "trunk_dim": 50,
    "hidden_dim": 1024,
    "compute_dtype": "float32",
    # The agent
    "batch_size": 256,
    "n_step": 3,
    "discount": 0.99,
    "learning_rate": 1e-4,
    "final_learning_rate_scale": 1.0,
    "target_ema": 0.01,
    "pessimism": 1.0,
    "updates_per_agent_step": 0.5,
    "warmup_frames": 12_000,
    "random_agent_steps": 2_000,
    "noise_start": 1.0,
    "noise_end": 0.1,
    "noise_agent_steps": 500_000,
    "noise_clip": 0.3,
    "pre_tanh_penalty": 0.0,
    "shift_pad": 4,
    "replay_agent_steps": 150_000,
    # The discriminator
    "disc_hidden_dim": 1024,
    "disc_learning_rate": 1e-4,
    "disc_every_updates": 1,
    "disc_trains_encoder": True,
    "disc_augmentation": "shift",
    "penalty_weight": 10.0,
    "penalty_at": "head",
    "early_expert_share": 0.0,
    # CAIL's contrastive losses
    "projection_hidden_dim": 256,
    "projection_dim": 128,
    "temperature": 0.1,
    "unsup_weight": 1.0,
    "sup_weight": 1.0,
    "alpha_start": 0.3,
    "alpha_end": 0.5,
    # PatchAIL
    "patch_channels": (32, 64, 128),
    "patch_regularizer": "plain",
    # Grounded imitation
    "estimate_weight": 3.0,
    # The learned reward
    "reward_form": "softplus",
    "reward_timing": "sample",
    "reward_steps": "all",
    "reward_shares_view": False,
    "reward_standardize": False,
    "reward_scale": 1.0,
    # Goal-conditioned methods
    "goal_hidden_layers": 4,
    "representation_dim": 16,
    "unit_representations": True,
    "goal_actor_learning_rate": 5e-5,
    "future_goal_share": 0.0,
    "cloning_weight": 0.2,
}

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

_GOAL_PAPER: dict[str, Any] = {
    "observation": "state",
    "frame_stack": 1,
    "shift_pad": 0,
    "eval_episodes": 100,
    "hidden_dim": 512,
    "temperature": 1.0,
    "learning_rate": 3e-4,
    "target_ema": 0.005,
    "n_step": 1,
    "noise_start": 0.0,
    "noise_end": 0.0,
    "replay_agent_steps": 1_000_000,
}
_GOAL_QUICK: dict[str, Any] = _GOAL_PAPER | {
    "total_frames": 128_000,
    "eval_every_frames": 16_000,
    "action_repeat": 4,
    "hidden_dim": 128,
    "goal_hidden_layers": 3,
    "batch_size": 128,
    "discount": 0.9,
    "temperature": 0.1,
    "learning_rate": 1e-3,
    "goal_actor_learning_rate": 1e-3,
    "final_learning_rate_scale": 0.1,
    "target_ema": 0.02,
    "updates_per_agent_step": 0.25,
    "warmup_frames": 8_000,
    "noise_start": 0.5,
    "noise_end": 0.2,
    "noise_agent_steps": 20_000,
    "pre_tanh_penalty": 0.001,
    **{name: _QUICK[name] for name in ("image_size", "grey")},
    **{name: value for name, value in _QUICK.items() if name.startswith("encoder_")},
}
GOAL_PRESETS: dict[str, dict[str, Any]] = {
    "quick": _GOAL_QUICK,
    "paper": _GOAL_PAPER,
    "fast": _GOAL_QUICK | {"num_envs": 64, "batch_size": 256, "updates_per_agent_step": 0.125},
}
"""What the goal-conditioned methods take in place of `PRESETS`. Here `paper` is TD InfoNCE's."""
GOAL_PIXELS: dict[str, Any] = {"frame_stack": 2, "shift_pad": 1, "replay_agent_steps": 150_000}
"""What `observation=pixels` changes in those."""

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

_EXPERT_BY_TASK: dict[str, dict[str, Any]] = {
    "cartpole_swingup": {"total_frames": 320_000},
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
    "walker_stand": {"total_frames": 320_000},
    "walker_walk": {"total_frames": 320_000},
}

_QUICK_BEYOND_CARTPOLE: dict[str, Any] = {
    "total_frames": 256_000,
    "eval_every_frames": 32_000,
    "log_every_frames": 4_000,
    "action_repeat": 2,
    "discount": 0.98,
    "warmup_frames": 4_000,
}


_GROUNDED_QUICK: dict[str, Any] = {
    "image_size": 48,
    "shadows": False,
    "reflections": False,
    "encoder": "patch",
    "trunk_dim": 96,
    "final_learning_rate_scale": 0.2,
    "target_ema": 0.02,
    "pessimism": 0.3,
    "random_agent_steps": 4_000,
    "noise_start": 0.6,
    "noise_end": 0.2,
    "pre_tanh_penalty": 0.003,
    "shift_pad": 0,
    "disc_hidden_dim": 128,
    "disc_learning_rate": 5e-4,
    "disc_every_updates": 2,
    "penalty_weight": 1.0,
    "early_expert_share": 0.3,
    "reward_form": "logit",
    "reward_scale": 0.5,
}
_GROUNDED_BY_TASK: dict[str, tuple[int, float, int]] = {
    "cartpole_swingup": (8, 0.96, 60_000),
    "cheetah_run": (2, 0.99, 180_000),
    "hopper_hop": (4, 0.97, 180_000),
    "hopper_stand": (4, 0.97, 180_000),
    "walker_stand": (2, 0.97, 60_000),
    "walker_run": (2, 0.97, 180_000),
    "quadruped_run": (4, 0.97, 120_000),
}
"""Action repeat, discount and agent steps, where they are not `walker_walk`'s."""


def grounded_settings(preset: str, task: str) -> dict[str, Any]:
    """What `grounded` changes in a preset. Its schedules follow from the action repeat and the length."""
    if preset == "paper":
        return {}
    repeat, discount, agent_steps = _GROUNDED_BY_TASK.get(task, (2, 0.97, 120_000))
    return _GROUNDED_QUICK | {
        "action_repeat": repeat,
        "discount": discount,
        "total_frames": repeat * agent_steps,
        "eval_every_frames": repeat * agent_steps // 6,
        "log_every_frames": repeat * 4_000,
        "warmup_frames": repeat * _GROUNDED_QUICK["random_agent_steps"],
        "noise_agent_steps": agent_steps * 3 // 5,
    }


def task_settings(preset: str, task: str) -> dict[str, Any]:
    """What a task changes in a preset, or in `expert`."""
    if preset == "expert":
        return _EXPERT_BY_TASK.get(task, {})
    if preset == "paper":
        return {"batch_size": 512, "n_step": 1} if task.startswith("walker_") else {}
    return {} if task == "cartpole_swingup" else _QUICK_BEYOND_CARTPOLE
