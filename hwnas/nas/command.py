"""The whole search: check the budgets, explore, pick, fine-tune, export and verify."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hardware.errors import InputError
from hardware.load import DeviceLike, load_device
from hwnas.datasets import Dataset
from hwnas.deploy.delivery import deliver
from hwnas.nas.budgets import Budgets, SpaceCosts
from hwnas.nas.exploration import explore
from hwnas.nas.reach import Range, corners, reachable_ranges, require_reachable
from hwnas.nas.repair import pick
from hwnas.runs.files import write_record
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.run import Run, carry_out
from hwnas.runs.settings import Settings, default_epochs, default_size, digest, identify_device, read_labels
from hwnas.training.duration import seconds_to_train
from hwnas.training.fitting import fit
from latency.graph.size import Size, SizeLike, parse_size
from latency.tables import read_table
from search_spaces.architecture import Architecture
from search_spaces.spaces import SPACES, build_space
from search_spaces.supernet.extract import extract
from search_spaces.yolov8 import DFL_BINS

_EXPLORATION_SHARE = 0.35
_HEADROOM = 1.25
"""A space suits a budget if its largest network costs this much more, so that there is something to choose."""


def search(
    data: str | Path | None = None,
    *,
    device: DeviceLike,
    out: str | Path,
    max_latency_ms: float | None = None,
    max_memory_kib: float | None = None,
    max_weights_kib: float | None = None,
    space: str | None = None,
    input_size: SizeLike | None = None,
    latency_table: str | Path | None = None,
    dfl: bool = True,
    epochs: int | None = None,
    batch_size: int = 16,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Result:
    """Find, train and export the most accurate detector that keeps the budgets on `device`.

    Args:
        data: a YOLO, COCO or Pascal VOC dataset. Without it, a small synthetic one.
        device: a shipped device's name, or a TOML file.
        out: the run's folder. The same call continues an interrupted run, and only reads a finished one.
        max_latency_ms, max_memory_kib, max_weights_kib: the budgets, of which one suffices.
        space: `micro`, `nano` or `small`; by default the smallest that outgrows the budgets.
        input_size: 256, "192x256" or (192, 256), height first.
        latency_table: layer timings, by which the latency budget must hold too.
        dfl: predict each side of a box as a distribution, and not as one number.
        epochs: passes over the data in the whole run.
        on_progress: called after each step with a `Progress`.

    Returns:
        The result, also where the winner failed verification: see `verified`.

    Raises:
        InputError: on bad input, or budgets that no network meets.
    """
    budgets = (max_latency_ms, max_memory_kib, max_weights_kib)
    job = prepare(data, device, budgets, space, input_size, latency_table, dfl, epochs, batch_size, seed)
    return job.run(Path(out), on_progress)


@dataclass(frozen=True)
class Search:
    """A search whose input has been checked, and whose budgets can be met."""

    settings: Settings
    dataset: Dataset
    costs: SpaceCosts
    ranges: list[Range]

    def estimate_seconds(self) -> float:
        """The duration of the whole run on this machine."""
        costs, settings = self.costs, self.settings
        largest = corners(costs)[1]
        likely = pick(costs, costs.option_mask * (1.0 + np.arange(costs.option_mask.shape[1])))
        graphs = [costs.space.select(costs.selection(network)) for network in (largest, likely)]
        images = (
            steps * settings.batch_size for steps in _stage_steps(settings.steps(len(self.dataset.splits["train"])))
        )
        return seconds_to_train(list(zip(graphs, images, strict=True)))

    def run(self, out: Path, on_progress: OnProgress | None = None) -> Result:
        return carry_out(self._work, out, self.settings, self.dataset, self.costs.budgets.device, on_progress)

    def _work(self, run: Run) -> Result:
        costs, (search_steps, training_steps) = self.costs, _stage_steps(run.steps)
        supernet, probabilities = explore(run, costs, search_steps)
        winner = pick(costs, probabilities)
        selection, bins = costs.selection(winner), DFL_BINS if run.settings.dfl else 1
        architecture = Architecture.selected(selection, run.settings.input_size, len(run.dataset.classes), bins)
        write_record(run.folder / "architecture.json", architecture)
        result = deliver(run, *fit(run, extract(supernet, selection), training_steps), costs.budgets)
        predicted, unrepaired = costs.predict(winner[None])[0, 0], costs.simulate(probabilities.argmax(1))[0]
        return result.model_copy(update={"predicted_latency_ms": predicted, "unrepaired_latency_ms": unrepaired})


def prepare(
    data: str | Path | None,
    device: DeviceLike,
    limits: tuple[float | None, float | None, float | None],
    space: str | None,
    input_size: SizeLike | None,
    latency_table: str | Path | None,
    dfl: bool,
    epochs: int | None,
    batch_size: int,
    seed: int,
) -> Search:
    """Everything that comes before training. `limits` are the budgets for latency, memory and weights."""
    if limits == (None, None, None):
        raise InputError("A search needs a budget. Give --max-latency-ms, --max-memory-kib or --max-weights-kib.")
    chip, dataset = load_device(device), read_labels(data)
    budgets = Budgets(chip, *limits, None if latency_table is None else read_table(latency_table))
    device_name, device_digest = identify_device(device, chip)
    digests = {"data": dataset.fingerprint, "device": device_digest}
    if latency_table is not None:
        digests["latency_table"] = digest(Path(latency_table).read_bytes())
    settings = Settings.checked(
        command="search",
        data=None if data is None else str(data),
        device=device_name,
        input_size=default_size(dataset) if input_size is None else parse_size(input_size),
        epochs=default_epochs(dataset) if epochs is None else epochs,
        batch_size=batch_size,
        seed=seed,
        dfl=dfl,
        max_latency_ms=limits[0],
        max_memory_kib=limits[1],
        max_weights_kib=limits[2],
        latency_table=None if latency_table is None else str(latency_table),
        digests=digests,
    )
    shape = (settings.input_size, len(dataset.classes), DFL_BINS if dfl else 1)
    space = space or _suitable_space(budgets, *shape)
    costs = SpaceCosts(build_space(space, chip, *shape), budgets)
    ranges = reachable_ranges(costs)
    require_reachable(costs, ranges, space)
    return Search(settings.model_copy(update={"space": space}), dataset, costs, ranges)


def _suitable_space(budgets: Budgets, size: Size, classes: int, box_bins: int) -> str:
    """The smallest space that outgrows a budget, or the one before it if this one has nothing that fits."""
    suitable = next(iter(SPACES))
    for name in SPACES:
        space = build_space(name, budgets.device, size, classes, box_bins)
        smallest, largest = (
            (budgets.simulate(space.select({c.name: c.options[end] for c in space.choices})) / budgets.limits).max()
            for end in (0, -1)
        )
        if smallest <= 1:
            suitable = name
        if largest >= _HEADROOM:
            break
    return suitable


def _stage_steps(steps: int) -> tuple[int, int]:
    """The steps for the supernet and for fine-tuning."""
    exploration = max(1, round(_EXPLORATION_SHARE * steps))
    return exploration, max(1, steps - exploration)
