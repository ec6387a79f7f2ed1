"""A run's charts: accuracy against latency, its training, and precision against recall."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwnas.reports.page import Values, data_url
from hwnas.runs.history import History, StageHistory, read_front
from hwnas.runs.records import read_record
from hwnas.runs.result import Result
from hwnas.tasks.detect.curves import OperatingPoint

BLUE, TEAL, ORANGE, PURPLE, PINK, GREY, INK = (
    "#2563c9",
    "#12968a",
    "#e8701a",
    "#8250c8",
    "#d95b9b",
    "#8b96a5",
    "#17212e",
)
STAR: dict[str, Any] = {"label": "this model", "color": BLUE, "marker": "*", "markersize": 13, "linestyle": ""}
BUDGET_LINE: dict[str, Any] = {"label": "budget", "color": INK, "linestyle": "--", "linewidth": 1, "zorder": 1}
_STYLE = {
    "figure.figsize": (4.6, 3.1),
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ecf1",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "text.parse_math": False,
    "svg.hashsalt": "hwnas",
}

_SMOOTHED_POINTS = 9


class Chart(NamedTuple):
    url: str
    caption: str


@contextmanager
def _new_axes(x_label: str, y_label: str) -> Iterator[Axes]:
    """Axes narrow enough for a phone. They bypass pyplot, so that a script's own figures and style are untouched."""
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure().add_subplot(xlabel=x_label, ylabel=y_label)


def _to_chart(axes: Axes, caption: str) -> Chart:
    figure, file = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    entries = axes.get_legend_handles_labels()[1]
    figure.legend(loc="outside upper center", ncols=3 if max(map(len, entries)) > 12 else 4)
    figure.savefig(file, format="svg", metadata={"Date": None})
    return Chart(data_url("image/svg+xml", file.getvalue()), caption)


class Series(NamedTuple):
    title: str
    marker: str
    colour: str
    on_val: bool = True


class Mark(NamedTuple):
    series: Series
    name: str
    latency_ms: float
    map50_95: float


# By the kind of a stored point, or the strategy of a baseline.
_SERIES = {
    "subnet": Series("subnets, untuned", "o", TEAL, on_val=False),
    "trial": Series("short trials", "^", GREY, on_val=False),
    "uniform": Series("uniform baseline", "P", INK),
    "random": Series("random baseline", "D", PURPLE),
    "scaled": Series("scaled baseline", "v", PINK),
    "original": Series("the original", "X", GREY),
    "run": Series("other runs", "s", ORANGE),
}
_THIS = Series("this model", "*", BLUE)
_CHIP_LOOKS = [(marker, colour) for marker in "hp<" for colour in (TEAL, PURPLE, PINK, ORANGE, INK)]
_SCORE_MARGIN = 0.05
"""Room above and below the scores, so that a difference as small as seed noise does not fill the chart."""
_UNLIKE_SCORES = (
    "Hollow points had less training, and are scored on a held-out slice of the training split: compare them with "
    "each other, not with the solid ones, which are scored on val."
)


def front_chart(result: Result, baselines: Sequence[Result]) -> Values | None:
    others = list(dict.fromkeys(_other_marks(result, baselines)))
    if not others or result.map50_95 is None:
        return None
    kind = f"{result.shape_scores.metric} " if result.shape_scores else ""
    with _new_axes("simulated latency, ms", f"{kind}mAP50-95") as axes:
        axes.plot(result.latency_ms, result.fitness, **STAR)
        for series in dict.fromkeys([*_SERIES.values(), *(mark.series for mark in others)]):
            if own := [(mark.latency_ms, mark.map50_95) for mark in others if mark.series == series]:
                (dots,) = axes.plot(*zip(*own, strict=True), series.marker, color=series.colour, label=series.title)
                dots.set_markerfacecolor(series.colour if series.on_val else "white")
        if best := pareto_front([mark for mark in others if mark.series is _SERIES["subnet"]]):
            axes.plot(*zip(*best, strict=True), color=TEAL, linewidth=1, drawstyle="steps-post", zorder=1)
        if budget_ms := result.settings.max_latency_ms:
            axes.axvline(budget_ms, **BUDGET_LINE)
        scores = [result.fitness, *(mark.map50_95 for mark in others)]
        axes.set_ylim(max(-0.01, min(scores) - _SCORE_MARGIN), max(scores) + _SCORE_MARGIN)
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        chart = _to_chart(axes, "Scored on val." if all(mark.series.on_val for mark in others) else _UNLIKE_SCORES)
    marks = [Mark(_THIS, _THIS.title, result.latency_ms, result.fitness), *others]
    return {"charts": [chart], "marks": sorted(marks, key=lambda mark: (not mark.series.on_val, -mark.map50_95))}


def pareto_front(marks: Sequence[Mark]) -> list[tuple[float, float]]:
    """Latency and score of each mark that scores higher than all faster ones, the fastest first."""
    front: list[tuple[float, float]] = []
    for mark in sorted(marks, key=lambda mark: (mark.latency_ms, -mark.map50_95)):
        if not front or mark.map50_95 > front[-1][1]:
            front.append((mark.latency_ms, mark.map50_95))
    return front


