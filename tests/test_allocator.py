"""What the allocator's settings do to a process, which is a new one so that nothing else has set them."""

import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from cail_jax.allocator import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        b"x" * int(sys.argv[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with ThreadPoolExecutor(1) as thread:
    usual = thread.submit(faults).result()
    keep_freed_memory()
    thread.submit(faults).result()
    print(usual, thread.submit(faults).result())
"""


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="only a recent glibc keeps so much")
@pytest.mark.parametrize("megabytes", [33, 60])
def test_a_threads_scratch_memory_is_not_cleared_again_at_each_use(megabytes):
    command = [sys.executable, "-c", FAULTS, str(megabytes << 20)]
    usual, kept = map(int, subprocess.check_output(command).split())
    assert kept < usual / 10
