"""What `cail-jax train` and `cail-jax export` do, from Python (docs/python.md)."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

from cail_jax.errors import Stopped, UserError
from cail_jax.files import local_path
from cail_jax.logs import default_logging
from cail_jax.parallel import keep_compiled_programs, release_compiled_programs
from cail_jax.runs.actor import Actor
from cail_jax.runs.migrate import explaining_removed_fields
from cail_jax.runs.policy import policy_of
from cail_jax.types import Array

_Path = str | os.PathLike[str]


@default_logging()
@explaining_removed_fields()
def train(config: Mapping[str, Any], *, allow_renderer_gap: bool = False) -> dict[str, Any] | None:
    """Trains, continues or extends a run, and returns its summary; of several hosts, on the first alone.

    `config` has `method`, `task` and `out`, and may have `preset`, `seed`, `demos` and any config field.
    """
    # These load MuJoCo, which a policy does not need.
    from cail_jax.envs.catalog import locate
    from cail_jax.runs import train as runs
    from cail_jax.runs.configure import configure

    settings = {name: value for name, value in config.items() if value is not None}
    needed = ("method", "out") if "demos" in settings else ("method", "task", "out")
    if missing := [name for name in needed if name not in settings]:
        raise UserError(f"the config has no {' or '.join(missing)}; add {'them' if missing[1:] else 'it'}")
    out, settings["method"] = local_path(settings.pop("out")), os.fspath(settings["method"])
    if "task" in settings:
        settings["task"] = locate(os.fspath(settings["task"]))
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
    run: _Path, *, method: _Path | None = None, task: _Path | None = None
) -> Callable[..., Array]:
    """Returns the latest checkpoint's policy without noise, from one observation to an action in [-1, 1].

    An observation is (K, H, W, 3) uint8, (K, n) float32 or a dict of those, oldest first. On a goal task the
    policy also takes a goal. It works under `jit` and `vmap`.

    Code that the run names is run only if you have trained with it, or name it as `method` or `task`. Most
    policies need none, and the error says if one does.
    """
    return policy_of(local_path(run), _text(method), _text(task))[0]


@default_logging()
def load_actor(
    run: _Path, action_space: Any, *, method: _Path | None = None, task: _Path | None = None
) -> Actor:
    """Returns the same policy for your own loop, given Gymnasium's `Box` or dm_control's `action_spec()`.

    Call its `reset()` as an episode begins, and `actor(observation)` at every step.
    """
    return Actor(local_path(run), action_space, _text(method), _text(task))


def _text(name: _Path | None) -> str | None:
    return None if name is None else os.fspath(name)
