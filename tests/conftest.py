import ctypes.util
import gc
import os

import hypothesis
import pytest

# Set before JAX or MuJoCo is imported.
os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "cpu")
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
os.environ["MUJOCO_GL"] = "osmesa" if ctypes.util.find_library("OSMesa") else "disable"

needs_opengl = pytest.mark.skipif(os.environ["MUJOCO_GL"] != "osmesa", reason="needs OSMesa")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_programs(tmp_path_factory):
    """Compiling is most of the suite's time, and many tests build the same program."""
    from jax.experimental.compilation_cache import compilation_cache

    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
    compilation_cache.set_cache_dir(folder)
    compilation_cache.reset_cache()


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """Each holds memory maps, and a process that passes Linux's limit of 65,530 aborts."""
    yield
    import jax

    jax.clear_caches()
    gc.collect()
