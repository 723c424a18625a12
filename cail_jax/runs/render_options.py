"""Matches a run's rendering and its kind of observation to the user's demonstrations."""

import logging
import os
from collections.abc import Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from cail_jax.config.fields import changed, part
from cail_jax.demos.fit import check_task, read_options_for
from cail_jax.demos.format import OWN_RENDERER, UNKNOWN_RENDERER, Demos, read_demos, source_format
from cail_jax.demos.reading import ReadOptions
from cail_jax.demos.sources import DATASETS
from cail_jax.envs.catalog import is_foreign, open_environment, short_name
from cail_jax.envs.config import EnvConfig, backends_for
from cail_jax.envs.environment import Environment
from cail_jax.errors import UserError
from cail_jax.methods.configs import DEFAULTS, SCHEMA, run_config
from cail_jax.methods.registry import get_method
from cail_jax.render.camera import Camera
from cail_jax.runs.assemble import chosen_demos

_log = logging.getLogger(__name__)

RENDER_OPTIONS = "renderer", "shadows", "reflections", "random_looks"


def match_renderer(config: ConfigDict, *, may_choose: Collection[str], allow_gap: bool = False) -> ConfigDict:
    """Returns `config` with its `RENDER_OPTIONS` set to those of the demonstrations' frames.

    A discriminator that can tell the expert's frames from the agent's by their rendering learns nothing else,
    so a gap that remains raises `UserError`.

    Args:
        config: The run's config.
        may_choose: The options that the user left open. The others are never changed.
        allow_gap: Whether to warn of a gap and go on.
    """
    # A run reports a missing file itself, and needs none once it is complete.
    is_seen = get_method(config.method).needs.takes_demos and config.observation == "pixels"
    if not (is_seen and config.task and config.demos and _is_there(config.demos)):
        return config
    demos = sample_demos(config)
    check_task(demos, short_name(config.task))
    if demos.qpos is not None and demos.scene is None and _draws_a_scene(config):
        cause = "the task moves parts that `qpos` does not hold, but the demonstrations have no 'scene'"
        _report_gap(config, cause, "record new ones with `cail-jax expert`", allow_gap)
    if demos.qpos is not None or demos.frames is None:
        return config
    if is_foreign(config.task) and not _has_model(config):
        if demos.renderer != OWN_RENDERER:
            cure = (
                "if it did, store that with `cail-jax demos convert SRC DST.npz --task TASK --renderer own`"
            )
            _report_gap(config, "the frames do not say that the environment drew them", cure, allow_gap)
        # The environment's own pictures are shrunk in the same way.
        if min(demos.frames.shape[2:4]) < config.image_size:
            _warn_of_resizing(demos, config)
        return config
    notes = []
    if not demos.task:
        kind = source_format(config.demos)
        is_known = kind in DATASETS or (kind == "own" and demos.rate is not None)
        pace = "" if is_known else f", with an image every {demos.action_repeat} frames"
        notes.append(f"the demonstrations name no task; taking them as {short_name(config.task)}{pace}")
    is_unknown = demos.renderer not in SCHEMA.choices("renderer")
    if is_unknown and "random_looks" in may_choose and "random_looks" in config:
        config = changed(config, random_looks=True)
        notes.append("random_looks on, since the frames may look unlike the agent's camera")
    if config.get("random_looks"):
        for note in notes:
            _log.info(note)
        return config
    for name in ("shadows", "reflections"):
        if name in may_choose and not config[name]:
            config = changed(config, **{name: True})
            notes.append(f"{name} on, as in the demonstrations' frames")
    if (
        "renderer" in may_choose
        and demos.renderer in SCHEMA.choices("renderer")
        and demos.renderer != config.renderer
    ):
        config = changed(config, renderer=demos.renderer)
        notes.append(f"renderer {config.renderer}, which drew the demonstrations")
    for note in notes:
        _log.info(note)
    if gap := _renderer_gap(demos, config):
        _report_gap(config, *gap, allow_gap)
    _warn_of_resizing(demos, config)
    return config


