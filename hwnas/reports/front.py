"""Accuracy against latency: a run's model beside the networks that it compared, and beside other runs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwnas.reports.charts import BLUE, BUDGET_LINE, GREY, ORANGE, PINK, PURPLE, STAR, TEAL, finished, new_axes
from hwnas.reports.page import Values
from hwnas.runs.history import read_front
from hwnas.runs.result import Result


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
    "random": Series("random baseline", "D", PURPLE),
    "scaled": Series("scaled baseline", "v", PINK),
    "original": Series("the original", "X", GREY),
    "run": Series("other runs", "s", ORANGE),
}
_THIS = Series("this model", "*", BLUE)
_SCORE_MARGIN = 0.05
"""Without it, a difference no larger than that between two seeds would fill the chart."""
_UNLIKE_SCORES = (
    "Hollow points had less training, and are scored on a held-out slice of the training split: compare them with "
    "each other, not with the solid ones, which are scored on val."
)


def front_chart(result: Result, baselines: Sequence[Result]) -> Values | None:
    others = list(dict.fromkeys(_others(result, baselines)))
    if not others or result.map50_95 is None:
        return None
    with new_axes("simulated latency, ms", "mAP50-95") as axes:
        axes.plot(result.latency_ms, result.map50_95, **STAR)
        for series in _SERIES.values():
            if own := [(mark.latency_ms, mark.map50_95) for mark in others if mark.series is series]:
                (dots,) = axes.plot(*zip(*own, strict=True), series.marker, color=series.colour, label=series.title)
                dots.set_markerfacecolor(series.colour if series.on_val else "white")
        if best := pareto_front([mark for mark in others if mark.series is _SERIES["subnet"]]):
            axes.plot(*zip(*best, strict=True), color=TEAL, linewidth=1, drawstyle="steps-post", zorder=1)
        if budget_ms := result.settings.max_latency_ms:
            axes.axvline(budget_ms, **BUDGET_LINE)
        scores = [result.map50_95, *(mark.map50_95 for mark in others)]
        axes.set_ylim(max(-0.01, min(scores) - _SCORE_MARGIN), max(scores) + _SCORE_MARGIN)
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        chart = finished(axes, "Scored on val." if all(mark.series.on_val for mark in others) else _UNLIKE_SCORES)
    marks = [Mark(_THIS, _THIS.title, result.latency_ms, result.map50_95), *others]
    return {"charts": [chart], "marks": sorted(marks, key=lambda mark: (not mark.series.on_val, -mark.map50_95))}


def pareto_front(marks: Sequence[Mark]) -> list[tuple[float, float]]:
    """Latency and score of the marks that no faster one matches, the fastest first."""
    front: list[tuple[float, float]] = []
    for mark in sorted(marks, key=lambda mark: (mark.latency_ms, -mark.map50_95)):
        if not front or mark.map50_95 > front[-1][1]:
            front.append((mark.latency_ms, mark.map50_95))
    return front


def _others(result: Result, baselines: Sequence[Result]) -> Iterator[Mark]:
    for point in read_front(result.folder):
        name = point.label if point.kind == "run" or point.kind in point.label else f"{point.kind}: {point.label}"
        yield Mark(_SERIES[point.kind], name, point.latency_ms, point.map50_95)
    if (original := result.original) and original.map50_95 is not None:
        yield Mark(_SERIES["original"], "the original", original.latency_ms, original.map50_95)
    for run in baselines:
        assert run.map50_95 is not None
        series = _SERIES.get(str(run.settings.strategy), _SERIES["run"])
        yield Mark(series, run.folder.resolve().name, run.latency_ms, run.map50_95)
