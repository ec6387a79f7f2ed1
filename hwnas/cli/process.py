"""Process-wide settings that make training fast. They belong to the command line, never to an import."""

import ctypes
import logging
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune_for_training() -> None:
    """Call before JAX is imported. Whatever the user has set in the environment stays."""
    _keep_freed_memory()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hwnas" / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    logging.getLogger("absl").setLevel(logging.ERROR)

    import cv2

    cv2.setNumThreads(0)


def _keep_freed_memory() -> None:
    """Otherwise glibc returns each step's scratch memory to the system, and page faults take a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)
