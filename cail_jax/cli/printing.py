"""Prints facts for a person or for a program."""

import json
from typing import Any

from cail_jax.demos.format import Demos

_DIGITS = {"success_rate": 3, "goal_distance": 3, "imitation_score": 2, "reward_mean": 3}


def demos_facts(demos: Demos) -> dict[str, Any]:
    """Returns what `cail-jax demos info` says of demonstrations."""
    facts = {
        "task": demos.task or None,
        "episodes": len(demos.length),
        "agent_steps": int(demos.length.sum()),
        "action_repeat": demos.action_repeat,
        "arrays": {
            name: list(value.shape) for name, value in demos.stored().items() if getattr(value, "ndim", 0) > 1
        },
    }
    if demos.renderer is not None:
        facts["renderer"] = demos.renderer
    if (returns := demos.returns()) is not None:
        facts |= {"return_mean": returns.mean(), "return_std": returns.std(), "returns": returns.tolist()}
    return facts


def show(facts: dict[str, Any], as_json: bool) -> None:
    """Prints the facts as one JSON object, or a line for each."""
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if name != "returns":
            print(f"{name}: {in_words(value, _DIGITS.get(name, 1))}")


def show_scores(facts: dict[str, Any], as_json: bool) -> None:
    """Prints what `cail-jax score` found, with a line for each episode unless it is JSON."""
    for number, episode in enumerate([] if as_json else facts["episodes"]):
        print(f"episode {number}: " + ", ".join(f"{x} {in_words(episode[x], _DIGITS[x])}" for x in episode))
    show(facts if as_json else facts | {"episodes": len(facts["episodes"])}, as_json)


def in_words(value: Any, digits: int = 1) -> str:
    """Formats a value for a person. None is `unknown`."""
    if value is None:
        return "unknown"
    return (
        f"{value:.{digits}f}"
        if isinstance(value, float)
        else json.dumps(value, ensure_ascii=False).strip('"')
    )
