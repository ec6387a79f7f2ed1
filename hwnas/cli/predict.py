"""`hwnas predict`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.console import stdout
from hwnas.cli.text import printable, warn


def predict(
    model: options.Detector,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE", help="Image files, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures and predictions.json.")],
    min_score: Annotated[float, typer.Option(metavar="P", help="Leave out detections that score less.")] = 0.25,
) -> None:
    """Draw a detector's boxes on pictures, and list them in predictions.json.

    Example: hwnas predict runs/cells/model.onnx photos/ --out predictions
    """
    from hwnas.inference import prediction

    result = prediction.predict(model, images, out=out, min_score=min_score)
    for item in result.images:
        counts = Counter(detection.name for detection in item.detections)
        found = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing found"
        stdout.print(printable(f"{item.picture}: {found}"), soft_wrap=True)
    warn(result.warnings)
