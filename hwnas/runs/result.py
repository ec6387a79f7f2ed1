"""What a run reports, in `result.json`."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from hwnas.runs.settings import Settings


class Result(BaseModel):
    """A finished run. Costs are simulated on `model.npu.onnx`, and scores measured on `model.onnx` over `val`.

    Attributes:
        failures: why the model is not `verified`: over a budget, not deployable, or unlike the trained network.
        latency_low_ms, latency_high_ms: a 90% interval, or None where the device is not `calibrated`.
        predicted_latency_ms: what the differentiable model gives the same network.
        table_latency_ms, table_share: with a latency table, the latency by it, and the share that its rows supplied.
        corrected_latency_ms: with a timing of an earlier winner, the latency scaled to agree with it.
        host_ms: an estimate of decoding and NMS on the host, which `latency_ms` leaves out.
        unrepaired_latency_ms: of the search's most probable network, before it was fitted to the budgets.
        synthetic: the scores are on generated shapes, and say nothing about real data.
    """

    model_config = ConfigDict(frozen=True)

    folder: Path = Field(default=Path(), exclude=True)
    device: str
    calibrated: bool
    verified: bool
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
    latency_ms: float
    latency_low_ms: float | None
    latency_high_ms: float | None
    predicted_latency_ms: float
    table_latency_ms: float | None = None
    table_share: float | None = None
    corrected_latency_ms: float | None = None
    unrepaired_latency_ms: float | None = None
    host_ms: float | None = None
    peak_memory_kib: float
    weights_kib: float
    macs: int
    map50: float
    map50_95: float
    synthetic: bool
    classes: tuple[str, ...]
    input_size: tuple[int, int]
    settings: Settings

    @property
    def model(self) -> Path:
        """The detector with box decoding."""
        return self.folder / "model.onnx"

    @property
    def npu_model(self) -> Path:
        """The graph for the vendor's compiler."""
        return self.folder / "model.npu.onnx"
