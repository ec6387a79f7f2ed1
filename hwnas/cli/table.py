"""`hwnas table`."""

from pathlib import Path
from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.console import stdout
from hwnas.cli.text import printable


def table(
    device: options.Device,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    space: options.Space = None,
    blocks: options.Blocks = None,
    input_size: options.InputSize = None,
    classes: options.Classes = 80,
) -> None:
    """Write the latency of every layer configuration that a space can contain.

    By default the space is nano, and the input size 256.

    Example: hwnas table --device ascend310 --input-size 320 --classes 3 --out ascend310.csv
    """
    from hwnas.costs import tables
    from search_spaces.blocks import load_blocks

    names = load_blocks(blocks)
    result = tables.table(device, out=out, space=space, blocks=names, input_size=input_size, classes=classes)
    name = printable(result.device) + ("" if result.calibrated else " (uncalibrated)")
    stdout.print(
        f"Wrote {result.rows} layer configurations, as modelled for {name}, to {printable(result.path)}.\n"
        "Put your own timings in latency_ms, and pass the file to hwnas search --latency-table at the same input size.",
        soft_wrap=True,
    )
