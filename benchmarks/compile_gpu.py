"""Compiles the learner's two programs for an H100 on a machine without a GPU, and counts what they hold.

    make compile-gpu ARGS="[FIELD=VALUE ...] [--presets P ...] [--backends B ...] [--check] [--hlo DIR]"

That installs JAX's CUDA plugin and NVIDIA's assembler, which need Linux, in a folder of their own.
Nothing is run or autotuned, so trust the structure of a program and not its choice of kernels.
"""

import argparse
import functools
import math
import re
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from cail_jax.bench.parts import learner_of, noise_expert
from cail_jax.logs import messages_on_stderr
from cail_jax.methods.configs import run_config
from cail_jax.parallel import compiler_options

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 cuda_compute_capability { major: 9 }
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }
"""
STALLS = ("conditionals", "of unknown length", "host transfers", "copies of replay")


def programs(config):
    """Returns `collect` and `learn` as one GPU runs them, each with the shapes of its arguments."""
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):  # Or the host would draw.
        learner = learner_of(config)
    source, expert, key = learner.source, noise_expert(config, learner.spec), np.zeros(2, np.uint32)
    if source.env.physics_on == "host":
        fed = (source.env.blank_feed(config.num_envs),)
        state = jax.eval_shape(lambda: learner.first_state(key, source.env.begin(fed[0].start)))
    else:
        fed, state = (), jax.eval_shape(functools.partial(source.init, learner), key)
    state = state._replace(agent=jax.eval_shape(learner.init_agent, key))
    return {
        "collect": (functools.partial(source.collect, learner), (state, *fed, expert)),
        "learn": (learner.learn, (state, expert, np.zeros(len(learner.total_names), np.float32))),
    }


def compiled(function, args):
    device = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices[0]
    there = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), args)
    return jax.jit(function, donate_argnums=0).lower(*shapes).compile(compiler_options("gpu"))


def counts(hlo, replay_shape):
    """Counts the operations in a compiled program's text. One inside a loop counts once."""
    loops = re.findall(r".* while\(.*", hlo)
    copied = re.findall(r"= u8\[([\d,]+)\]\S* copy\(", hlo)
    sizes = [math.prod(map(int, shape.split(","))) for shape in copied]
    return {
        "kernels": len(re.findall(r" (?:fusion|custom-call)\(", hlo)),
        "conditionals": hlo.count(" conditional("),
        "loops": len(loops),
        "of unknown length": sum("known_trip_count" not in line for line in loops),
        "host transfers": len(
            re.findall(r'is_host_transfer=true|target="\w*callback| (?:in|out)feed\(', hlo)
        ),
        "copies of replay": sizes.count(math.prod(replay_shape)),
    }


def measure(config, hlo_prefix):
    for name, (function, args) in programs(config).items():
        started, program = time.perf_counter(), compiled(function, args)
        seconds, memory = time.perf_counter() - started, program.memory_analysis()
        if hlo_prefix:
            Path(f"{hlo_prefix}-{name}.txt").write_text(program.as_text())
        yield {
            "program": f"{config.preset}, {config.backend}, {name}",
            **counts(program.as_text(), args[0].replay.images.shape),
            "peak GB": f"{(memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9:.2f}",
            "compile, s": round(seconds),
        }


@messages_on_stderr()
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--presets", nargs="+", default=["paper", "fast"], metavar="P")
    parser.add_argument("--backends", nargs="+", default=["dm_control", "mjx"], metavar="B")
    parser.add_argument("--task", default="cartpole_swingup")
    parser.add_argument(
        "--hlo", type=Path, metavar="DIR", help="also write each program's text into this folder"
    )
    parser.add_argument("--check", action="store_true", help="fail if a program would wait or copy replay")
    parser.add_argument("settings", nargs="*", metavar="FIELD=VALUE", help="config fields; give them first")
    args = parser.parse_args(argv)
    settings, rows = dict(setting.partition("=")[::2] for setting in args.settings), []
    if args.hlo:
        args.hlo.mkdir(parents=True, exist_ok=True)
    for preset in args.presets:
        for backend in args.backends:
            config = run_config("cail", args.task, preset, settings, {"backend": backend, "num_devices": 1})
            for row in measure(config, args.hlo and args.hlo / f"{preset}-{backend}"):
                if not rows:
                    print("| " + " | ".join(row) + " |\n|---|" + "--:|" * (len(row) - 1))
                print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
                rows.append(row)
    if args.check and (stalling := [row["program"] for row in rows if any(map(row.get, STALLS))]):
        raise SystemExit(f"these programs would wait for the host, or copy replay: {'; '.join(stalling)}")


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    main()
