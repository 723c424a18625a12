"""Completes a trained run with `summary.json` (docs/formats.md)."""

from typing import Any

import jax
from ml_collections import ConfigDict

from cail_jax.demos.fit import expert_return
from cail_jax.demos.format import Demos
from cail_jax.envs.environment import Environment
from cail_jax.methods.configs import reads_own_state
from cail_jax.parallel import peak_bytes
from cail_jax.runs import resume
from cail_jax.runs.checkpoint import best_so_far
from cail_jax.runs.folder import Row
from cail_jax.runs.loop import Loop, Report
from cail_jax.runs.provenance import read_provenance
from cail_jax.runs.writer import RunWriter


def finish(
    config: ConfigDict,
    environment: Environment,
    demos: Demos | None,
    writer: RunWriter,
    loop: Loop,
    final: Report,
) -> None:
    """Writes one seed's summary, given its last evaluation, and removes its saves."""
    out, summary = writer.folder, summarise(config, final.row, loop.compile_s, len(loop.seeds))
    summary |= expert_return(demos, environment) | best_so_far(out)
    # Zero is no floor for returns below it, so a report measures the share of the expert's from random play.
    has_no_floor = summary.get("expert_return", 1) <= 0 and not environment.has_goals
    if has_no_floor or "success_rate" in summary:
        at_random = loop.play_at_random(config.seed)
        summary |= {"random_return": at_random.mean_and_deviation[0]} if has_no_floor else {}
        if "success_rate" in summary:
            summary["random_success_rate"] = at_random.goal_scores.get("success_rate", 0.0)
            summary["reaches_goals"] = environment.has_goals
    if extended_at := read_provenance(out).extended_at:
        summary["extended_at"] = list(extended_at)
    writer.finish(summary)
    resume.discard(out)


def summarise(
    config: ConfigDict, evaluation: Row, compile_s: float, seeds_at_once: int = 1
) -> dict[str, Any]:
    """Returns what `summary.json` says of any run, given the row of the evaluation that stands for it."""
    return {
        **{name: config[name] for name in ("method", "task", "preset", "backend", "renderer", "seed")},
        "reads_own_state": reads_own_state(config),
        **evaluation,
        "compile_s": round(compile_s, 3),
        "frames_per_s": evaluation["env_frames"] / (evaluation["wall_s"] - compile_s),
        "seeds_at_once": seeds_at_once,
        "device": jax.local_devices()[0].device_kind,
        "peak_memory_mb": round(peak_bytes() / 1e6),
    }
