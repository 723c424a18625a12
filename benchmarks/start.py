"""Seconds from starting the quick start's process to its first update, with an empty cache and a full one.

    python benchmarks/start.py [--config.FIELD=VALUE ...]

Run it on an otherwise idle machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cail_jax.methods.configs import run_config

# One row of metrics, just after the iteration that makes the first updates. The interval compiles nothing.
_FIRST_ROW = run_config("cail", "cartpole_swingup", "quick").warmup_frames + 256


def seconds_to_first_row(out, cache, flags):
    command = [sys.executable, "-m", "cail_jax", "train", "--method=cail", "--task=cartpole_swingup"]
    command += [f"--out={out}", f"--config.log_every_frames={_FIRST_ROW}", *flags]
    started, environment = time.monotonic(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with subprocess.Popen(command, env=environment) as process:
        while not (out / "metrics.jsonl").exists():
            if process.poll() is not None:
                raise SystemExit(process.returncode)
            time.sleep(0.02)
        seconds = time.monotonic() - started
        process.kill()
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("cold", "cached", "cached again"):
            seconds = seconds_to_first_row(Path(folder, name), Path(folder, "cache"), sys.argv[1:])
            print(f"{name}: {seconds:.1f} s", flush=True)
