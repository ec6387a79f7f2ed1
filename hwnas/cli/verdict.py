"""The last words of `search` and `train`."""

from typing import TYPE_CHECKING

import typer

from hwnas.cli.console import stderr, stdout

if TYPE_CHECKING:
    from hwnas.runs.result import Result


def print_verdict(result: "Result") -> None:
    """Print the result, and exit with status 1 if it failed verification."""
    settings = result.settings
    interval = "uncalibrated"
    if result.calibrated:
        interval = f"90% interval {result.latency_low_ms:.2f} to {result.latency_high_ms:.2f}"
    lines = {
        "latency": f"{result.latency_ms:.2f} ms{_budget(settings.max_latency_ms)}, simulated; {interval}",
        "peak memory": f"{result.peak_memory_kib:.0f} KiB{_budget(settings.max_memory_kib)}",
        "weights": f"{result.weights_kib:.0f} KiB{_budget(settings.max_weights_kib)}",
        "accuracy": f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f} on "
        + ("synthetic data" if result.synthetic else "val"),
    }
    if result.table_share is not None:
        share = f"its rows supplied {result.table_share:.0%}"
        lines["by the table"] = f"{result.table_latency_ms:.2f} ms{_budget(settings.max_latency_ms)}; {share}"
    lines |= {"detector": str(result.model), "NPU graph": str(result.npu_model)}
    stdout.print(f"{'Verified' if result.verified else 'Not verified'} for {result.device}")
    for label, text in lines.items():
        stdout.print(f"  {label:13}{text}", soft_wrap=True)
    for warning in result.warnings:
        stderr.print(f"warning: {warning}", soft_wrap=True)
    if not result.verified:
        stderr.print(
            f"error: verification failed: {'; '.join(result.failures)}. Do not deploy this model.", soft_wrap=True
        )
        raise typer.Exit(1)


def _budget(limit: float | None) -> str:
    return "" if limit is None else f" of {limit:g}"
