"""How every benchmark times its work."""

import math
import resource
import sys
import time

import numpy as np

ROUNDS = 5


class Stopwatch:
    """Times `call`, which pays for `frames`. Where calls only queue their work, `wait` finishes it."""

    def __init__(self, call, frames=None, wait=lambda: None):
        self._call, self._frames, self._wait, self._seconds = call, frames, wait, []

    def round(self, seconds):
        """The first round only warms up."""
        calls, started = 0, time.perf_counter()
        if self._seconds:
            calls = math.ceil(seconds / self._seconds[-1])
            for _ in range(calls):
                self._call()
        while not self._seconds and (not calls or time.perf_counter() - started < seconds):
            self._call()
            self._wait()
            calls += 1
        self._wait()
        self._seconds.append((time.perf_counter() - started) / calls)

    def result(self):
        low, median, high = np.percentile(self._seconds[1:], [0, 50, 100])
        timing = {
            "ms": 1e3 * median,
            "ms_min": 1e3 * low,
            "ms_max": 1e3 * high,
            "rounds": len(self._seconds) - 1,
        }
        return timing | ({"frames_per_s": self._frames / median} if self._frames else {})


def timed(call, seconds, frames=None, wait=lambda: None):
    """`ROUNDS` rounds that together last `seconds`. Slow calls get fewer, in six times as long."""
    watch = Stopwatch(call, frames, wait)
    watch.round(seconds / ROUNDS)
    deadline = time.perf_counter() + 6 * seconds
    for _ in range(ROUNDS):
        watch.round(seconds / ROUNDS)
        if time.perf_counter() > deadline:
            break
    return watch.result()


def built(build):
    """What `build` returns, and its seconds as a row's `compile_s`."""
    started = time.perf_counter()
    return build(), {"compile_s": time.perf_counter() - started}


def peak_memory_mb():
    """Of this process, on the host."""
    return round(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    )
