"""Keeping the system's allocator out of the way of work that repeats."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8  # from glibc's malloc.h
_THREAD_HEAP_BYTES = 64 << 20


def keep_freed_memory() -> None:
    """Lets this process use the memory of one window's arrays again for the next.

    glibc would hand it back to the system, and the page faults cost up to a quarter of a window's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)  # What one thread frees, any other may use.
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)  # With less, a thread's heap is unmapped once it is empty.
        mallopt(_M_MMAP_THRESHOLD, _THREAD_HEAP_BYTES // 2)
