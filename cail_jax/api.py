"""What `cail-jax train`, `export` and `score` do, from Python (docs/python.md)."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cail_jax.errors import Stopped, UserError
from cail_jax.files import local_path
from cail_jax.logs import default_logging
from cail_jax.parallel import keep_compiled_programs, release_compiled_programs
from cail_jax.runs.actor import Actor
from cail_jax.runs.learned import encoder_of, reward_of
from cail_jax.runs.migrate import explaining_removed_fields
from cail_jax.runs.policy import policy_of
from cail_jax.types import Array

_Path = str | os.PathLike[str]


@default_logging()
@explaining_removed_fields()
def train(config: Mapping[str, Any], *, allow_renderer_gap: bool = False) -> dict[str, Any] | None:
    """Trains, continues or extends a run, and returns its summary; of several hosts, on the first alone.

    `config` has `method`, `task` and `out`, and may have `preset`, `seed`, `demos`, `init` and any config
    field.
    """
    # These load MuJoCo, which a policy does not need.
    from cail_jax.envs.catalog import locate
    from cail_jax.runs import train as runs
    from cail_jax.runs.configure import configure

    settings = {name: value for name, value in config.items() if value is not None}
    needed = ("method", "out") if "demos" in settings else ("method", "task", "out")
    if missing := [name for name in needed if name not in settings]:
        raise UserError(f"the config has no {' or '.join(missing)}; add {'them' if missing[1:] else 'it'}")
    if not isinstance(settings["method"], str | os.PathLike) or not isinstance(
        settings.get("encoder", ""), str
    ):
        raise UserError(
            "a run stores its method and its encoder by name; put your own in a method's file, and give "
            "its path (docs/methods.md)"
        )
    out, settings["method"] = local_path(settings.pop("out")), os.fspath(settings["method"])
    if "task" in settings:
        settings["task"] = locate(os.fspath(settings["task"]))
    if "init" in settings:
        settings["init"] = settings["init"] and str(local_path(settings["init"]).resolve())
    made = configure(settings, out, allow_renderer_gap)
    keep_compiled_programs()
    try:
        return runs.train(made, out)
    except Stopped as stop:  # As an Exception it could be swallowed by a loop over runs.
        if stop.exit_status == 128 + signal.SIGINT:
            raise KeyboardInterrupt(str(stop)) from None
        raise SystemExit(stop.exit_status) from stop
    finally:
        release_compiled_programs()


@default_logging()
def load_policy(
    run: _Path, *, best: bool = False, method: _Path | None = None, task: _Path | None = None
) -> Callable[..., Array]:
    """Returns the latest checkpoint's policy without noise, from one observation to an action in [-1, 1].

    An observation is (K, H, W, 3) uint8, (K, n) float32 or a dict of those, oldest first. On a goal task the
    policy also takes a goal. It works under `jit` and `vmap`. With `best`, it is from the checkpoint with
    the best imitation score.

    Code that the run names is run only if you have trained with it, or name it as `method` or `task`. Most
    policies need none, and the error says if one does.
    """
    return policy_of(local_path(run), _text(method), _text(task), best=best)[0]


@default_logging()
def load_actor(
    run: _Path,
    action_space: Any,
    *,
    best: bool = False,
    method: _Path | None = None,
    task: _Path | None = None,
) -> Actor:
    """Returns the same policy for your own loop, given Gymnasium's `Box` or dm_control's `action_spec()`.

    Call its `reset()` as an episode begins, and `actor(observation)` at every step.
    """
    return Actor(local_path(run), action_space, _text(method), _text(task), best=best)


@default_logging()
def load_reward(
    run: _Path, *, best: bool = False, method: _Path | None = None, task: _Path | None = None
) -> Callable[[Any], np.ndarray]:
    """Returns the run's learned reward, from an episode's T frames to the rewards of its T - 1 steps.

    The frames are (T, H, W, 3) uint8 of any size, one agent step apart. The rewards are not standardised or
    scaled, so they compare only with others from the same checkpoint.
    """
    return reward_of(local_path(run), _text(method), _text(task), best=best)


@default_logging()
def load_encoder(
    run: _Path, *, best: bool = False, method: _Path | None = None, task: _Path | None = None
) -> Callable[[Any], np.ndarray]:
    """Returns the encoder of the run's policy, from B observations to their features, (B, F).

    It takes stacks, (B, K, H, W, 3) uint8 of any size, or an episode's frames, (B, H, W, 3), which it stacks
    as training did. A run from states takes vectors in the same two forms, and one with several senses a
    dict.
    """
    return encoder_of(local_path(run), _text(method), _text(task), best=best)


def _text(name: _Path | None) -> str | None:
    return None if name is None else os.fspath(name)
