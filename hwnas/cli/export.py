"""`hwnas export`."""

from pathlib import Path
from typing import Annotated

import typer

from hwnas.cli import options


def export(
    run: options.FinishedRun,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write. The run is only read.")],
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A name from `hwnas devices`, or a TOML file. Default: the run's."),
    ] = None,
    precision: options.Precision = None,
    qat: options.Qat = False,
    data: Annotated[
        Path | None, typer.Option(metavar="DATA", help="The dataset, if it has moved or the run had none.")
    ] = None,
    max_latency_ms: Annotated[float | None, typer.Option(metavar="X", help="A budget for the NPU's latency.")] = None,
    max_memory_kib: Annotated[float | None, typer.Option(metavar="X", help="A budget for activations.")] = None,
    max_weights_kib: Annotated[float | None, typer.Option(metavar="X", help="A budget for weights.")] = None,
) -> None:
    """Rebuild a run's ONNX files and vendor bundle, for the same device or another.

    Example: hwnas export runs/cells --device rk3588 --precision head=int16 --out exports/rk3588
    """
    arguments = dict(locals())
    from hwnas.cli.bars import progress_bars
    from hwnas.cli.run_summary import print_result
    from hwnas.deploy import command

    if qat:
        from hwnas.cli.process import tune_for_training

        tune_for_training()
    with progress_bars() as on_progress:
        result = command.export(**arguments, on_progress=on_progress)
    print_result(result)
