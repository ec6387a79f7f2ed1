"""`hwnas adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.text import warn


def adapt(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="Your detector, in floats.")],
    device: options.Device,
    out: options.RunFolder,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Its dataset: to quantise and score it, and to replace slow activations."),
    ] = None,
    input_size: options.InputSize = None,
    precision: options.Precision = None,
    keep_activations: Annotated[
        bool, typer.Option("--keep-activations", help="Replace none, so that nothing is trained.")
    ] = False,
    epochs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Passes over the data to distil. Default: about 6,000 images' worth."),
    ] = None,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
) -> None:
    """Make your own detector fit a chip. Without --data, its outputs stay as they are.

    Example: hwnas adapt yolov8n.onnx --device stm32n6 --out runs/adapted
    Example: hwnas adapt yolov8n.onnx --device myriadx --data cells/ --out runs/relu
    """
    arguments = dict(locals())
    from hwnas.cli.training import start

    settings = start("adapt", arguments)
    from hwnas.adapting.command import prepare
    from hwnas.cli.adapt_summary import print_adaptation
    from hwnas.cli.bars import progress_bars
    from hwnas.cli.run_summary import print_result

    job = prepare(settings)
    warn(said := job.dataset.warnings if job.dataset else ())
    with progress_bars() as on_progress:
        result = job.run(out, on_progress)
    print_adaptation(result)
    print_result(result, said)
