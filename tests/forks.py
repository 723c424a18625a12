"""`cail-jax` in real processes, forked from one that has loaded the modules and done nothing else."""

import contextlib
import multiprocessing
import os
import sys

import jax
import toy

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [f"cail_jax.{name}" for name in ("api", "cli", "runs.train", "envs.mjx", "pictures.curves")]
)


def _run(words, log):
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    with toy.empty_pictures():
        status = toy.main(words)
    jax.distributed.shutdown()  # A fork ends without running what `atexit` holds.
    sys.exit(status)


@contextlib.contextmanager
def started(words, log):
    """Gives the process, which is killed as the block ends. All that it prints goes to the file `log`."""
    log.write_text("")
    process = _CONTEXT.Process(target=_run, args=(words, log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def status(process):
    process.join(600)
    return process.exitcode
