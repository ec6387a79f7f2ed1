"""hwnas train"""

from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.console import stderr


def train(
    architecture: Annotated[str, typer.Argument(help="An architecture.json, or yolov8n, s, m, l or x.")],
    device: options.Device,
    out: options.RunFolder,
    data: options.TrainingData = None,
    input_size: options.InputSize = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
) -> None:
    """Train, export and verify a given architecture.

    Example: hwnas train yolov8n --data cells/ --device stm32n6 --out runs/yolov8n
    """
    from hwnas.cli.bars import progress_bars
    from hwnas.cli.process import tune_for_training
    from hwnas.cli.verdict import print_verdict

    tune_for_training()
    from hwnas.training.command import prepare

    job = prepare(architecture, data, device, input_size, epochs, batch_size, seed)
    for warning in job.dataset.warnings:
        stderr.print(f"warning: {warning}", soft_wrap=True)
    with progress_bars() as on_progress:
        result = job.run(out, on_progress)
    print_verdict(result)
