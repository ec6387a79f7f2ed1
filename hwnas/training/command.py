"""Train a given architecture from scratch."""

from dataclasses import dataclass
from pathlib import Path

from hardware.schema import Device
from hwnas.datasets import Dataset
from hwnas.deploy.checks import require_runnable
from hwnas.deploy.delivery import deliver
from hwnas.nas.budgets import Budgets
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.run import Run, carry_out
from hwnas.runs.settings import Settings, block_digests, default_size, digest, load_inputs
from hwnas.training.fitting import fit
from hwnas.training.recipe import new_detector
from latency.graph.size import SizeLike
from search_spaces.architecture import Architecture, load_architecture


def train(
    architecture: str | Path,
    data: str | Path | None = None,
    *,
    device: str | Path,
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
    settings = Settings.of(
        "train",
        architecture=architecture,
        data=data,
        device=device,
        input_size=input_size,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
    )
    return prepare(settings).run(Path(out), on_progress)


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
        trained = fit(run, new_detector(self.architecture.graph(), run.settings.seed), run.steps)
        return deliver(run, self.architecture, trained, Budgets.of(run.settings, run.device))


def prepare(settings: Settings) -> Training:
    settings, dataset, device = load_inputs(settings)
    network = load_architecture(
        str(settings.architecture), settings.input_size, default_size(dataset), len(dataset.classes)
    )
    require_runnable(graph := network.graph(), device)
    identity = digest(repr((str(network.layout), sorted(network.choices.items()))))
    digests = {"architecture": identity} | block_digests([(network.layout, graph)])
    return Training(settings.having(digests, input_size=network.input_size), dataset, device, network)