def _other_marks(result: Result, baselines: Sequence[Result]) -> Iterator[Mark]:
    for point in read_front(result.folder):
        name = point.label if point.kind == "run" or point.kind in point.label else f"{point.kind}: {point.label}"
        yield Mark(_SERIES[point.kind], name, point.latency_ms, point.map50_95)
    if (original := result.original) and original.map50_95 is not None:
        yield Mark(_SERIES["original"], "the original", original.latency_ms, original.fitness)
    chips = dict.fromkeys(run.device for run in baselines if run.device != result.device)
    on_chip = {chip: Series(f"on {chip}", *look) for chip, look in zip(chips, cycle(_CHIP_LOOKS))}
    for run in baselines:
        assert run.map50_95 is not None
        series = on_chip.get(run.device) or _SERIES.get(str(run.settings.strategy), _SERIES["run"])
        yield Mark(series, run.folder.resolve().name, run.latency_ms, run.fitness)


def training_charts(result: Result) -> Values | None:
    path = result.folder / "history.json"
    stages = read_record(path, History).stages if path.exists() else {}
    if not stages:
        return None
    searches = [curve for curve in stages.values() if curve.latency_ms]
    charts = [*(_latency_chart(curve, result) for curve in searches[-1:]), _loss_chart(stages)]
    charts += [_validation_chart(stage, curve) for stage, curve in stages.items() if curve.val_steps]
    return {"charts": charts, "marks": []}


def _validation_chart(stage: str, curve: StageHistory) -> Chart:
    with _new_axes(f"step of the stage {stage}", "score on val") as axes:
        axes.plot(curve.val_steps, curve.val_map50, ".-", color=TEAL, label="mAP50")
        axes.plot(curve.val_steps, curve.val_map50_95, ".-", color=BLUE, label="mAP50-95")
        axes.set(xlim=(0, None), ylim=(0, None))
        return _to_chart(axes, "Scores during training, on a fixed sample of val. Nothing was chosen by them.")


def _latency_chart(curve: StageHistory, result: Result) -> Chart:
    worst_case = result.settings.worst_case and result.latency_high_ms
    with _new_axes("step of the search", "worst-case latency, ms" if worst_case else "latency, ms") as axes:
        steps = curve.steps[-len(curve.latency_ms) :]
        axes.plot(steps, curve.latency_ms, color=TEAL, label="expected")
        if budget_ms := result.settings.max_latency_ms:
            axes.axhline(budget_ms, **BUDGET_LINE)
        axes.plot(steps[-1], worst_case or result.latency_ms, **STAR)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        return _to_chart(axes, "The latency that the search had come down to at each step.")


def _loss_chart(stages: dict[str, StageHistory]) -> Chart:
    with _new_axes("step of the run", "training loss") as axes:
        done, colours = 0, iter((BLUE, TEAL, ORANGE, INK) * len(stages))
        labelled = set()
        for stage, curve in stages.items():
            label, colour = ("trials", GREY) if stage.startswith("trial") else (stage, next(colours))
            steps = done + np.array(curve.steps)
            axes.plot(steps, _smoothed(curve.loss), color=colour, label=None if label in labelled else label)
            done = steps[-1]
            labelled.add(label)
        axes.set_ylim(bottom=0)
        return _to_chart(axes, "Each stage's loss, smoothed.")


def _smoothed(values: Sequence[float]) -> np.ndarray:
    """The mean of each value and the few before it."""
    window = np.ones(_SMOOTHED_POINTS)
    return (np.convolve(values, window) / np.convolve(np.ones(len(values)), window))[: len(values)]


def threshold_charts(point: OperatingPoint) -> Values:
    return {"charts": [_rates_chart(point), _precision_recall_chart(point)], "marks": []}


def _rates_chart(point: OperatingPoint) -> Chart:
    curves = point.curves
    with _new_axes("score threshold", "mean over the classes") as axes:
        axes.plot(curves.min_scores, curves.precision, color=TEAL, label="precision")
        axes.plot(curves.min_scores, curves.recall, color=ORANGE, label="recall")
        axes.plot(curves.min_scores, curves.f1, color=BLUE, label="F1", linewidth=2)
        axes.axvline(point.min_score, **BUDGET_LINE).set_label("threshold")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        return _to_chart(axes, "Precision drops at the right, where a class is left without any detection.")


def _precision_recall_chart(point: OperatingPoint) -> Chart:
    by_class, colours = point.curves.precision_by_recall, (TEAL, ORANGE, PURPLE, PINK, "#d6a000", INK, GREY)
    recall, named = np.linspace(0, 1, 101), len(by_class) <= len(colours)
    with _new_axes("recall", "precision") as axes:
        for index, (name, precision) in enumerate(by_class.items()):
            colour, label = (colours[index], _legend_name(index, name)) if named else ("#c9d0d9", None)
            axes.plot(recall, precision, linewidth=1, color=colour, label=label)
        mean = np.mean(list(by_class.values()) or [(0.0,) * len(recall)], axis=0)
        axes.plot(recall, mean, color=BLUE, linewidth=2.5, label="mean")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        return _to_chart(axes, "Each class's best precision at each recall. The area below its curve is its AP50.")


def _legend_name(row: int, name: str) -> str:
    """The font lacks most scripts, and a legend skips a label that begins with an underscore."""
    return name[:18] if name.isascii() and name.isprintable() and name[:1] != "_" else f"row {row + 1}"
