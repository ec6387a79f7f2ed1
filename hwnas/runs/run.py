"""A run's folder, which belongs to one set of settings and to one process at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.datasets import Dataset, synthetic_dataset
from hwnas.runs.files import read_record, write_record
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.settings import Settings, total_steps

_PRODUCTS = (
    "model.onnx",
    "model.npu.onnx",
    "architecture.json",
    "result.json",
    "supernet.json",
    "winner.json",
    "checkpoints",
)


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    dataset: Dataset
    device: Device
    on_progress: OnProgress

    @property
    def steps(self) -> int:
        return total_steps(self.settings, self.dataset)


def carry_out(
    work: Callable[[Run], Result],
    folder: Path,
    settings: Settings,
    dataset: Dataset,
    device: Device,
    on_progress: OnProgress | None,
) -> Result:
    """Do or continue `work` in `folder` and store its result. A finished run is only read."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Wait for it, or use another --out.") from None
    with lock:
        _claim(folder, settings)
        if not (folder / "result.json").exists():
            dataset = synthetic_dataset(folder / "data") if settings.data is None else dataset
            result = work(Run(folder, settings, dataset, device, on_progress or (lambda _: None)))
            write_record(folder / "result.json", result)
        return read_record(folder / "result.json", Result).model_copy(update={"folder": folder})


def _claim(folder: Path, settings: Settings) -> None:
    stored = folder / "settings.json"
    if stored.exists():
        if differences := read_record(stored, Settings).differences(settings):
            raise InputError(
                f"{folder} holds a run with other settings: {'; '.join(differences)}. "
                "Repeat its command to continue it, or use another --out."
            )
        return
    for name in _PRODUCTS if settings.data else (*_PRODUCTS, "data"):
        if (folder / name).exists():
            raise InputError(f"{folder} holds {name}, which this run would overwrite. Use another --out.")
    write_record(stored, settings)
