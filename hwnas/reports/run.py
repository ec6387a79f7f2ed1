"""A run's `report.html`: its sections, its sample detections, and the commands that it suggests."""

import io
import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from hardware.schema import Device
from hwnas.datasets import Dataset, Sample
from hwnas.datasets.drawing import choose_samples, class_colour
from hwnas.datasets.images import read_sample
from hwnas.datasets.shapes import Shapes
from hwnas.models.detector import Detector
from hwnas.models.predictor import KEPT_PER_CLASS, Detection, as_records
from hwnas.profiling import Profile, profile
from hwnas.reports.accuracy import threshold_sections
from hwnas.reports.charts import front_chart, training_charts
from hwnas.reports.page import Chapter, Values, data_url, page, sections
from hwnas.reports.profiles import cost_sections, network_section
from hwnas.runs.records import read_record, run_outputs
from hwnas.runs.result import CURVES, Adaptation, Result
from hwnas.runs.run import supernet_model
from hwnas.runs.settings import BUDGETS, Settings
from hwnas.tasks.detect.curves import OperatingPoint
from latency.parts import latency_by_section
from search_spaces.layout import HeadBranch, Layout

_PICTURES = 6
_SIDE_PX = 512
_MIN_SCORE = 0.25


def write_report(result: Result, device: Device, dataset: Dataset | None, baselines: Sequence[Result] = ()) -> Path:
    """Write `report.html` into the run's folder. It has only the sections for which the run has something to show."""
    costs, settings = profile(result.npu_model, device), result.settings
    scored = dataset if result.map50 is not None else None
    shown = [
        *sections(
            ("Verdict", "run.html", lambda: {"result": result, "device": device, "profile": costs}),
            ("Changes", "changes.html", lambda: {"result": result} if isinstance(result, Adaptation) else None),
        ),
        *network_section(costs, lambda: _layout_text(result)),
        *sections(
            ("Where the search moved latency", "moves.html", lambda: _latency_moves(result, costs)),
            ("Accuracy against latency", "charts.html", lambda: front_chart(result, baselines)),
            ("Across chips", "chips.html", lambda: _across_chips([result, *baselines])),
            ("Training", "charts.html", lambda: training_charts(result)),
        ),
        *cost_sections(costs, settings.max_memory_kib),
        *sections(("Classes", "classes.html", lambda: _classes(result))),
        *threshold_sections(lambda: _operating_point(result), "which the bundle uses; it was not chosen on val"),
        *sections(
            ("Detections", "pictures.html", lambda: _detections(result, scored) if scored else None),
            ("Next", "next.html", lambda: {"steps": _next_steps(result, scored)}),
            ("Settings", "settings.html", lambda: _settings_table(settings)),
        ),
    ]
    title = f"{result.folder.resolve().name} on {result.device}"
    run_outputs(result.folder).write(path := result.folder / "report.html", page(title, [Chapter(title, shown)]))
    return path


def _layout_text(result: Result) -> str:
    """The names of the block, neck and head. They are not validated, since a user's block may not be loaded."""
    path = result.folder / "architecture.json"
    layout = json.loads(path.read_bytes()).get("layout") if path.is_file() else None
    if not layout:
        return ""
    branches = [HeadBranch(**each) for each in layout.get("branches", ())]
    return f"Block, neck and head: {Layout.model_construct(**layout | {'branches': branches})}"


def _latency_moves(result: Result, costs: Profile) -> Values | None:
    if not (before := result.uniform_latency_ms):
        return None
    after = latency_by_section((layer.name, layer.latency_ms) for layer in costs.layers)
    rows = [(section, before.get(section, 0.0), after.get(section, 0.0)) for section in before | after]
    return {"rows": rows, "longest_ms": max(*before.values(), *after.values())}


def _across_chips(runs: Sequence[Result]) -> Values | None:
    return {"runs": runs} if len({run.device for run in runs}) > 1 else None


def _classes(result: Result) -> Values | None:
    quantized = result.quantized.per_class if result.quantized else {}
    return {"result": result, "quantized": quantized, "split": "val"} if result.per_class else None


def _operating_point(result: Result) -> OperatingPoint | None:
    path = result.folder / CURVES
    return read_record(path, OperatingPoint) if result.per_class and path.is_file() else None


class Picture(NamedTuple):
    sample: Sample
    url: str
    detections: tuple[Detection, ...]


