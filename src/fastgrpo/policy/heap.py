"""glibc hands activations back to the system after each pass on a CPU, and the next must fault them in again."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _GLIBC.mallopt(_MMAP_THRESHOLD, 2**25)  # the most that it allows


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
