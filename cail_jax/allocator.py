"""Tells glibc's allocator when to keep freed memory and when to return it. Other systems are left alone."""

import ctypes

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
"""The numbers of `mallopt`'s parameters."""
_HEAP = 64 << 20
"""The size of a thread's heap, and so of the largest block that can be kept."""


def keep_freed_memory() -> None:
    """Lets a CPU program find its scratch memory again at its next call.

    XLA frees it after every call. glibc would hand it to the kernel, which then has to clear each page anew.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, value in {
            _TOP_PAD: _HEAP,
            _MMAP_THRESHOLD: _HEAP // 2,
            _TRIM_THRESHOLD: 2 * _HEAP,
        }.items():
            mallopt(parameter, value)


def return_freed_memory() -> None:
    """Hands all that any thread has freed to the kernel."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
