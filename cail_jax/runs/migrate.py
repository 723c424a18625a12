"""Turns what an earlier release stored in a run's folder into today's form, as it is read.

No other module knows how run folders have changed. Nothing here writes a file.
"""

import ast
import base64
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cail_jax.config.presets import GYM
from cail_jax.demos.format import source_format
from cail_jax.demos.sources import VIDEOS
from cail_jax.errors import UserError
from cail_jax.methods.registry import EXPERT_METHOD
from cail_jax.scripts import digest_script, find_sources, is_script

Stored = Mapping[str, Any]


def _had_visible_state(config: Stored) -> bool:
    """The quadruped's critics read its full state until edition 5 gave it a `visible_state`."""
    reads_quadruped = config.get("task") == "quadruped_run" and config.get("critic_input") == "state"
    return not (reads_quadruped and _is_before(5, config))


def _video_repeat(config: Stored) -> int:
    """Until edition 3, a run took every picture of a video, as two frames apart."""
    if not _is_before(3, config):
        return 0
    demos = str(config.get("demos", ""))
    return 2 if demos.lower().endswith(VIDEOS) or source_format(demos) == "videos" else 0


def _is_users(config: Stored) -> bool:
    """Returns whether the task is a file, a `gym:` task or none, whose picture, start or actions may differ.

    Such a run began with wide pictures cropped, `render` and keyframes unread, and no actions shifted.
    """
    task = str(config.get("task", ""))
    return not task or task.startswith(GYM) or task.lower().endswith((".xml", ".py"))


ADDED_FIELDS: dict[str, Any] = {
    "num_demos": 0,
    "demo_camera": "",
    "wandb": "",
    "cameras": "",
    "proprioception": False,
    "encoder": "conv",
    "encoder_widths": (16, 16, 256),
    "convolution": "auto",
    "critic_input": "observation",
    "early_expert_share": 0.0,
    "estimate_weight": 3.0,
    "transport_epsilon": 0.01,
    "transport_iterations": 100,
    "transport_refresh_agent_steps": 10_000,
    "pretrain_updates": 55_000,
    "pretrain_shift_pad": 4,
    "regulariser_weight": 0.03,
    "goal_hidden_layers": 4,
    "representation_dim": 16,
    "unit_representations": True,
    "goal_actor_learning_rate": 5e-5,
    "future_goal_share": 0.0,
    "cloning_weight": 0.2,
    "advantage_scale": 0.0,
    "replay_recency": 1.0,
    "occupancy_of": "actor",
    "relative_errors": False,
    "visible_state": _had_visible_state,
    "video_repeat": _video_repeat,
    "projection_input": "trunk",
    "init": "",
    "random_looks": False,
    "looks_every_updates": 4,
    "looks_learning_rate": 2e-3,
    "picture": lambda config: (
        "plain" if _is_users(config) and config.get("observation") != "state" else "auto"
    ),
    "keyframe": lambda config: "none" if _is_users(config) else "auto",
    "shift_actions": lambda config: not _is_users(config),
}
"""Every config field added since the first stored run, with the value that older runs had.

A new field needs a line here, which a test checks. Write the value out, since a default may change. Where
older runs differed, give a function of the stored config.
"""

_READ_WITH = {
    "init": "seed",
    "replay_recency": "n_step",
    "occupancy_of": "advantage_scale",
    "looks_every_updates": "estimate_weight",
    "looks_learning_rate": "estimate_weight",
}
"""Fields added since runs store only their own, each with an older one that the same methods read."""

ADDED_ARRAYS = (".time", ".scene", ".returns.so_far", ".returns.steps", ".returns.latest")
"""The endings of the names of the arrays that an older save lacks. They are taken from a new start."""


_REMOVED_FIELDS = {
    "edition": "Leave it out: a stored run keeps its settings. For a new run with an earlier edition's, "
    'see "Editions are gone" in CHANGELOG.md'
}
"""The config fields that earlier releases took, each with its upgrade step."""


@contextlib.contextmanager
def explaining_removed_fields() -> Iterator[None]:
    """Puts the upgrade step in the error for an unknown config field, if an earlier release took it."""
    try:
        yield
    except UserError as error:
        for name, step in _REMOVED_FIELDS.items():
            if str(error).startswith(unknown := f"unknown config field {name!r}"):
                raise UserError(f"{unknown}, which has been removed. {step}") from None
        raise


def upgrade_config(config: Stored) -> dict[str, Any]:
    """Returns the values of a `config.json` or a sweep's plan, with the fields that it is too old to have.

    `stored_config` then drops those that a built-in method does not read. It cannot for a method's file, so
    such a run, if it has stored only its own, gains a field only where another shows that it reads it.
    """
    if is_script(str(config.get("method"))) and not _has_every_field(config):
        read = {name: ADDED_FIELDS[name] for name, other in _READ_WITH.items() if other in config}
        return read | dict(config)
    added = {name: x(config) if callable(x) else x for name, x in ADDED_FIELDS.items() if name not in config}
    return {name: value for name, value in config.items() if name not in _REMOVED_FIELDS} | added