def _warn_of_resizing(demos: Demos, config: ConfigDict) -> None:
    assert demos.frames is not None
    height, width = demos.frames.shape[2:4]
    if (height, width) != (config.image_size,) * 2:
        other = f", or --config.image_size={width}," if height == width else ""
        _log.warning(
            f"the demonstrations' {width}x{height} frames are resized to "
            f"{config.image_size}x{config.image_size}, which makes their edges differ from the agent's; "
            f"frames of that size{other} would not"
        )


def with_shown_observation(config: ConfigDict, asked: Mapping[str, Any]) -> ConfigDict:
    """Returns a new run's config for the kind of observation in its data, unless one was `asked` for."""
    if (
        not config.demos
        or "observation" in asked
        or (shown := _shown_observation(config)) == config.observation
    ):
        return config
    return run_config(config.method, config.task, config.preset, {"observation": shown}, asked)


def _shown_observation(config: ConfigDict) -> str:
    """Returns the kind of observation that an offline run's data has, or the config's if it has both."""
    if source_format(config.demos) is None or not get_method(config.method).is_offline(config):
        return config.observation
    if config.task and not is_foreign(config.task):
        return config.observation
    demos = sample_demos(config)
    if demos.state is None and demos.frames is not None:
        return "pixels"
    return (
        "state"
        if demos.frames is None and demos.state is not None and demos.qpos is None
        else config.observation
    )


def _is_there(source: str) -> bool:
    return os.path.exists(os.path.expanduser(source)) or (
        source.startswith("minari:") and bool(source_format(source))
    )


def sample_demos(config: ConfigDict) -> Demos:
    """Reads the run's demonstrations as it would, but only one episode of a source that may be large."""
    kind, chosen = source_format(config.demos), chosen_demos(config)
    chosen |= {"count": 1} if kind in ("videos", *DATASETS) else {}
    if config.task and kind in DATASETS:
        environment = open_environment(config.task, None, config.renderer)
        return read_demos(config.demos, read_options_for(environment, needs_actions=False, **chosen))
    return read_demos(config.demos, ReadOptions(**chosen))


def _has_model(config: ConfigDict) -> bool:
    environment = _opened(config)
    return bool(environment.rig and (config.cameras or not environment.draws_itself()))


def _draws_a_scene(config: ConfigDict) -> bool:
    return _opened(config).changes_scene() and _has_model(config)


def _opened(config: ConfigDict) -> Environment:
    return open_environment(
        config.task, None, config.renderer, conventions=part(EnvConfig, config).conventions
    )


def _report_gap(config: ConfigDict, cause: str, cure: str, is_allowed: bool) -> None:
    danger = f"{cause}, so the expert can be told from the agent by looks alone, and learning may fail"
    if not is_allowed:
        raise UserError(f"{config.demos}: {danger}; {cure}. To train anyway, add --allow-renderer-gap")
    _log.warning(danger)


def _renderer_gap(demos: Demos, config: ConfigDict) -> tuple[str, str] | None:
    """Returns the cause and the cure of any difference between the frames' rendering and the agent's."""
    if demos.renderer not in SCHEMA.choices("renderer"):
        origin = "do not say what drew them"
        if demos.renderer != UNKNOWN_RENDERER:
            origin = f"are from {demos.renderer!r}, which the agent cannot see through"
        cure = "use `--method grounded`, which learns from another look"
        if "random_looks" in config:
            cure = "set --config.random_looks=true, to learn from another look"
        elif backends_for(config.task) != backends_for(DEFAULTS["task"]):
            cure = "to learn from another look, give `--method grounded` the task as a model or a task file"
        return (
            f"the frames {origin}",
            f"{cure}; or if MuJoCo or dm_control drew them in the task's own look, store that with "
            "`cail-jax demos convert SRC DST.npz --task TASK --renderer opengl`",
        )
    if demos.renderer != config.renderer:
        return (
            f"the frames are from {demos.renderer!r} but the agent sees through {config.renderer!r}",
            f"set --config.renderer={demos.renderer}, or use a file with states",
        )
    if Camera(0, config.supersample, config.shadows, config.reflections) != Camera(0):
        return (
            "frames are drawn at the default supersample, shadows and reflections, but the agent's are not",
            "set supersample to 2 and the other two to true, or use a file with states",
        )
    return None
