"""Draws a chart as PNG and SVG. Lines join measured points; nothing is smoothed or fitted."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from dayzero.analysis import fonts
from dayzero.analysis.document import Chart, Dot, Key
from dayzero.analysis.wording import grouped

# Narrow enough that its text can be read when a phone shows it whole.
_WIDTH, _HEIGHT, _LINE = 4.8, 2.9, 0.19
_INK, _FAINT, _RULE = "#1c2430", "#566070", "#e3e6ea"
_SPANS = {"round": "#dfe6ee", "failed round": "#f6c9c4", "checks": "#dcefdc", "start-up": "#f7ecd0"}
_STYLE: dict[str, Any] = {
    "font.size": 9.5, "text.color": _INK, "text.parse_math": False, "svg.hashsalt": "dayzero",
    "axes.edgecolor": "#aab2bd", "axes.labelcolor": _FAINT, "axes.axisbelow": True,
    "axes.spines.top": False, "axes.spines.right": False, "grid.color": _RULE,
    "xtick.color": _FAINT, "ytick.color": _FAINT, "xtick.labelsize": 9, "ytick.labelsize": 9,
    "legend.frameon": False, "legend.fontsize": 9, "legend.columnspacing": 1.2, "legend.handlelength": 1.6,
}  # fmt: skip


def draw(chart: Chart) -> tuple[bytes, str]:
    """The PNG and the SVG, which are the same on every build."""
    png, svg = io.BytesIO(), io.StringIO()
    with styled():
        figure = laid_out(chart)
        figure.savefig(png, format="png", metadata={"Software": None})
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return png.getvalue(), svg.getvalue()


def styled() -> AbstractContextManager[None]:
    """Our style, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _STYLE | {"font.family": list(fonts.families())}])


def laid_out(chart: Chart) -> Figure:
    layout = ConstrainedLayoutEngine()
    figure = Figure(layout=layout, dpi=160)
    FigureCanvasAgg(figure)
    axes = figure.add_subplot()
    axes.set_xlabel(fonts.drawable(chart.x_label))
    axes.set_ylabel(fonts.drawable(chart.y_label))
    height = _PAINTERS[chart.kind](axes, chart)
    title = fonts.wrapped(fonts.drawable(chart.title), 54)
    figure.suptitle(title, x=0.012, horizontalalignment="left", fontsize=10.5)
    lines = title.count("\n") + _legend(figure, chart)
    figure.set_size_inches(_WIDTH, height + lines * _LINE)
    # Laying out costs as much as drawing, so it is done once, and not again for each format.
    layout.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _legend(figure: Figure, chart: Chart) -> int:
    """Under the axes, where it covers nothing. Returns the number of its lines."""
    entries: dict[str, Artist] = {}
    for key in (series.key for series in chart.series):
        marker = "" if chart.kind == "trace" else key.marker
        line = Line2D([], [], color=key.colour, marker=marker, markersize=5)
        entries[_label(key)] = Patch(color=key.colour) if chart.kind == "bars" else line
    for kind in dict.fromkeys(span.kind for span in chart.spans):
        entries[f"{kind} "] = Patch(color=_SPANS[kind])  # the space keeps it apart from a deployment's name
    if chart.limit is not None:
        entries["limit "] = Line2D([], [], color=_INK, linestyle="--", linewidth=1)
    if not entries:
        return 0
    columns = _columns(list(map(fonts.width, entries)))
    labels = [fonts.wrapped(label, 48) for label in entries]
    figure.legend(list(entries.values()), labels, loc="outside lower center", ncols=columns)
    return math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)


def _columns(widths: Sequence[int]) -> int:
    """As many as fit across the figure. matplotlib fills them one by one, the longer ones first."""
    for columns in range(len(widths), 1, -1):
        if sum(part.max() + 6.5 for part in np.array_split(np.array(widths), columns)) <= 68:
            return columns
    return 1


