"""Differentiable, hardware-aware architecture search for detectors on edge NPUs.

The names in `__all__` are the public API; every module is private. They load on first use, so that commands which
need no JAX do not import it.
"""

import importlib
from typing import Any

_HOMES = {
    "GraphBuilder": "latency.graph.builder",
    "InputError": "hardware.errors",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hwnas' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
