"""A finished run as a person reads it."""

from collections.abc import Collection

from hwnas.cli.console import stdout
from hwnas.cli.text import fail, printable, warn
from hwnas.reports.wording import interval, number
from hwnas.runs.result import Original, Quantized, Result


def print_result(result: Result, warned: Collection[str] = ()) -> None:
    """Print the result, and exit with status 1 if it failed verification."""
    stdout.print(printable(f"{'Verified' if result.verified else 'Not verified'} for {result.device}"))
    for label, text in (_costs(result) | _accuracy(result) | _files(result)).items():
        stdout.print(printable(f"  {label:13}{text}"), soft_wrap=True)
    warn(warning for warning in result.warnings if warning not in warned)
    if not result.verified:
        fail(f"verification failed: {'; '.join(result.failures)}. Do not deploy this model.", status=1)


def _costs(result: Result) -> dict[str, str]:
    settings = result.settings
    lines = {"latency": f"{number(result.latency_ms)} ms{_of(settings.max_latency_ms)}, simulated; {interval(result)}"}
    if result.corrected_latency_ms is not None:
        lines["corrected"] = f"{number(result.corrected_latency_ms)} ms{_of(settings.max_latency_ms)}, by your timing"
    if result.table_latency_ms is not None:
        share = f"its rows supplied {result.table_share:.0%}"
        lines["by the table"] = f"{number(result.table_latency_ms)} ms{_of(settings.max_latency_ms)}; {share}"
    if settings.min_fps and result.host_ms is not None:
        lines["on the host"] = f"{number(result.host_ms)} ms more for decoding and NMS, estimated"
    return lines | {
        "peak memory": f"{result.peak_memory_kib:.0f} KiB{_of(settings.max_memory_kib)}",
        "weights": f"{result.weights_kib:.0f} KiB{_of(settings.max_weights_kib)}",
        "precision": str(result.precision),
    }


def _accuracy(result: Result) -> dict[str, str]:
    lines = {}
    if result.map50 is not None:
        lines["accuracy"] = f"{_scores(result)} on {'synthetic data' if result.synthetic else 'val'}"
    if result.quantized is not None and result.quantized.map50 is not None:
        lines["quantised"] = _scores(result.quantized)
    if (original := result.original) is not None:
        sizes = f"{original.peak_memory_kib:.0f} KiB of memory, {original.weights_kib:.0f} KiB of weights"
        lines["original"] = f"{number(original.latency_ms)} ms, {sizes}"
        if original.map50 is not None:
            lines["its accuracy"] = _scores(original)
        if original.returned:
            lines["returned"] = "the adapted original, which fits and scores higher"
    return lines


def _files(result: Result) -> dict[str, str]:
    height, width = result.input_size
    files = {"NPU graph": result.npu_model, "bundle": result.folder / "deploy", "report": result.folder / "report.html"}
    return {"detector": f"{result.model}, for {height}x{width} images"} | {k: str(path) for k, path in files.items()}


def _scores(scored: Result | Quantized | Original) -> str:
    return f"mAP50 {scored.map50:.3f}, mAP50-95 {scored.map50_95:.3f}"


def _of(limit: float | None) -> str:
    return "" if limit is None else f" of {limit:g}"
