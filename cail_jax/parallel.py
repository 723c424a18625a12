"""Data parallelism. This is the only file that knows `pmap`."""

import dataclasses
import functools
import gc
import logging
import operator
import os
import re
import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import platformdirs
from jax import lax
from jax.experimental import multihost_utils
from jax.interpreters.partial_eval import dce_jaxpr

from cail_jax.allocator import keep_freed_memory, return_freed_memory
from cail_jax.machine import accelerator_extra, host_memory_bytes
from cail_jax.types import Array, PyTree

_log = logging.getLogger(__name__)

_AXIS, _RUNS = "devices", "runs"

_GPU_OPTIONS: dict[str, Any] = {
    # An update is hundreds of small kernels. In one CUDA graph, independent ones run side by side.
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CONVOLUTION,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    ),
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    "xla_gpu_graph_min_graph_size": 1,
    # Triton's kernels are no faster here, and trying them is slow. So is comparing each candidate's result.
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_gpu_autotune_level": 3,
}


@dataclasses.dataclass(frozen=True)
class CpuTuning:
    """What suits a program on a CPU. Other platforms ignore it."""

    ynnpack: bool = False
    """Whether to take the kernels that can multiply in bfloat16. In float32 Eigen's are faster."""
    least_memory: bool = False
    """Whether to order operations for the least scratch memory, so that fewer can run side by side."""

    def options(self) -> dict[str, Any]:
        """Returns XLA's options."""
        eigen = {} if self.ynnpack else {"xla_cpu_experimental_ynn_fusion_type": ""}
        order = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if self.least_memory else {}
        return {"xla_cpu_prefer_vector_width": 512} | eigen | order


USUAL_TUNING = CpuTuning()


def compiler_options(platform: str, tuning: CpuTuning = USUAL_TUNING) -> dict[str, Any]:
    """Returns XLA's options for a platform, as `jax.default_backend` names it, less any in `XLA_FLAGS`."""
    options = {"cpu": tuning.options(), "gpu": _GPU_OPTIONS}.get(platform, {})
    given = re.findall(r"--(\w+)", os.environ.get("XLA_FLAGS", ""))
    return {name: value for name, value in options.items() if name not in given}


def compile_for(
    function: Any,
    *args: PyTree,
    tuning: CpuTuning = USUAL_TUNING,
    meanwhile: Callable[[], None] | None = None,
) -> Any:
    """Compiles a jitted or pmapped function ahead of time: other arguments raise rather than recompile.

    `meanwhile` is called on this thread while a CPU compiles on another. For an accelerator it is called
    afterwards, since its programs would disturb the compiler's timing of kernels.
    """
    platform, lowered = jax.default_backend(), function.lower(*args)
    build = functools.partial(lowered.compile, compiler_options(platform, tuning))
    if platform == "cpu":
        keep_freed_memory()
    if meanwhile is None:
        return build()
    with ThreadPoolExecutor(1) as thread:
        program = thread.submit(build)
        if platform != "cpu":
            program.result()
        meanwhile()
    return program.result()


def call_by_parts(function: Any, *args: PyTree) -> PyTree:
    """Calls a jitted function one operation at a time, and skips any that its result does not need.

    Operations of one shape then share a small program, so work that is done once compiles far sooner.
    """
    traced = function.trace(*args)
    whole = traced.jaxpr
    needed, _ = dce_jaxpr(whole.jaxpr, [True] * len(whole.out_avals), instantiate=True)
    leaves = jax.core.eval_jaxpr(needed, whole.consts, *jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), leaves)


def keep_compiled_programs() -> None:
    """Turns on JAX's cache on disk, in the user's cache folder unless JAX has been given one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("cail_jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def release_compiled_programs() -> None:
    """Empties JAX's caches, which would otherwise grow with every run until memory or memory maps ran out."""
    jax.clear_caches()
    gc.collect()
    return_freed_memory()


def warn_of_an_idle_accelerator() -> None:
    """Warns if the machine has an accelerator that JAX does not use, unless the user has hidden it."""
    has_no_gpu_visible = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_hidden = os.environ.get("JAX_PLATFORMS") == "cpu" or has_no_gpu_visible
    if jax.default_backend() == "cpu" and not is_hidden and (extra := accelerator_extra()):
        _log.warning(
            "this machine has an accelerator, but JAX runs on the CPU; "
            f'pip install ".[{extra}]" in this environment, or set JAX_PLATFORMS=cpu'
        )


def peak_bytes() -> int:
    """Returns the peak memory of the fullest accelerator, or on a CPU of the process."""
    if jax.default_backend() != "cpu":
        return max(device.memory_stats()["peak_bytes_in_use"] for device in jax.local_devices())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@dataclasses.dataclass(frozen=True)
