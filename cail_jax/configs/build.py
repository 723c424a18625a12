"""Makes a checked, locked config from presets and from what a user typed."""

import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from cail_jax.configs.presets import DEFAULTS, EDITION
from cail_jax.types import UserError, lookup

CHOICES = {
    "backend": ("auto", "mjx", "dm_control", "brax"),
    "renderer": ("raycast", "opengl"),
    "observation": ("pixels", "state"),
    "encoder": ("conv", "patch"),
    "critic_input": ("observation", "state"),
    "encoder_input": ("plain", "differences"),
    "compute_dtype": ("float32", "bfloat16"),
    "disc_augmentation": ("none", "shift", "crop", "cutout", "random"),
    "patch_regularizer": ("plain", "weight", "bonus"),
    "penalty_at": ("head", "images"),
    "reward_form": ("softplus", "logit"),
    "reward_timing": ("sample", "collect"),
    "reward_steps": ("all", "last"),
}
MAX_IMAGE_SIZE = 1024
MAX_EPISODES = 1000

# A number that is not listed here must be positive, and fit the int32 counters of the compiled program.
_LARGEST = 2**31 - 1
_MAY_BE_ZERO = {
    *("seed", "num_devices", "warmup_frames", "random_agent_steps", "shift_pad", "discount", "pessimism"),
    *("noise_start", "noise_end", "noise_clip", "pre_tanh_penalty", "final_learning_rate_scale"),
    *("penalty_weight", "unsup_weight", "sup_weight", "alpha_start", "alpha_end"),
    *("future_goal_share", "cloning_weight", "early_expert_share"),
}
_AT_MOST = {
    **dict.fromkeys(("discount", "target_ema", "pessimism", "alpha_start", "alpha_end"), 1),
    **dict.fromkeys(("future_goal_share", "cloning_weight"), 1),
    "early_expert_share": 0.9,
    "edition": EDITION,
    "goal_hidden_layers": 100,
    "total_frames": 2_000_000_000,
    "image_size": MAX_IMAGE_SIZE,
    "eval_episodes": MAX_EPISODES,
    "supersample": 8,
    "updates_per_agent_step": 1000,
}


def make_config(*layers: Mapping[str, Any]) -> ConfigDict:
    """The defaults under each layer of settings in turn. A setting may be text, as on a command line."""
    values = dict(DEFAULTS)
    for layer in layers:
        values |= {name: checked_value(name, value) for name, value in layer.items()}
    config = ConfigDict(values)
    _check_together(config)
    return config.lock()


def differences(stored: ConfigDict, wanted: ConfigDict) -> list[str]:
    """The fields that make `wanted` another run. The devices and the saving may change as a run goes on."""
    free = {"num_devices", "save_every_s", *["backend"] * (wanted.backend == "auto")}
    return [name for name in DEFAULTS if name not in free and stored[name] != wanted[name]]


def reads_own_state(config: ConfigDict) -> bool:
    """Whether anything in the run learns from the simulator's state of the agent."""
    return "state" in (config.observation, config.critic_input)


def as_text(value: Any) -> str:
    """A field's value as it is written on a command line."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def checked_value(name: str, value: Any, flag: str = "") -> Any:
    """`value` as the type of the field `name`, if within its range. Errors name `flag` if given."""
    default, label = lookup("config field", name, DEFAULTS), flag or name
    if isinstance(default, str):
        return (
            lookup(name, value, {choice: choice for choice in CHOICES[name]})
            if name in CHOICES
            else str(value)
        )
    if isinstance(default, bool):
        return lookup(f"value for {name}", str(value).lower(), {"true": True, "false": False})
    if isinstance(default, tuple):
        parts = str(value).strip("()[], ").split(",")
        return tuple(_number(name, label, part.strip(), whole=True) for part in parts)
    return _number(name, label, value, whole=isinstance(default, int))


def _number(name: str, label: str, value: Any, *, whole: bool) -> float:
    try:
        number = float(value)
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    may_be_zero, most = name in _MAY_BE_ZERO, _AT_MOST.get(name, _LARGEST)
    if not (0 < number <= most or (may_be_zero and number == 0)) or (whole and not number.is_integer()):
        kind, least = "a whole number" if whole else "a number", "from 0" if may_be_zero else "above 0"
        raise UserError(f"{label} must be {kind} {least} and up to {most:,}, not {value!r}")
    return int(number) if whole else number


def _check_together(config: ConfigDict) -> None:
    if not len(config.encoder_channels) == len(config.encoder_kernels) == len(config.encoder_strides):
        raise UserError(
            "encoder_channels, encoder_kernels and encoder_strides must each have one entry a layer"
        )
    size = config.image_size
    for kernel, stride in zip(config.encoder_kernels, config.encoder_strides, strict=True):
        size = (size - kernel) // stride + 1
    if len(config.encoder_widths) != 3:
        raise UserError("encoder_widths must have an entry for each of the patch encoder's three layers")
    if size < 1 and config.encoder == "conv":
        raise UserError(
            f"image_size {config.image_size} is too small for the encoder; raise it or use fewer layers"
        )
    if config.observation == "state" and config.shift_pad:
        raise UserError("a state cannot be shifted like an image; set --config.shift_pad=0")
    if config.observation == config.critic_input == "state":
        raise UserError(
            "critic_input=state is for a policy that sees pixels; leave out --config.observation, or with "
            "drqv2 --config.critic_input"
        )
    least = config.num_envs * (config.frame_stack + 2)
    if config.replay_agent_steps < least:
        raise UserError(f"replay_agent_steps must be at least {least} to hold a step of each environment")
