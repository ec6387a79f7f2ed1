"""The look of a report's charts. Each is narrow enough to be read on a phone."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwnas.reports.page import data_url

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


class Chart(NamedTuple):
    url: str
    caption: str


@contextmanager
def new_axes(x_label: str, y_label: str) -> Iterator[Axes]:
    """Without pyplot, and whatever the user's own style is: a script's figures are left alone."""
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure().add_subplot(xlabel=x_label, ylabel=y_label)


def finished(axes: Axes, caption: str) -> Chart:
    figure, file = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    entries = axes.get_legend_handles_labels()[1]
    figure.legend(loc="outside upper center", ncols=3 if max(map(len, entries)) > 12 else 4)
    figure.savefig(file, format="svg", metadata={"Date": None})
    return Chart(data_url("image/svg+xml", file.getvalue()), caption)
