"""The search, as Python programs call it."""

from collections.abc import Sequence
from pathlib import Path

from hwnas.nas.job import prepare
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.settings import Settings
from latency.graph.size import SizeLike


def search(
    data: str | Path | None = None,
    *,
    device: str | Path,
    out: str | Path,
    max_latency_ms: float | None = None,
    max_memory_kib: float | None = None,
    max_weights_kib: float | None = None,
    min_fps: float | None = None,
    on_chip: bool = False,
    worst_case: bool = False,
    latency_table: str | Path | None = None,
    space: str | Path | None = None,
    blocks: Sequence[str] | None = None,
    from_model: str | Path | None = None,
    input_size: SizeLike | None = None,
    channels: int | None = None,
    nms_free: bool = False,
    precision: str | None = None,
    qat: bool = False,
    distil: bool = False,
    strategy: str = "gradient",
    supernet: str | Path | None = None,
    measured_ms: float | None = None,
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
        max_latency_ms, max_memory_kib, max_weights_kib: budgets, of which one suffices.
        min_fps: a budget for the whole frame, with decoding and NMS on the host.
        on_chip: no activation may leave the chip.
        worst_case: hold the upper end of the latency's 90% interval to the budgets.
        latency_table: layer timings, by which the budgets must hold too.
        space: a built-in name or a TOML file. By default, the smallest built-in one that outgrows the budgets.
        blocks: names of `hwnas.block` functions, which take the place of the space's blocks.
        from_model: an ONNX detector, which becomes the space and hands down its weights.
        input_size: 256, "192x256" or (192, 256), height first. By default the search chooses.
        channels: 1 for an NPU graph that takes grey images.
        nms_free: train a one-to-one head, which needs no NMS.
        precision: `int8`, `w4a8`, `int16` or `fp16`; by part, as `head=int16`; or `auto`. By default the device's.
        qat: fine-tune briefly with simulated quantisation.
        distil: fine-tune towards the outputs of the supernet's largest network too.
        strategy: `gradient`, or one of the baselines `random` and `scaled`.
        supernet: a finished search, whose supernet is used as it is.
        measured_ms: the latency of that search's winner on a board, which corrects every estimate.
        epochs: passes over the data in the whole run.
        on_progress: called after each step with a `Progress`.

    Returns:
        The result, also where the winner failed verification: see `verified`.

    Raises:
        InputError: on bad input, or budgets that no network meets.
    """
    arguments = {name: value for name, value in locals().items() if name in Settings.model_fields}
    return prepare(Settings.of("search", model=from_model, **arguments)).run(Path(out), on_progress)
