"""hwnas search"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hardware.errors import InputError
from hwnas.cli import options
from hwnas.cli.console import stderr, stdout

if TYPE_CHECKING:
    from hwnas.nas.command import Search


def search(
    device: options.Device,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Repeating a command continues its run.")] = None,
    data: options.TrainingData = None,
    max_latency_ms: Annotated[float | None, typer.Option(help="Budget for one inference on the NPU.")] = None,
    max_memory_kib: Annotated[float | None, typer.Option(help="Budget for activations and scratch.")] = None,
    max_weights_kib: Annotated[
        float | None, typer.Option(help="Budget for the weights, as the chip stores them.")
    ] = None,
    space: options.Space = None,
    input_size: options.InputSize = None,
    latency_table: Annotated[Path | None, typer.Option(help="Layer timings by which the budget must hold too.")] = None,
    dfl: Annotated[bool, typer.Option(help="Predict each side of a box as a distribution.")] = True,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the reachable costs and the duration, then stop.")
    ] = False,
) -> None:
    """Find, train and export the best detector within a budget.

    Example: hwnas search --data cells/ --device stm32n6 --max-latency-ms 8 --out runs/cells
    """
    if out is None and not dry_run:
        raise InputError("A search needs a folder for its results. Give --out.")
    from hwnas.cli.bars import progress_bars
    from hwnas.cli.process import tune_for_training
    from hwnas.cli.verdict import print_verdict

    tune_for_training()
    from hwnas.nas.command import prepare

    limits = (max_latency_ms, max_memory_kib, max_weights_kib)
    job = prepare(data, device, limits, space, input_size, latency_table, dfl, epochs, batch_size, seed)
    for warning in job.dataset.warnings:
        stderr.print(f"warning: {warning}", soft_wrap=True)
    _print_forecast(job)
    if out is not None and not dry_run:
        with progress_bars(max_latency_ms) as on_progress:
            result = job.run(out, on_progress)
        print_verdict(result)


def _print_forecast(job: "Search") -> None:
    settings, device = job.settings, job.costs.budgets.device
    height, width = settings.input_size
    basis = "simulated" if device.calibrated else "simulated, uncalibrated"
    stdout.print(f"Reachable in the {settings.space} space on {device.name} at {height}x{width} ({basis})")
    for measure, low, high, limit in job.ranges:
        digits = 2 if measure.unit == "ms" else 0
        budget = f", budget {limit:g}" if math.isfinite(limit) else ""
        stdout.print(f"  {measure.name:12} {low:.{digits}f} to {high:.{digits}f} {measure.unit}{budget}")
    images = f"{len(job.dataset.splits['train'])} {'synthetic ' if job.dataset.synthetic else ''}images"
    minutes = math.ceil(job.estimate_seconds() / 60)
    stdout.print(f"Estimated duration: about {minutes} min for {settings.epochs} epochs of {images}")
