"""`hwnas report`."""

from pathlib import Path
from typing import Annotated

import typer

from hwnas.cli import options
from hwnas.cli.console import stdout
from hwnas.cli.text import printable


def report(
    run: options.FinishedRun,
    baselines: Annotated[
        list[Path] | None, typer.Argument(metavar="BASELINE", help="Other runs, on the same device and dataset.")
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="DATA", help="The dataset, if it has moved.")] = None,
) -> None:
    """Draw a run's report.html again, with other runs on its chart of accuracy against latency.

    Example: hwnas report runs/cells runs/random runs/scaled runs/yolov8n
    """
    from hwnas.reports import command

    path = command.report(run, baselines=baselines or (), data=data)
    stdout.print(f"Wrote {printable(path)}", soft_wrap=True)