def _label(key: Key) -> str:
    return fonts.drawable(key.label, f"{key.noun} {key.index + 1}")


def _tick(value: float, _position: object = None) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _arms(values: Sequence[float], ranges: Sequence[tuple[float, float] | None]) -> list[list[float]] | None:
    """How far each error bar reaches below and above its value."""
    if not any(ranges):
        return None
    pairs = [(value, each or (value, value)) for value, each in zip(values, ranges, strict=True)]
    return [[value - low for value, (low, _) in pairs], [high - value for value, (_, high) in pairs]]


def _scales(axes: Axes, chart: Chart) -> None:
    """The value axis starts at zero, so that a small difference looks small."""
    dots = [dot for series in chart.series for dot in series.dots if not math.isnan(dot.y)]
    top = max([chart.limit or 0, *((dot.y_range or (0, dot.y))[1] for dot in dots)])
    axes.set_ylim(0, top * 1.12 or 1)
    axes.grid(axis="y")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    if chart.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(_spaced(sorted({dot.x for series in chart.series for dot in series.dots})))
    else:
        right = max(
            [0, *((dot.x_range or (0, dot.x))[1] for dot in dots), *(span.end for span in chart.spans)]
        )
        axes.set_xlim(0, right * (1.01 if chart.kind == "trace" else 1.1) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    if chart.limit is not None:
        axes.axhline(chart.limit, color=_INK, linestyle="--", linewidth=1)


def _spaced(values: list[float]) -> list[float]:
    """The measured values that have room for a tick on a logarithmic axis."""
    ticks = values[:1]
    for value in values[1:]:
        if math.log(value / ticks[-1]) >= math.log(values[-1] / values[0]) / 11.5:
            ticks.append(value)
    return ticks


def _lines(axes: Axes, chart: Chart) -> float:
    for series in chart.series:
        key, dots = series.key, series.dots
        xs, ys = [dot.x for dot in dots], [dot.y for dot in dots]
        axes.errorbar(
            xs, ys, _arms(ys, [dot.y_range for dot in dots]), _arms(xs, [dot.x_range for dot in dots]),
            color=key.colour, marker=key.marker, markersize=4.5, capsize=2.5, elinewidth=1,
            linewidth=1.5 if len(chart.series) < 5 else 1,
        )  # fmt: skip
        if hollow := [dot for dot in dots if dot.hollow]:
            xs, ys = [dot.x for dot in hollow], [dot.y for dot in hollow]
            axes.plot(xs, ys, key.marker, color=key.colour, markerfacecolor="white", markersize=5.5, zorder=3)
    _scales(axes, chart)
    _name_dots(axes, [dot for series in chart.series for dot in series.dots if dot.label])
    return _HEIGHT


def _name_dots(axes: Axes, dots: Sequence[Dot]) -> None:
    """Each label once, above the highest of its dots, unless it would cover another label."""
    right, top = axes.get_xlim()[1], axes.get_ylim()[1]
    placed: list[Dot] = []
    for same in reversed(grouped(dots, lambda dot: dot.label).values()):
        dot = max(same, key=lambda each: each.y)
        if all(abs(dot.x - each.x) > right * 0.08 or abs(dot.y - each.y) > top * 0.07 for each in placed):
            placed.append(dot)
            axes.annotate(
                dot.label, (dot.x, dot.y), (-4, 4), textcoords="offset points",
                horizontalalignment="right", fontsize=8, color=_FAINT,
            )  # fmt: skip


def _bars(axes: Axes, chart: Chart) -> float:
    thickness = 0.8 / len(chart.series)
    reach = 0.0
    for position, series in enumerate(chart.series):
        places = [dot.x - 0.4 + thickness * (position + 0.5) for dot in series.dots]
        values = [dot.y for dot in series.dots]
        arms = _arms(values, [dot.y_range for dot in series.dots])
        whiskers = {"ecolor": _INK, "elinewidth": 0.8, "capsize": 1.8, "capthick": 0.8}
        axes.barh(places, values, thickness * 0.9, color=series.key.colour, xerr=arms, error_kw=whiskers)
        for place, dot in zip(places, series.dots, strict=True):
            end = (dot.y_range or (0, dot.y))[1]
            reach = max(reach, end)
            axes.annotate(
                dot.label, (end, place), (4, -0.5), textcoords="offset points", va="center", fontsize=8
            )
    names = [fonts.wrapped(fonts.drawable(name), 18) for name in chart.categories]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, reach * 1.2 or 1), ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    axes.grid(axis="x")
    row = max(0.14 * len(chart.series) + 0.09, 0.17 * max(name.count("\n") + 1 for name in names) + 0.1)
    return max(2.2 if len(names) == 1 else _HEIGHT, 1.0 + row * len(names))


