"""Finds one of OGBench's pointmaze datasets, or else regenerates it by the published procedure.

OGBench is by Park, Frans, Eysenbach and Levine (arXiv 2410.20092). A noisy controller heads for the next
cell on the shortest way to a goal. For `navigate` it gets a new goal whenever it reaches one; for `stitch`
its one goal is four cells from the start.
"""

import argparse
import functools
from pathlib import Path

import gymnasium
import numpy as np
from tqdm import trange

from cail_jax.files import whole

EPISODES_AND_ROWS = {"navigate": (1000, 1001), "stitch": (5000, 201)}
NOISE, STITCH_CELLS = 0.5, 4
ORIGINALS = Path("~/.ogbench/data")


def regenerate(maze, kind, episodes, seed=0):
    """Returns the arrays of an OGBench file. An episode's last action leads to no stored observation."""
    rows = EPISODES_AND_ROWS[kind][1]
    env = gymnasium.make(f"ogbench:pointmaze-{maze}-v0", terminate_at_goal=False, max_episode_steps=rows)
    world, rng = env.unwrapped, np.random.default_rng(seed)
    np.random.seed(seed)  # OGBench scatters starts and goals with NumPy's global generator.
    is_free = world.maze_map == 0
    cells = [tuple(cell) for cell in np.argwhere(is_free).tolist()]

    @functools.cache
    def way(cell, goal):
        """Returns the centre of the next cell, and every cell's distance from the goal."""
        return world.get_oracle_subgoal(world.ij_to_xy(cell), world.ij_to_xy(goal))

    def is_corridor(i, j):
        up, down, left, right = is_free[[i - 1, i + 1, i, i], [j, j, j - 1, j + 1]]
        return up == down != left == right

    def one_of(choices):
        return choices[rng.integers(len(choices))]

    junctions = [cell for cell in cells if not is_corridor(*cell)]
    observations, actions = np.empty((2, episodes, rows, 2), np.float32)
    for episode in trange(episodes, unit=" episodes", mininterval=5):
        start = one_of(cells)
        far_enough = [cell for cell in cells if way(start, start)[1][cell] == STITCH_CELLS]
        goal = one_of(junctions if kind == "navigate" else far_enough or [start])
        place, _ = env.reset(options={"task_info": {"init_ij": start, "goal_ij": goal}})
        for row, noise in enumerate(rng.normal(0, NOISE, (rows, 2))):
            ahead = way(world.xy_to_ij(place), goal)[0] - place
            action = (ahead / (np.hypot(*ahead) + 1e-6) + noise).clip(-1, 1)
            observations[episode, row], actions[episode, row] = place, action
            place, *_, info = env.step(action)
            if info["success"] and kind == "navigate":
                world.set_goal(goal := one_of(junctions))
    terminals = np.arange(episodes * rows) % rows == rows - 1
    return {
        "observations": observations.reshape(-1, 2),
        "actions": actions.reshape(-1, 2),
        "terminals": terminals,
    }


def dataset(maze, kind, folder, originals=ORIGINALS):
    """Returns the original's path if it is there. A regenerated file says so in its name."""
    name = f"pointmaze-{maze}-{kind}-v0"
    if (original := originals.expanduser() / f"{name}.npz").is_file():
        return original
    if not (path := folder / f"{name}-regenerated.npz").is_file():
        folder.mkdir(parents=True, exist_ok=True)
        with whole(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **regenerate(maze, kind, EPISODES_AND_ROWS[kind][0]))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=EPISODES_AND_ROWS)
    parser.add_argument("--maze", choices=["medium", "large"], default="medium")
    parser.add_argument("--out", type=Path, default=Path("data"), help="default: %(default)s")
    parser.add_argument("--originals", type=Path, default=ORIGINALS, help="default: %(default)s")
    args = parser.parse_args()
    print(dataset(args.maze, args.kind, args.out, args.originals))
