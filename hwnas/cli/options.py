"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(metavar="NAME", help="A name from `hwnas devices`, or a TOML file.")]
InputSize = Annotated[
    str | None, typer.Option(metavar="S", help="Input size in pixels: 256, or 192x256 (height first).")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="The same seed gives the same result.")]
Space = Annotated[str | None, typer.Option(metavar="NAME", help="micro, nano, small, medium, or a TOML file.")]
Classes = Annotated[int, typer.Option(metavar="N", min=1, help="Classes that the detector tells apart.")]
Detector = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A detector, such as a run's model.onnx.")]
FinishedRun = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished search, train or adapt.")]

# Of the commands that train.
RunFolder = Annotated[
    Path, typer.Option(metavar="RUN", help="The run's folder. Repeating a command continues its run.")
]
TrainingData = Annotated[
    Path | None, typer.Option(metavar="DATA", help="A YOLO, COCO or VOC dataset. Without it, a small synthetic one.")
]
Epochs = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Passes over the data in the whole run. Default: 100, more for tiny sets."),
]
BatchSize = Annotated[int, typer.Option(metavar="N", min=2, help="Images in a step.")]
Blocks = Annotated[Path | None, typer.Option(metavar="FILE.py", help="Run this file, and use the blocks it defines.")]
Channels = Annotated[int | None, typer.Option(metavar="1|3", help="1 for an NPU graph that takes grey images.")]
NmsFree = Annotated[bool, typer.Option("--nms-free", help="Train a one-to-one head, which needs no NMS.")]
Precision = Annotated[
    str | None, typer.Option(metavar="P", help="int8, w4a8, int16, fp16, by part as head=int16, or auto.")
]
Qat = Annotated[bool, typer.Option("--qat", help="Fine-tune briefly with simulated quantisation.")]
Hosts = Annotated[
    int, typer.Option(metavar="N", min=1, help="Processes that share the run, each started with this command.")
]
Rank = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="This process among the hosts, from 0. Slurm supplies it.")
]
Coordinator = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where rank 0 listens. Slurm supplies it.")]
