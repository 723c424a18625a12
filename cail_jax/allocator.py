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
        mallopt(_TOP_PAD, _HEAP)
        mallopt(_TRIM_THRESHOLD, 2 * _HEAP)
        # Before glibc 2.35 half a heap is the most, and the second call is refused.
        mallopt(_MMAP_THRESHOLD, _HEAP // 2)
        mallopt(_MMAP_THRESHOLD, _HEAP)


def return_freed_memory() -> None:
    """Hands all that any thread has freed to the kernel."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