def _trace(axes: Axes, chart: Chart) -> float:
    for kind, spans in grouped(chart.spans, lambda span: span.kind).items():
        stretches = [(span.start, span.end - span.start) for span in spans]
        axes.broken_barh(
            stretches, (0, 1), transform=axes.get_xaxis_transform(), facecolor=_SPANS[kind], linewidth=0
        )
    for series in chart.series:
        xs, ys = [dot.x for dot in series.dots], [dot.y for dot in series.dots]
        axes.plot(xs, ys, color=series.key.colour, linewidth=1, marker="." if len(xs) < 30 else "")
    _scales(axes, chart)
    return _HEIGHT + 0.05 * _name_spans(axes, chart)


def _name_spans(axes: Axes, chart: Chart) -> int:
    """Along the top, for as many as have room. Returns the length of the longest name."""
    gap = axes.get_xlim()[1] * 0.045
    ticks: dict[float, str] = {}
    for label, run in groupby(chart.spans, lambda span: span.label):
        spans = list(run)
        middle = (spans[0].start + spans[-1].end) / 2
        if label and all(abs(middle - other) > gap for other in ticks):
            ticks[middle] = fonts.drawable(label if len(label) < 17 else f"{label[:8]}…{label[-7:]}")
    for middle, label in ticks.items():
        axes.text(
            middle, 1.02, label, transform=axes.get_xaxis_transform(), rotation=90,
            horizontalalignment="center", verticalalignment="bottom", fontsize=7.5, color=_FAINT,
        )  # fmt: skip
    return max(map(fonts.width, ticks.values()), default=0)


def _grid(axes: Axes, chart: Chart) -> float:
    size = len(chart.categories)
    shades = [[_link_shade(link) for link in row] for row in chart.grid]
    axes.pcolormesh(shades, cmap="Blues", vmin=0, vmax=2, edgecolors="white", linewidth=1.5)
    for row, links in enumerate(chart.grid):
        for column, link in enumerate(links):
            font = min(9, 64 / size)
            axes.text(column + 0.5, row + 0.5, fonts.drawable(link), ha="center", va="center", fontsize=font)
    middles, names = [index + 0.5 for index in range(size)], list(map(fonts.drawable, chart.categories))
    axes.set_xticks(middles, [name.partition(" (")[0] for name in names], rotation=90 if size > 8 else 0)
    axes.set_yticks(middles, names)
    axes.tick_params(length=0, labelsize=7.5)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return min(4.2, 1.2 + 0.32 * size)


def _link_shade(link: str) -> float:
    """Darker is closer: a direct link, then PCIe within a NUMA node, then across nodes."""
    if link.startswith(("NV", "HCCS")):
        return 1.0
    return {"PIX": 0.7, "PXB": 0.6, "PHB": 0.5, "NODE": 0.4, "SYS": 0.2}.get(link, 0.0)


_PAINTERS: dict[str, Callable[[Axes, Chart], float]] = {
    "lines": _lines, "bars": _bars, "trace": _trace, "grid": _grid,
}  # fmt: skip
"""Each draws a kind of chart, and returns the height in inches that it needs."""
