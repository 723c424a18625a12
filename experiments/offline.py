"""Offline in a maze: `stitching` joins short trajectories, and `shortcut` finds a way that few take."""

import argparse
from pathlib import Path

import mujoco
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cail_jax.arguments import exit_status
from cail_jax.demos.format import Demos, load_demos, save_demos
from cail_jax.envs.catalog import open_environment
from cail_jax.envs.tasks.point_maze import CELLS
from cail_jax.files import OwnFiles, local_path
from cail_jax.pictures.curves import as_png
from cail_jax.reports.runs import find_runs
from cail_jax.runs.playback import play
from cail_jax.sweep.script import Arm, Experiment

METHODS = ("td_infonce", "mc_infonce")
ACTION_REPEAT, EPISODES, SHORT_SHARE = 4, 1000, 0.05


def routes(study, rng):
    """The cells that each trajectory passes through."""
    if study == "shortcut":
        short = round(SHORT_SHARE * EPISODES)
        return [CELLS[[0, -1]]] * short + [CELLS] * (EPISODES - short)
    firsts = rng.integers(len(CELLS) - 2, size=2 * EPISODES)
    return [CELLS[first : first + 3][:: rng.choice([-1, 1])] for first in firsts]


def drive(environment, route, rng):
    """A noisy controller's (qpos, qvel, action), in C MuJoCo. It stays for a few steps at the route's end."""
    data, points, rows = (
        mujoco.MjData(environment.model),
        list(route + rng.uniform(-0.25, 0.25, route.shape)),
        [],
    )
    data.qpos = points.pop(0)
    points += points[-1:] * 4
    while points:
        action = np.clip(2 * (points[0] - data.qpos) - 0.2 * data.qvel + rng.normal(0, 0.5, 2), -1, 1)
        rows.append([data.qpos.copy(), data.qvel.copy(), action])
        data.ctrl = environment.controls(action)
        mujoco.mj_step(environment.model, data, ACTION_REPEAT * environment.task.substeps)
        if np.linalg.norm(points[0] - data.qpos) < 0.3:
            points.pop(0)
    return np.array([*rows, [data.qpos, data.qvel, np.zeros(2)]], np.float32)


def record(study, environment):
    rng = np.random.default_rng(0)
    episodes = [drive(environment, route, rng) for route in routes(study, rng)]
    length = np.array([len(rows) - 1 for rows in episodes])
    padded = np.array(
        [np.pad(rows, [(0, length.max() + 1 - len(rows)), (0, 0), (0, 0)]) for rows in episodes]
    )
    qpos, qvel, action = padded.transpose(2, 0, 1, 3)
    return Demos(study, ACTION_REPEAT, length, qpos, qvel, action=action[:, :-1])


def goes_short(paths):
    """Never to the divider's far side."""
    return paths[..., 0].max(axis=1) < 0.5


def summarise(study, environment, demos, out, own):
    """Plays each finished run, and writes a table and a picture of the paths."""
    runs = [run for run in find_runs(out / study) if run.state == "finished"]
    played = {
        method: {run.config.seed: play(run.folder) for run in runs if run.config.method == method}
        for method in METHODS
    }
    lines = [
        "| method | seed | success | final distance |" + " success by the short way |" * (study == "shortcut")
    ]
    lines.append("|---" * (lines[0].count("|") - 1) + "|")
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    first, *panels = figure.subplots(1, 1 + len(METHODS))
    for rows, steps in list(zip(demos.qpos, demos.length, strict=True))[:: len(demos.length) // 40]:
        first.plot(*rows[: steps + 1].T, linewidth=1)
    first.set_title("some of the data")
    for axes, (method, by_seed) in zip(panels, played.items(), strict=True):
        for seed, episodes in by_seed.items():
            paths, (goals, distance, success) = episodes.states["qpos"], episodes.outcome
            short = f" {np.mean(success & goes_short(paths)):.0%} |" * (study == "shortcut")
            lines.append(f"| `{method}` | {seed} | {success.mean():.0%} | {distance.mean():.2f} |{short}")
            for path, goal, reached in zip(paths[:8], goals, success, strict=False):
                colour = "C0" if reached else "C3"
                axes.plot(*path.T, color=colour, linewidth=1, marker="o", markersize=3, markevery=[0])
                axes.plot(*goal, "*", color=colour)
        axes.set_title(method)
    divider = environment.model.geom("divider")
    for axes in figure.axes:
        axes.add_patch(Rectangle(divider.pos[:2] - divider.size[:2], *2 * divider.size[:2], color="0.6"))
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), xticks=[], yticks=[], aspect="equal")
    own.write({f"{study}.png": as_png(figure, dpi=100), f"{study}.md": "\n".join(lines) + "\n"})
    print(*lines, sep="\n")


def run(study, out, flags):
    task, file = str(Path(__file__).parent / "mazes" / f"{study}.py"), out / f"{study}.npz"
    environment = open_environment(task, None, "raycast")
    own = OwnFiles(out, study, [f"{study}.png", f"{study}.md"])
    if not file.exists():
        save_demos(record(study, environment), file)
    experiment = Experiment(__doc__, [Arm(method) for method in METHODS], [task], range(3), "quick")
    status = experiment.main([f"--out={out}", f"--demos={out.resolve()}/{{task}}.npz", *flags])
    if not status and "--dry-run" not in flags:
        summarise(study, environment, load_demos(str(file)), out, own)
    return status


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags are those of any experiment.", allow_abbrev=False
    )
    parser.add_argument("study", choices=["stitching", "shortcut"])
    parser.add_argument("--out", required=True, type=local_path, metavar="DIR")
    args, flags = parser.parse_known_args(argv)
    return exit_status(parser.prog, lambda: run(args.study, args.out, flags))


if __name__ == "__main__":
    raise SystemExit(main())
