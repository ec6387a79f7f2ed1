"""How a run tells its caller where it is."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """`step` of a stage's `steps` are done. While searching, `latency_ms` is expected over the likely networks."""

    stage: str
    step: int
    steps: int
    loss: float
    latency_ms: float | None = None


OnProgress = Callable[[Progress], None]