def _detections(result: Result, dataset: Dataset) -> Values:
    """Detections in a few validation images. These are chosen by their labels, not by how well the model does."""
    detector = Detector(result.model).spelled_as(dataset.classes)
    labels = {name: label for label, name in enumerate(dict.fromkeys([*dataset.classes, *detector.names]))}
    shown = []
    for sample in choose_samples(dataset.with_white_level(detector.white_level).splits["val"])[:_PICTURES]:
        found = detector.detect(read_sample(sample), _MIN_SCORE, KEPT_PER_CLASS)
        records = as_records(found, detector.names)
        url = _thumbnail(sample, found.shapes, [labels[each.name] for each in records])
        shown.append(Picture(sample, url, records))
    names = {detection.name for picture in shown for detection in picture.detections}
    colours = {name: f"rgb{class_colour(label)}" for name, label in labels.items() if name in names}
    return {"pictures": shown, "colours": colours, "classes": dataset.classes, "min_score": _MIN_SCORE}


def _thumbnail(sample: Sample, shapes: Shapes | None, labels: Sequence[int]) -> str:
    image, file = read_sample(sample, shrink_to_side=_SIDE_PX), io.BytesIO()
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    if shapes:
        shapes.draw(image, labels)
    # A report is passed on, and a photograph's metadata is not meant to be.
    image.info.clear()
    image.save(file, "JPEG", quality=80)
    return data_url("image/jpeg", file.getvalue())


def _next_steps(result: Result, dataset: Dataset | None) -> dict[str, str]:
    """Suggested commands, keyed by their purpose. They run from the folder in which the run was started."""
    settings, run = result.settings, result.folder
    device = _shell("--device", settings.device)
    data = _shell("--data", settings.data) if settings.data else ""
    if not result.verified:
        return {"See what the chip makes of the file.": f"hwnas profile {_shell(result.npu_model)} {device}"}
    steps = {"Read how to compile the model with the vendor's tool.": _shell("cat", run / "deploy" / "README.md")}
    if dataset:
        image = dataset.splits["val"][0].image
        steps["Try it on a picture."] = _shell("hwnas", "predict", result.model, image, "--out", "pictures")
    elif result.map50 is not None:
        steps["Add sample detections to this page. DATA is the dataset, which has moved or changed."] = (
            f"hwnas report {_shell(run)} --data DATA"
        )
    if dataset and data and "test" in dataset.splits:
        steps["Score it on the test split."] = f"hwnas evaluate {_shell(result.model)} {data} --split test"
    if settings.max_latency_ms and ((run / "supernet.json").exists() or settings.supernet or supernet_model(run)):
        steps["Choose again from the trained supernet, if your board disagrees. MS is the time that you measured."] = (
            f"hwnas search --supernet {_shell(run)} {data + ' ' if data else ''}{device} "
            f"{_budget_flags(result)} --measured-ms MS --out runs/corrected"
        )
    return steps


def _budget_flags(result: Result) -> str:
    """The flags that a derived search must repeat, or its winner could break a budget that this one kept."""
    settings = result.settings
    given = {key: value for key in (*BUDGETS, "precision", "qat") if (value := getattr(settings, key))}
    if result.calibrated and not settings.worst_case:
        given["no_worst_case"] = True
    return " ".join(
        f"--{_flag(key)}" if value is True else _shell(f"--{_flag(key)}", _flag_value(value))
        for key, value in given.items()
    )


def _shell(*words: str | Path) -> str:
    return shlex.join(map(str, words))


def _settings_table(settings: Settings) -> Values:
    given = {
        key: value
        for key, value in asdict(settings).items()
        if key not in ("revision", "digests") and value is not None
    }
    if (settings.max_latency_ms or settings.min_fps) and not settings.worst_case:
        given["no_worst_case"] = True
    names = {"model": "from"} if settings.command == "search" else {}
    shown = {_flag(names.get(key, key)): _flag_value(value) for key, value in given.items() if value is not False}
    return {"settings": shown}


def _flag(key: str) -> str:
    return key.replace("_", "-")


def _flag_value(value: object) -> str:
    if isinstance(value, tuple):
        return ("x" if all(isinstance(item, int) for item in value) else ", ").join(map(str, value))
    return "yes" if value is True else f"{value:.10g}" if isinstance(value, float) else str(value)
