"""What a delivery is for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hardware.schema import Device
from hwnas.datasets import Dataset
from hwnas.nas.budgets import Budgets
from hwnas.runs.progress import OnProgress
from hwnas.runs.run import Run
from hwnas.runs.settings import Settings


@dataclass(frozen=True)
class Order:
    """Without a `dataset` nothing is scored, and only images that `folder` already has can calibrate a quantiser.

    Attributes:
        classes: the network's, which may be unknown and need not be the dataset's.
        pools_kib: what the bundle offers for activations and for weights, where the settings hold no such budget.
    """

    folder: Path
    settings: Settings
    budgets: Budgets
    classes: tuple[str, ...]
    dataset: Dataset | None = None
    on_progress: OnProgress = lambda _: None
    pools_kib: tuple[float | None, float | None] = (None, None)

    @classmethod
    def of(cls, run: Run, budgets: Budgets) -> Self:
        return cls(run.folder, run.settings, budgets, run.dataset.classes, run.dataset, run.on_progress)

    @property
    def device(self) -> Device:
        return self.budgets.device

    def as_run(self) -> Run:
        """For a stage that trains."""
        assert self.dataset is not None
        return Run(self.folder, self.settings, self.dataset, self.device, self.on_progress)
