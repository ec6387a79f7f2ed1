"""`hwnas evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from hwnas.cli.console import stdout
from hwnas.cli.options import Json
from hwnas.cli.text import printable, warn

if TYPE_CHECKING:
    from hwnas.inference.evaluation import Evaluation


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A detector, such as a run's model.onnx.")],
    data: Annotated[Path, typer.Option(metavar="PATH", help="A dataset's folder, or its yaml or json file.")],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="train, val or test. Default: val, or all of a lone COCO file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a detector on a dataset with COCO mAP. Classes match by name.

    Example: hwnas evaluate runs/bccd/model.onnx --data datasets/bccd --split test
    """
    from hwnas.inference import evaluation

    result = evaluation.evaluate(model, data, split=split)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        origin = "synthetic " if result.synthetic else ""
        stdout.print(f"Scored on {result.images} {origin}images ({result.split}).\n")
        stdout.print(_table(result))
    warn(result.warnings)


def _table(result: "Evaluation") -> Table:
    columns = (Column(name, justify="right") for name in ("boxes", "mAP50", "mAP50-95"))
    table = Table(Column("class", overflow="fold"), *columns, box=None, pad_edge=False)
    for name, scores in result.per_class.items():
        table.add_row(printable(name), str(scores.boxes), f"{scores.ap50:.3f}", f"{scores.ap50_95:.3f}")
    boxes = sum(scores.boxes for scores in result.per_class.values())
    table.add_row("all", str(boxes), f"{result.map50:.3f}", f"{result.map50_95:.3f}", style="bold")
    return table