def unread_additions(config: Stored, rows: Iterable[Stored]) -> set[str]:
    """Returns the fields that `upgrade_config` gives a run of a method's file, and that it does not read.

    Such a file reads `projection_input` only if it builds on CAIL's heads, and then it logs their loss.
    """
    if not is_script(str(config.get("method"))) or "projection_input" in config:
        return set()
    logged = {name for row in rows for name in row}
    return set() if "unsup_loss" in logged else {"projection_input"}


def upgrade_provenance(provenance: Stored, config: Stored) -> dict[str, Any]:
    """Returns the values of a `provenance.json` in today's form, given the run's config as it is stored.

    Edition 1 had other demonstrations of the finger, which are no longer shipped. Such a run is marked, and
    forgets their digest so that it can continue with today's.
    """
    if "shipped_demos" in provenance:
        return dict(provenance)
    is_finger = (config.get("demos") or config.get("task")) == "finger_spin"
    if not (is_finger and config.get("preset") != "expert" and _is_before(2, config)):
        return {**provenance, "shipped_demos": "current"}
    inputs = {name: digest for name, digest in provenance["inputs"].items() if name != "demos"}
    return {**provenance, "inputs": inputs, "shipped_demos": "former"}


def upgrade_row(row: Stored) -> dict[str, Any]:
    """Returns a row of `metrics.jsonl`, or a summary, in today's form.

    An evaluation's means once took in the episodes that diverged. Those of the others cannot be recovered, so
    they become unknown, and the stored numbers move to names of their own.
    """
    if not row.get("eval_diverged") or "eval_whole" in row:
        return dict(row)
    mixed = [
        name for name in ("eval_return", "eval_return_std", "goal_distance") if row.get(name) is not None
    ]
    return {**row, **dict.fromkeys(mixed), **{f"{name}_with_diverged": row[name] for name in mixed}}


def upgrade_summary(summary: Stored) -> dict[str, Any]:
    """Returns a summary in today's form. Only goal runs once had a success rate."""
    return ({"reaches_goals": True} if "success_rate" in summary else {}) | dict(summary)


def unlisted_report(out: Path) -> list[str]:
    """Returns the files of a report from a release that kept no list of them. Its page holds its pictures."""

    def content(name: str) -> bytes:
        return (out / name).read_bytes() if (out / name).is_file() else b""

    page = content("report.html")
    if not (b"<h1>Runs in " in page and b"<p>Finished and counted: " in page):
        return []
    return [
        *("report.html", "report.md", "report.tex", "returns.csv"),
        *(
            name
            for name in ("frames.png", "time.png", "gradcam.png")
            if content(name) and base64.b64encode(content(name)) in page
        ),
    ]


def unrecorded_stand_in(method: Path, digest: str | None) -> str:
    """Returns `acts_like` for a run without goals from before that was recorded, or "" if it is not known.

    The method's file is read and not run. It has the shared policy if it is unchanged, and neither it nor a
    module beside it replaces any part of that policy.
    """
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if method.is_file() and digest in (None, digest_script(method)):
            files = filter(lambda file: is_script(file.name), find_sources(method, method.parent))
            nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
            return "" if any(map(_may_change_the_policy, nodes)) else EXPERT_METHOD
    return ""


def _may_change_the_policy(node: ast.AST) -> bool:
    match node:
        case (
            ast.FunctionDef(name=name)
            | ast.Attribute(attr=name, ctx=ast.Store())
            | ast.Name(id=name, ctx=ast.Store())
        ) if name in ("act", "embed"):
            return True
        case ast.FunctionDef(name="policy") | ast.Attribute(value=ast.Name(id="setup"), ctx=ast.Store()):
            return True
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in ("ActorCritic", "Setup", "setattr")
        case ast.ClassDef(bases=bases):
            return any(ast.unparse(base).endswith("ActorCritic") for base in bases)
    return False


def _has_every_field(config: Stored) -> bool:
    """Returns whether the run stored the fields of every method, as runs once did."""
    return {"alpha_start", "patch_channels", "patch_regularizer"} <= config.keys()


def _is_before(edition: int, config: Stored) -> bool:
    """Returns whether the run began before one of the six numbered editions that the presets once had.

    Edition 1 stored no number. Neither do runs since edition 6, which are told by their `video_repeat`.
    """
    stored = config.get("edition", 1)
    return _has_every_field(config) and "video_repeat" not in config and stored in range(edition)
