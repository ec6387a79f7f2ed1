"""Train a given architecture from scratch."""

from dataclasses import dataclass
from pathlib import Path

from hardware.load import DeviceLike, load_device
from hardware.schema import Device
from hwnas.datasets import Dataset
from hwnas.deploy.delivery import deliver
from hwnas.nas.budgets import Budgets
from hwnas.runs.files import write_record
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.run import Run, carry_out
from hwnas.runs.settings import Settings, default_epochs, default_size, digest, identify_device, read_labels
from hwnas.training.fitting import fit
from hwnas.training.recipe import new_detector
from latency.graph.size import SizeLike, parse_size
from search_spaces.architecture import Architecture, load_architecture


def train(
    architecture: str | Path,
    data: str | Path | None = None,
    *,
    device: DeviceLike,
    out: str | Path,
    input_size: SizeLike | None = None,
    epochs: int | None = None,
    batch_size: int = 16,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Result:
    """Train, export and verify `architecture`: an `architecture.json`, or `yolov8n`, `s`, `m`, `l` or `x`.

    The other arguments are those of `search`. A stored architecture keeps its input size unless one is given.
    """
    return prepare(architecture, data, device, input_size, epochs, batch_size, seed).run(Path(out), on_progress)


@dataclass(frozen=True)
class Training:
    """A training run whose input has been checked."""

    settings: Settings
    dataset: Dataset
    device: Device
    architecture: Architecture

    def run(self, out: Path, on_progress: OnProgress | None = None) -> Result:
        return carry_out(self._work, out, self.settings, self.dataset, self.device, on_progress)

    def _work(self, run: Run) -> Result:
        write_record(run.folder / "architecture.json", self.architecture)
        network = new_detector(self.architecture.graph(), self.settings.seed)
        return deliver(run, *fit(run, network, run.steps), Budgets(self.device))


def prepare(
    architecture: str | Path,
    data: str | Path | None,
    device: DeviceLike,
    input_size: SizeLike | None,
    epochs: int | None,
    batch_size: int,
    seed: int,
) -> Training:
    chip, dataset = load_device(device), read_labels(data)
    size = None if input_size is None else parse_size(input_size)
    network = load_architecture(architecture, size, default_size(dataset), len(dataset.classes))
    device_name, device_digest = identify_device(device, chip)
    settings = Settings.checked(
        command="train",
        architecture=str(architecture),
        data=None if data is None else str(data),
        device=device_name,
        input_size=network.input_size,
        epochs=default_epochs(dataset) if epochs is None else epochs,
        batch_size=batch_size,
        seed=seed,
        digests={"data": dataset.fingerprint, "device": device_digest, "architecture": digest(repr(network.choices))},
    )
    return Training(settings, dataset, chip, network)
