"""`hwnas train`."""

from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.text import warn


def train(
    architecture: Annotated[
        str, typer.Argument(metavar="ARCHITECTURE", help="An architecture.json, or yolov8n, s, m, l or x.")
    ],
    device: options.Device,
    out: options.RunFolder,
    data: options.TrainingData = None,
    blocks: options.Blocks = None,
    input_size: options.InputSize = None,
    channels: options.Channels = None,
    nms_free: options.NmsFree = False,
    precision: options.Precision = None,
    qat: options.Qat = False,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = 16,
    seed: options.Seed = 0,
    hosts: options.Hosts = 1,
    rank: options.Rank = None,
    coordinator: options.Coordinator = None,
) -> None:
    """Train, export and verify a given architecture.

    Example: hwnas train yolov8n --data cells/ --device stm32n6 --out runs/yolov8n
    """
    arguments = dict(locals())
    from hwnas.cli.training import run_and_report, start

    settings = start("train", arguments)
    from hwnas.training.command import prepare

    job = prepare(settings)
    warn(job.warnings)
    run_and_report(job, out)
