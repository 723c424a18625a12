import ctypes.util
import gc
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

# Most programs here run for less time than they take to compile. Together these compile 3.5 times faster.
HASTY = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
]
# Past either, JAX's caches are emptied. Linux aborts a process at 65,530 memory maps.
MOST_MAPS, MOST_RESIDENT_BYTES = 5000, 3e9
# They start first, so that no worker is left alone with one at the end.
LONGEST_FILES = [
    *("tasks", "learning", "migrate", "own_tasks", "standalone", "goals", "camera", "cli", "benchmarks"),
    *("survival", "hosts", "foreign", "seeds", "agents", "learner", "scenes", "accelerators", "grounded"),
    "learned",
]

# Set before JAX or MuJoCo is imported.
os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "cpu")
if os.environ["JAX_PLATFORMS"] != "cpu":
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # The tolerances are float32's.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["MUJOCO_GL"] = "osmesa" if ctypes.util.find_library("OSMesa") else "disable"

# Each of the many processes that the tests start would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Tracing makes millions of lasting objects, which the garbage collector would keep visiting.
gc.set_threshold(200_000, 20, 100)

needs_opengl = pytest.mark.skipif(os.environ["MUJOCO_GL"] != "osmesa", reason="needs OSMesa")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every program as a user's run does")


def taken_by_xla(flags):
    """Returns the flags that this release of XLA knows. It aborts on any other, and names it."""
    command = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    environment = os.environ | {"XLA_FLAGS": " ".join(flags)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not result.returncode:
        return flags
    others = [flag for flag in flags if flag.partition("=")[0] not in result.stderr]
    return taken_by_xla(others) if others != flags else []


def keep_to_own_cores(index, workers):
    """Workers whose thread pools share cores spend much of their time waiting for one another."""
    if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= workers:
        os.sched_setaffinity(0, cores[index::workers])


def pytest_configure(config):
    """Sets XLA's flags and one new cache of compiled programs, which workers and subprocesses inherit."""
    if worker := getattr(config, "workerinput", None):
        keep_to_own_cores(int(worker["workerid"].removeprefix("gw")), worker["workercount"])
        return
    if not config.getoption("optimised"):
        flags = taken_by_xla(HASTY)
        os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ["XLA_FLAGS"]])
        if refused := [flag for flag in HASTY if flag not in flags]:
            warning = UserWarning(f"XLA refuses {' '.join(refused)}, so the tests are slower")
            config.issue_config_time_warning(warning, 2)
    # Training notes there which code is the user's.
    state = os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="cail-jax-state-")
    config.add_cleanup(lambda: shutil.rmtree(state, ignore_errors=True))
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="cail-jax-compiled-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _leave_pictures_empty():
    import toy

    with toy.empty_pictures():
        yield


@pytest.fixture(scope="session", autouse=True)
def _show_messages():
    """The package's messages reach both `capsys` and `caplog`, whichever function a test calls."""
    from cail_jax.logs import messages_on_stderr

    with messages_on_stderr():
        logging.getLogger("cail_jax").propagate = True
        yield


@pytest.fixture
def pictures(monkeypatch):
    """The test's runs draw their video and learning curve, which are otherwise empty files."""
    import toy

    for (module, name), draw in toy.PICTURES.items():
        monkeypatch.setattr(module, name, draw)


@pytest.fixture
def sweeps_here(monkeypatch):
    """An experiment trains in the test's process, which has already loaded all that a run needs."""
    from cail_jax.cli import main
    from cail_jax.sweep import script

    def run(jobs, slots):
        for job in jobs:
            assert job.command[:3] == [sys.executable, "-m", "cail_jax"]
            yield job, main(job.command[3:])

    monkeypatch.setattr(script, "run_locally", run)
    monkeypatch.setattr(script, "find_slots", lambda at_once: [])


def has_room():
    own = Path("/proc/self")
    return (
        own.exists()
        and (own / "maps").read_bytes().count(b"\n") < MOST_MAPS
        and int((own / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") < MOST_RESIDENT_BYTES
    )


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """While there is room for them, the next file reuses JAX's traces and programs."""
    yield
    from cail_jax.parallel import release_compiled_programs

    if has_room():
        gc.collect()
    else:
        gc.unfreeze()
        release_compiled_programs()
    gc.freeze()  # What is left is mostly modules and traces, which the next collections need not visit.
