"""A process's peak memory."""

import resource
import sys


def peak_gb(usage=None):
    """Of this process, unless another's `usage` is given. macOS counts bytes, and Linux kibibytes."""
    return (
        (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
