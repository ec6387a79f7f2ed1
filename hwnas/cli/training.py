"""What `search` and `train` do alike: their start and their last words."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import typer

from hwnas.cli.bars import progress_bars
from hwnas.cli.console import stderr, stdout
from hwnas.cli.process import tune_for_training
from hwnas.cli.text import printable, warn
from hwnas.datasets import Dataset
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.settings import Settings
from search_spaces.blocks import load_blocks


class Job(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def dataset(self) -> Dataset: ...

    def run(self, out: Path, on_progress: OnProgress) -> Result: ...


def start(command: str, arguments: Mapping[str, Any]) -> Settings:
    """Ready the process, and pick the run's settings from a command's arguments."""
    tune_for_training()
    load_blocks(arguments["blocks"])
    return Settings.of(command, **{name: value for name, value in arguments.items() if name in Settings.model_fields})


def run_and_report(job: Job, out: Path) -> None:
    """Show progress, print the result, and exit with status 1 if it failed verification."""
    with progress_bars(job.settings.max_latency_ms) as on_progress:
        result = job.run(out, on_progress)
    stdout.print(printable(f"{'Verified' if result.verified else 'Not verified'} for {result.device}"))
    for label, text in _summary(result).items():
        stdout.print(printable(f"  {label:13}{text}"), soft_wrap=True)
    warn(warning for warning in result.warnings if warning not in job.dataset.warnings)
    if not result.verified:
        reasons = printable("; ".join(result.failures))
        stderr.print(f"error: verification failed: {reasons}. Do not deploy this model.", soft_wrap=True)
        raise typer.Exit(1)


def _summary(result: Result) -> dict[str, str]:
    settings, interval = result.settings, "uncalibrated"
    if result.calibrated:
        interval = f"90% interval {result.latency_low_ms:.2f} to {result.latency_high_ms:.2f}"
    lines = {"latency": f"{result.latency_ms:.2f} ms{_of(settings.max_latency_ms)}, simulated; {interval}"}
    if result.corrected_latency_ms is not None:
        lines["corrected"] = f"{result.corrected_latency_ms:.2f} ms{_of(settings.max_latency_ms)}, by your timing"
    if result.table_share is not None:
        share = f"its rows supplied {result.table_share:.0%}"
        lines["by the table"] = f"{result.table_latency_ms:.2f} ms{_of(settings.max_latency_ms)}; {share}"
    if settings.min_fps and result.host_ms is not None:
        lines["on the host"] = f"{result.host_ms:.2f} ms more for decoding and NMS, estimated"
    split = "synthetic data" if result.synthetic else "val"
    return lines | {
        "peak memory": f"{result.peak_memory_kib:.0f} KiB{_of(settings.max_memory_kib)}",
        "weights": f"{result.weights_kib:.0f} KiB{_of(settings.max_weights_kib)}",
        "accuracy": f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f} on {split}",
        "detector": f"{result.model}, for {result.input_size[0]}x{result.input_size[1]} images",
        "NPU graph": str(result.npu_model),
    }


def _of(limit: float | None) -> str:
    return "" if limit is None else f" of {limit:g}"
