"""What the methods that reach goals share: their presets and their builder."""

from collections.abc import Mapping
from typing import Any

from cail_jax.agents.goal import GoalAgent, GoalConfig, Objective
from cail_jax.config.presets import GYM, PRESETS, own_pace
from cail_jax.methods.method import Method, Needs, Setup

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
    **{name: PRESETS["quick"][name] for name in ("image_size", "grey")},
    **{name: value for name, value in PRESETS["quick"].items() if name.startswith("encoder_")},
}
GOAL_PRESETS: dict[str, dict[str, Any]] = {
    "quick": _GOAL_QUICK,
    "paper": _GOAL_PAPER,
    "fast": _GOAL_QUICK | {"num_envs": 64, "batch_size": 256, "updates_per_agent_step": 0.125},
}
"""What the goal-conditioned methods take in place of `PRESETS`. Here `paper` is TD InfoNCE's."""
GOAL_PIXELS: dict[str, Any] = {"frame_stack": 2, "shift_pad": 1, "replay_agent_steps": 150_000}
"""What `observation=pixels` changes in those."""

GOAL_NEEDS = Needs(demos=False, goals=True, one_camera=True)
ANY_LENGTH = {"unit_representations": False, "temperature": 1}
HINDSIGHT = ANY_LENGTH | {"future_goal_share": 0.5}

GOAL_BENCHMARKS: dict[tuple[str, str], dict[str, Any]] = {
    ("quick", "PointMaze_"): {
        "action_repeat": 10,
        "total_frames": 240_000,
        "eval_every_frames": 60_000,
        "log_every_frames": 20_000,
        "warmup_frames": 20_000,
        "noise_agent_steps": 15_000,
    },
    ("quick", "pointmaze-"): ANY_LENGTH
    | {
        "action_repeat": 10,
        "total_frames": 360_000,
        "eval_every_frames": 180_000,
        "log_every_frames": 20_000,
        "updates_per_agent_step": 1,
        "representation_dim": 32,
        "target_ema": 0.05,
        "final_learning_rate_scale": 0.02,
        "future_goal_share": 0.2,
        "advantage_scale": 30,
    },
    ("fast", "antmaze-"): HINDSIGHT
    | {
        "total_frames": 1_000_000,
        "eval_every_frames": 200_000,
        "updates_per_agent_step": 1,
        "batch_size": 1024,
        "hidden_dim": 512,
        "representation_dim": 256,
        "discount": 0.99,
        "learning_rate": 3e-4,
        "goal_actor_learning_rate": 3e-4,
        "target_ema": 0.005,
    },
}
"""What a preset changes on the `gym:` tasks whose ids begin so."""


def goal_method(summary: str, objective: Objective, settings: Mapping[str, Any]) -> Method:
    def build(setup: Setup) -> GoalAgent:
        config = setup.config(GoalConfig)
        optimisers = setup.optimiser(), setup.optimiser(config.goal_actor_learning_rate)
        return GoalAgent(
            objective, config, setup.spec, setup.encoder, setup.exploration, optimisers, setup.devices
        )

    return Method(
        summary, build, needs=GOAL_NEEDS, config=GoalConfig, settings=settings, presets=goal_presets
    )


def goal_presets(preset: str, task: str, chosen: Mapping[str, Any]) -> dict[str, Any]:
    settings = GOAL_PRESETS[preset] | own_pace(task)
    for (name, start), changes in GOAL_BENCHMARKS.items():
        if name == preset and task.startswith(GYM) and task.rpartition(":")[2].startswith(start):
            settings |= changes
    return settings | (GOAL_PIXELS if chosen.get("observation") == "pixels" else {})
