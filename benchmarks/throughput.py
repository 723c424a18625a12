"""Frames per second of the physics, the camera, one update and the whole loop, with compile time apart.

    python benchmarks/throughput.py --preset paper [--method cail] [--seconds 10] [FIELD=VALUE ...]

An update's frames per second are those that it would allow at the preset's update ratio if all else were
free. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import platform
import time
from pathlib import Path

import jax
import numpy as np

from cail_jax.configs.build import make_config
from cail_jax.configs.presets import DEFAULTS, PRESETS
from cail_jax.data.demos import load_demos
from cail_jax.methods import METHODS
from cail_jax.parallel import compile_for
from cail_jax.training.demonstrations import expert_images
from cail_jax.training.learner import Learner
from cail_jax.training.run import make_simulator

ROUNDS = 5


class Stage:
    """A compiled function from (state, expert) to (state, anything), and its timings."""

    def __init__(self, program, frames, state, expert):
        started = time.perf_counter()
        self.program, self.frames, self.seconds = compile_for(program, state, expert), frames, []
        self.compile_s = time.perf_counter() - started

    def time(self, state, expert, seconds):
        calls, started = 0, time.perf_counter()
        while not calls or time.perf_counter() - started < seconds:
            state, _ = jax.block_until_ready(self.program(state, expert))
            calls += 1
        self.seconds.append((time.perf_counter() - started) / calls)
        return state

    def result(self):
        low, median, high = np.percentile(self.seconds, [0, 50, 100])
        timing = {"ms": 1e3 * median, "ms_min": 1e3 * low, "ms_max": 1e3 * high}
        return {"frames_per_s": self.frames / median, **timing, "compile_s": self.compile_s}


def measure(config, seconds):
    simulator = make_simulator(config)
    learner = Learner(config, simulator)
    devices, frames = learner.devices, learner.iteration_frames
    updates = config.updates_per_agent_step * config.num_envs

    def physics(state, _):
        key, action_key = jax.random.split(state.key)
        shape = len(state.env.elapsed), simulator.action_dim
        action = jax.random.uniform(action_key, shape, minval=-1, maxval=1)
        env, reward = learner.env.advance(state.env, action)
        # Leaving the new observation unused lets the compiler drop the camera.
        return state._replace(key=key, env=state.env._replace(physics=env.physics)), reward

    def camera(state, _):
        return state, jax.vmap(simulator.observe)(state.env.physics)

    state = learner.start()
    expert = devices.replicate(expert_images(load_demos(config.task), config, simulator))
    parts = {
        "physics": (physics, frames),
        "camera": (camera, frames),
        "collect": (lambda state, _: learner.collect(state), frames),
        "update": (learner.update, frames / updates),
    }
    stages = {name: Stage(devices.map(f, donate=(0,)), n, state, expert) for name, (f, n) in parts.items()}
    stages["loop"] = Stage(learner.iterate, frames, state, expert)
    # Stages take turns, so that a machine's drift touches all alike. The first round only warms up.
    for round_ in range(1 + ROUNDS):
        for stage in stages.values():
            state = stage.time(state, expert, seconds / ROUNDS)
            if round_ == 0:
                stage.seconds.clear()
    results = {name: stage.result() for name, stage in stages.items()}
    in_loop = (results["loop"]["ms"] - results["collect"]["ms"]) / updates
    return {"stages": results, "update_in_loop_over_alone": in_loop / results["update"]["ms"]}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="quick")
    parser.add_argument("--method", choices=METHODS, default=DEFAULTS["method"])
    parser.add_argument("--seconds", type=float, default=10, help="least time for each stage")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("settings", nargs="*", metavar="FIELD=VALUE", help="config fields")
    args = parser.parse_args(argv)
    settings = dict(setting.partition("=")[::2] for setting in args.settings)
    layers = PRESETS[args.preset], METHODS[args.method].settings, {"warmup_frames": 0}, settings
    report = {
        "run": " ".join([args.method, args.preset, *args.settings]),
        "hardware": f"{jax.local_device_count()} x {jax.devices()[0].device_kind}, {os.cpu_count()} cores",
        "software": f"Python {platform.python_version()}, jax {jax.__version__}",
    }
    print(*report.values(), sep="; ")
    report |= measure(make_config(*layers, {"method": args.method}), args.seconds)
    print("\n| stage | frames/s | ms a call (range) | compile, s |\n|---|--:|--:|--:|")
    for name, stage in report["stages"].items():
        timing = "{ms:,.1f} ({ms_min:,.1f} to {ms_max:,.1f})".format(**stage)
        print(f"| {name} | {stage['frames_per_s']:,.1f} | {timing} | {stage['compile_s']:.0f} |")
    print(f"\nan update inside the loop costs {report['update_in_loop_over_alone']:.2f} times one alone")
    if args.json:
        args.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
