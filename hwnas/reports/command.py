"""Draw a finished run's report again, with other runs beside it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hardware.errors import InputError
from hwnas.adapting.record import Adaptation
from hwnas.reports.run import write_report
from hwnas.runs.finished import dataset_of, device_of, finished_run
from hwnas.runs.result import Result


def report(
    run: str | Path, *, baselines: str | Path | Iterable[str | Path] = (), data: str | Path | None = None
) -> Path:
    """Write a finished run's `report.html` again, and return its path. Nothing else is changed.

    Args:
        run: the folder of a search, a training, an adaptation or an export.
        baselines: other such folders, for the chart of accuracy against latency. They must be for the same device,
            and scored on the same validation split.
        data: where the dataset now is. Without any, there are no sample detections.
    """
    result = finished_run(Path(run))
    folders = [baselines] if isinstance(baselines, str | Path) else baselines
    others = [_comparable(finished_run(Path(folder)), result) for folder in folders]
    with suppress(InputError):  # Any other run lacks its fields.
        result = finished_run(result.folder, Adaptation)
    # A shell pattern such as runs/* names the run itself too.
    others = [other for other in others if not other.folder.samefile(result.folder)]
    return write_report(result, device_of(result), dataset_of(result, data), others)


def _comparable(other: Result, result: Result) -> Result:
    for each in (result, other):
        if each.map50_95 is None:
            raise InputError(f"{each.folder} has no scores to compare. Export it with --data, and use that folder.")
    if other.device != result.device:
        raise InputError(
            f"{other.folder} was costed on {other.device}, and {result.folder} on {result.device}. Export it with "
            f"--device {result.settings.device}, and use that folder."
        )
    if _boxes_in_val(other) != _boxes_in_val(result):
        raise InputError(
            f"{other.folder} was scored on other images than {result.folder}. Export it with that run's --data, and "
            "use that folder."
        )
    return other


def _boxes_in_val(result: Result) -> dict[str, int]:
    return {name: scores.boxes for name, scores in result.per_class.items()}