class Devices:
    """`count` devices, as many on each host, each holding consecutive rows of a global batch.

    Arguments and results of `map` are those of this host's devices.
    With one device the collectives are identities, so code that uses them also runs under plain `jit`.

    One device may instead hold several independent `runs`, which then take the devices' place on the
    leading axis.
    """

    count: int = 1
    runs: int = 1
    axis: str = _AXIS
    """The name of the mapped axis, which the collectives use."""
    tuning: CpuTuning = USUAL_TUNING
    """How `compile` compiles for a CPU."""

    @property
    def local_count(self) -> int:
        """The length of the leading axis of `map`'s arguments on this host."""
        return self.runs * self.count // jax.process_count()

    def memory_bytes(self) -> int:
        """Returns what all the devices have between them, or on a CPU what one host has."""
        if jax.default_backend() == "cpu":
            return host_memory_bytes()
        return self.count * jax.local_devices()[0].memory_stats()["bytes_limit"]

    def map(self, function: Callable[..., PyTree], *, donate: Sequence[int] = ()) -> Any:
        """Runs `function` on every device, over the leading axis of its arguments."""
        if self.runs > 1:
            return jax.jit(jax.vmap(function, axis_name=_RUNS), donate_argnums=donate)
        if self.count > 1:
            return jax.pmap(function, self.axis, devices=self._all(), donate_argnums=donate)

        # Unlike `pmap`, this shares the traces of inner functions with programs that are not mapped.
        def on_one_device(*args: PyTree) -> PyTree:
            found = function(*jax.tree.map(lambda x: lax.squeeze(x, [0]), args))
            return jax.tree.map(lambda x: lax.expand_dims(x, [0]), found)

        return jax.jit(on_one_device, donate_argnums=donate)

    def compile(
        self, mapped: Any, *args: PyTree, meanwhile: Callable[[], None] | None = None
    ) -> Callable[..., PyTree]:
        """Compiles a result of `map` ahead of time, as `compile_for` does."""
        program = compile_for(mapped, *args, tuning=self.tuning, meanwhile=meanwhile)
        if jax.process_count() == 1:
            return program
        # Once compiled, it takes and gives arrays that span the hosts.
        layout = jax.sharding.Mesh(np.array(self._all()), (self.axis,)), jax.P(self.axis)
        return lambda *args: multihost_utils.global_array_to_host_local_array(
            program(*multihost_utils.host_local_array_to_global_array(args, *layout)), *layout
        )

    def call(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """Runs `function` once on every device, compiled as `compile` does."""
        return self.compile(self.map(function), *args)(*args)

    def replicate(self, *trees: PyTree) -> PyTree:
        """Puts a copy of one tree on every device, or a tree for each run, as arguments for `map`."""

        def copies(*each: np.ndarray) -> np.ndarray:
            return np.broadcast_to(
                np.stack(each) if len(each) > 1 else each[0], (self.local_count, *np.shape(each[0]))
            )

        return self.put(jax.tree.map(copies, *trees))

    def put(self, tree: PyTree) -> PyTree:
        """Moves host arrays that have a device axis to the devices."""
        if self.count == 1:
            return jax.device_put(tree, may_alias=False)
        return self.map(lambda x: x)(tree) if jax.tree.leaves(tree) else tree

    def split(self, *trees: PyTree) -> PyTree:
        """Deals the rows of each run's host arrays out to the devices, as arguments for `map`."""
        if self.runs > 1:
            return jax.tree.map(lambda *each: np.stack(each), *trees)
        count = self.local_count
        return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), *trees)

    def join(self, tree: PyTree) -> list[PyTree]:
        """Reverses `split`. On a CPU these are views, and while one lives its array is not donated."""

        def rows(x: Array) -> np.ndarray:
            return np.asarray(x).reshape(self.runs, len(x) // self.runs * x.shape[1], *x.shape[2:])

        return self._by_run(jax.tree.map(rows, tree))

    def each(self, tree: PyTree) -> list[PyTree]:
        """Fetches each run's part of a result of `map` to the host, from the first device."""
        return self._by_run(jax.tree.map(np.array, tree))

    def first(self, tree: PyTree) -> PyTree:
        """Fetches the first run's part of a result of `map` to the host."""
        return self.each(tree)[0]

    def least(self, value: Array) -> Array:
        """Returns the minimum of a scalar over the runs.

        A loop or branch on it is shared by all runs. On a value of its own, `vmap` would take every branch.
        """
        return lax.pmin(value, _RUNS) if self.runs > 1 else value

    def in_any_run(self, flags: Array) -> Array:
        """Inside `map`, returns whether any of the flags is set in any run."""
        return ~self.least(~flags.any())

    def index(self) -> Array | int:
        """Inside `map`, returns this device's number."""
        return lax.axis_index(self.axis) if self.count > 1 else 0

    def mean(self, tree: PyTree) -> PyTree:
        """Inside `map`, returns the mean of each array over the devices."""
        return lax.pmean(tree, self.axis) if self.count > 1 else tree

    def gather(self, rows: PyTree) -> PyTree:
        """Returns the global batch, from each device's rows."""
        return lax.all_gather(rows, self.axis, tiled=True) if self.count > 1 else rows

    def draw(self, sampler: Callable[..., Array], key: Array, shape: Sequence[int], *args: Any) -> Array:
        """Returns this device's rows of a draw for the global batch, which no number of devices changes."""
        rows, *rest = shape
        drawn = sampler(key, (rows * self.count, *rest), *args)
        return lax.dynamic_slice_in_dim(drawn, self.index() * rows, rows)

    def _by_run(self, tree: PyTree) -> list[PyTree]:
        return [jax.tree.map(operator.itemgetter(run), tree) for run in range(self.runs)]

    def _all(self) -> list[Any]:
        hosts = range(jax.process_count())
        return [device for host in hosts for device in jax.local_devices(host)[: self.local_count]]


ONE_DEVICE = Devices()
