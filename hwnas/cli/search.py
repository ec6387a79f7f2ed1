"""`hwnas search`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hardware.errors import InputError
from hwnas.cli import options
from hwnas.cli.console import stdout
from hwnas.cli.text import printable, warn

if TYPE_CHECKING:
    from hwnas.nas.job import Search

Number = float | None


def search(
    device: options.Device,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder; a dry run needs none. Repeat to continue.")
    ] = None,
    data: options.TrainingData = None,
    max_latency_ms: Annotated[Number, typer.Option(metavar="X", help="Budget for one inference on the NPU.")] = None,
    max_memory_kib: Annotated[Number, typer.Option(metavar="X", help="Budget for activations and scratch.")] = None,
    max_weights_kib: Annotated[
        Number, typer.Option(metavar="X", help="Budget for the weights, as the chip stores them.")
    ] = None,
    min_fps: Annotated[
        Number, typer.Option(metavar="X", help="Budget for a whole frame, with the host's decoding and NMS.")
    ] = None,
    on_chip: Annotated[bool, typer.Option("--on-chip", help="Keep every activation on the chip.")] = False,
    worst_case: Annotated[bool, typer.Option("--worst-case", help="Budget the latency interval's upper end.")] = False,
    latency_table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Layer timings by which the budget must hold too.")
    ] = None,
    space: options.Space = None,
    model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL.onnx", help="Search within this detector, from its weights.")
    ] = None,
    blocks: options.Blocks = None,
    input_size: options.InputSize = None,
    channels: options.Channels = None,
    nms_free: options.NmsFree = False,
    precision: options.Precision = None,
    qat: options.Qat = False,
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="gradient, or a baseline: random, scaled.")
    ] = "gradient",
    supernet: Annotated[Path | None, typer.Option(metavar="RUN", help="Derive from this search's supernet.")] = None,
    measured_ms: Annotated[Number, typer.Option(metavar="X", help="That search's winner, timed on a board.")] = None,
    distil: Annotated[bool, typer.Option("--distil", help="Fine-tune towards the supernet's largest network.")] = False,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
    hosts: options.Hosts = 1,
    rank: options.Rank = None,
    coordinator: options.Coordinator = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the reachable costs and the duration.")] = False,
) -> None:
    """Find, train and export the best detector within a budget.

    Example: hwnas search --data cells/ --device stm32n6 --max-latency-ms 8 --out runs/cells
    Example: hwnas search --from yolov8n.onnx --data cells/ --device stm32n6 --max-latency-ms 5 --out runs/smaller
    """
    arguments = dict(locals())
    if out is None and not dry_run:
        raise InputError("A search needs a folder for its results. Give --out.")
    from hwnas.cli.training import run_and_report, start

    settings = start("search", arguments)
    from hwnas.nas.job import prepare

    job = prepare(settings)
    warn(job.warnings)
    _print_forecast(job)
    if out is not None and not dry_run:
        run_and_report(job, out)


def _print_forecast(job: "Search") -> None:
    device = job.budgets.device
    basis = "simulated" if device.calibrated else "simulated, uncalibrated"
    stdout.print(printable(f"Reachable in {job.source} on {device.name} ({basis})"), soft_wrap=True)
    column = max(len(measure.name) for measure, _, _ in job.ranges)
    for measure, low, high in job.ranges:
        digits = 2 if measure.unit == "ms" else 0
        budget = f", budget {measure.limit:.5g}" if math.isfinite(measure.limit) else ""
        stdout.print(f"  {measure.name:{column}}  {low:.{digits}f} to {high:.{digits}f} {measure.unit}{budget}")
    images = f"{len(job.dataset.splits['train'])} {'synthetic ' if job.dataset.synthetic else ''}images"
    minutes = math.ceil(job.estimate_seconds() / 60)
    stdout.print(f"Estimated duration: about {minutes} min for {job.settings.epochs} epochs of {images}")
