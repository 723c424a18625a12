"""The error of four estimators of the occupancy against the number of transitions, in a 5x5 gridworld."""

import argparse
import itertools
import json

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from cail_jax.arguments import exit_status
from cail_jax.errors import UserError
from cail_jax.files import OwnFiles, local_path, whole
from cail_jax.occupancy import ESTIMATORS, Gridworld, estimate_occupancy
from cail_jax.pictures.curves import as_png

UNIFORM = np.full((25, 5), 0.2)
DOWN_AND_RIGHT = np.tile([0.1, 0.1, 0.35, 0.1, 0.35], (25, 1))
# The data is always the uniform policy's.
SETTINGS = {
    "certain moves": (0.0, UNIFORM),
    "slip 0.2": (0.2, UNIFORM),
    "slip 0.2, another policy": (0.2, DOWN_AND_RIGHT),
}
LEVELS = (0.2, 0.1, 0.05)


def error(setting, method, transitions, seed, updates):
    """The total-variation distance from the closed form, averaged over states and actions."""
    slip, policy = SETTINGS[setting]
    world = Gridworld(slip=slip)
    walk = world.walk(UNIFORM, transitions, seed=seed)
    estimate = estimate_occupancy(*walk, policy, method=method, updates=updates, seed=seed)
    return np.abs(estimate - world.occupancy(policy)).sum(axis=2).mean() / 2


def transitions_for(level, sizes, errors):
    """Where a curve first falls to `level`, on a line between its points in log-log; None if outside them."""
    first = next((i for i, value in enumerate(errors) if value <= level), 0)
    if not first:
        return None
    x, y = np.log(sizes[first - 1 : first + 1]), np.log(np.maximum(errors[first - 1 : first + 1], 1e-3))
    return float(np.exp(np.interp(np.log(level), y[::-1], x[::-1])))


def table(curves, sizes):
    levels = " | ".join(f"transitions for {level}" for level in LEVELS)
    yield f"| gridworld | estimator | error at {sizes[-1]:,} | {levels} |\n|---|---|--:|" + "--:|" * len(
        LEVELS
    )
    for (setting, method), errors in curves.items():
        cells = []
        for level in LEVELS:
            own, ours = (
                transitions_for(level, sizes, each.mean(axis=1))
                for each in (errors, curves[setting, "td_infonce"])
            )
            factor = f" ({own / ours:.2g}x)" if own and ours and method != "td_infonce" else ""
            cells.append(f"{float(f'{own:.2g}'):,.0f}{factor}" if own else "not crossed")
        last = ", ".join(f"{value:.3f}" for value in errors[-1])
        yield f"| {setting} | `{method}` | {last} | {' | '.join(cells)} |"


def plot(curves, sizes):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = dict(zip(SETTINGS, figure.subplots(1, len(SETTINGS), sharey=True), strict=True))
    for (setting, method), errors in curves.items():
        axes = panels[setting]
        axes.loglog(sizes, errors.mean(axis=1), marker=".", label=method)
        axes.fill_between(sizes, errors.min(axis=1), errors.max(axis=1), alpha=0.2)
        axes.set(title=setting, xlabel="transitions", ylim=(2e-3, 1))
    figure.axes[0].set_ylabel("mean total-variation distance")
    figure.axes[0].legend()
    return as_png(figure, dpi=100)


def run(args):
    own = OwnFiles(args.out, "occupancy", ["occupancy.md", "occupancy.png"])
    record, sizes = args.out / "errors.json", sorted(set(args.transitions))
    known = json.loads(record.read_text(encoding="utf-8")) if record.exists() else {}
    if not isinstance(known, dict) or not all(name.endswith(" updates") for name in known):
        raise UserError(f"{record} was not written by this script; move it, or give another --out")
    curves = {}
    for setting, method in tqdm(list(itertools.product(SETTINGS, ESTIMATORS))):
        errors = []
        for size, seed in itertools.product(sizes, args.seeds):
            name = f"{setting}; {method}; {size} transitions; seed {seed}; {args.updates} updates"
            if name not in known:
                known[name] = error(setting, method, size, seed, args.updates)
            errors.append(known[name])
        curves[setting, method] = np.reshape(errors, (len(sizes), -1))
        with whole(record) as partial:
            partial.write_text(json.dumps(known, indent=1) + "\n", encoding="utf-8")
    text = "\n".join(table(curves, sizes))
    own.write({"occupancy.md": text + "\n", "occupancy.png": plot(curves, sizes)})
    print(text)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--out", required=True, type=local_path, metavar="DIR", help="fits already there are kept"
    )
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N", help="of walks and fits"
    )
    sizes = [100, 300, 1000, 3000, 10_000, 30_000, 100_000, 1_000_000]
    parser.add_argument("--transitions", nargs="+", type=int, default=sizes, metavar="N", help="of a walk")
    parser.add_argument("--updates", type=int, default=3000, metavar="N", help="of a fit")
    args = parser.parse_args(argv)
    if min(args.seeds) < 0 or min(args.updates, *args.transitions) < 1:
        parser.error("seeds must be at least 0, and transitions and updates at least 1")
    return exit_status(parser.prog, lambda: run(args))


if __name__ == "__main__":
    raise SystemExit(main())
