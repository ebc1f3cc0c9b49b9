"""Helpers for matplotlib: the report's style and colours, and the finishing of a chart for a page."""

import base64
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from PIL import Image
from rich.cells import cell_len

from dayzero.report import fonts

INK, FAINT, RULE = "#1c2430", "#566070", "#e3e6ea"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#7b3294", "#8c6d31")
"""For deployments: Okabe and Ito's colours, which colour-blind readers can tell apart, and three darker."""
PART_COLOURS = ("#3b0f70", "#8c2981", "#de4968", "#fe9f6d", "#b5a300", "#5b8c00", "#1f6f6b", "#7d8ca3")
"""For cards and processes, so that none is mistaken for a deployment."""
MARKERS = "osD^vPX*"
WIDTH, HEIGHT = 4.8, 2.9
"""In inches: narrow enough that a chart's text can be read when a phone shows it whole."""
WHISKERS = "Medians; error bars run from the lowest to the highest."
BESIDE_A_MARK: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8}
_LINE_HEIGHT = 0.19
_PALETTE_COLOURS = 64
_FONT = "font-family: 'DejaVu Sans'"
_TITLE_LETTERS, _LABEL_LETTERS, _LEGEND_LETTERS = 54, 48, 68

_STYLE: dict[str, Any] = {
    "figure.figsize": (WIDTH, HEIGHT),
    "figure.dpi": 160,
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,
    "svg.hashsalt": "dayzero",
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": FAINT,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "grid.color": RULE,
    "lines.markersize": 4.5,
    "errorbar.capsize": 2.5,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
}


def style() -> list[Any]:
    """Return the report's style for `plt.style.use`. It overrides the user's matplotlibrc."""
    return ["default", _STYLE | {"font.family": list(fonts.families())}]


def whiskers(rows: pd.DataFrame) -> Any:
    """Build `xerr` or `yerr` from the columns `median`, `min` and `max`. None if no row has a range."""
    median, low, high = (rows[name].to_numpy(float) for name in ("median", "min", "max"))
    return np.array([median - low, high - median]) if (high > low).any() else None


def from_zero(axes: Axes, which: str = "y", headroom: float = 1.12) -> None:
    """Start an axis at zero, so that a small difference looks small."""
    axis, most = (axes.yaxis, axes.dataLim.y1) if which == "y" else (axes.xaxis, axes.dataLim.x1)
    axes.set(**{f"{which}lim": (0, headroom * (most if 0 < most < math.inf else 1))})
    if which == "y":
        axes.grid(axis="y")
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    plain_ticks(axis)


def plain_ticks(axis: Axis) -> None:
    """Write 12,000 and 0.25, with no exponent."""
    axis.set_major_formatter(FuncFormatter(_format_tick))


def _format_tick(value: float, _position: object = None) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(float(f"{value:.4g}"), trim="-")


def log_x(axes: Axes, values: Iterable[float]) -> None:
    """Make the x axis logarithmic, with a tick at each of these values that has room for one."""
    ordered = sorted(set(values))
    ticks = ordered[:1]
    for value in ordered[1:]:
        if math.log(value / ticks[-1]) >= math.log(ordered[-1] / ordered[0]) / 11.5:
            ticks.append(value)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(ticks)
    plain_ticks(axes.xaxis)


def name_points(axes: Axes, points: pd.DataFrame, x: str, y: str, name: str) -> None:
    """Write each name once, above the highest of its points, unless it would cover another name."""
    right, top = axes.get_xlim()[1], axes.get_ylim()[1]
    highest = points.loc[points.groupby(name, sort=False)[y].idxmax()]
    placed: list[tuple[float, float]] = []
    for text, at_x, at_y in reversed(highest[[name, x, y]].to_numpy().tolist()):
        if not any(abs(at_x - x0) <= right * 0.08 and abs(at_y - y0) <= top * 0.07 for x0, y0 in placed):
            placed.append((at_x, at_y))
            axes.annotate(text, (at_x, at_y), (-4, 4), ha="right", color=FAINT, **BESIDE_A_MARK)


def name_rows(axes: Axes, names: Sequence[str], marks_in_a_row: int) -> None:
    """Put categories at y = 0, 1, 2… from the top down, and make the figure tall enough for them."""
    labels = [fonts.wrapped(fonts.drawable(name), 18) for name in names]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    lines = max(label.count("\n") + 1 for label in labels)
    row_height = max(0.14 * marks_in_a_row + 0.09, 0.17 * lines + 0.1)
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(max(2.2 if len(labels) == 1 else HEIGHT, 1.0 + row_height * len(labels)))


@dataclass(frozen=True)
class Chart:
    """A notebook's output: a PNG for Jupyter and the article, and an SVG for the page."""

    figure: Figure
    name: str
    """Names its files."""
    title: str

    def lay_out(self) -> None:
        """Lay the figure out once for all formats, because that costs as much as drawing it."""
        FigureCanvasAgg(self.figure)
        layout = ConstrainedLayoutEngine()
        self.figure.set_layout_engine(layout)
        layout.execute(self.figure)
        self.figure.set_layout_engine(None)

    def draw(self) -> tuple[bytes, str]:
        """The PNG and the SVG, which are the same on every build. They are small, as a report has many."""
        pixels, svg = io.BytesIO(), io.StringIO()
        with matplotlib.rc_context({"svg.hashsalt": "dayzero", "svg.fonttype": "none"}):
            self.lay_out()
            self.figure.savefig(pixels, format="png", pil_kwargs={"compress_level": 0})
            self.figure.savefig(
                svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )
        return _small_png(pixels), _small_svg(svg.getvalue())

    def _repr_mimebundle_(self, **_options: object) -> tuple[dict[str, str], dict[str, Any]]:
        png, svg = self.draw()
        about = {"kind": "chart", "name": self.name, "title": self.title, "svg": svg}
        return {"image/png": base64.b64encode(png).decode()}, {"image/png": {"width": 520}, "dayzero": about}

    def __repr__(self) -> str:
        return self.title


def _small_png(file: io.BytesIO) -> bytes:
    """Store the picture with a palette, which a chart's few colours allow."""
    image, small = Image.open(file), io.BytesIO()
    with_palette = image.convert("RGB").quantize(_PALETTE_COLOURS, Image.Quantize.MAXCOVERAGE)
    with_palette.save(small, format="png", optimize=True, dpi=image.info["dpi"])
    return small.getvalue()


def _small_svg(svg: str) -> str:
    """Drop the indents, and cut coordinates to a hundredth of a point. The texts stay as they are."""

    def shortened(tag: re.Match[str]) -> str:
        # A reader may lack the font, and Verdana is as wide.
        return re.sub(r"(?<=\d\.\d\d)\d+", "", tag[0]).replace(_FONT, f"{_FONT}, Verdana, sans-serif")

    return re.sub(r"(?m)^ +(?=<)", "", re.sub("<[^>]*>", shortened, svg))


def finished(figure: Figure, name: str) -> Chart:
    """Wrap the title, put the legend where it covers nothing, and leave out letters that no font has."""
    title = figure.get_suptitle()
    if len(figure.axes) == 1 and not title:
        title = figure.axes[0].get_title()
        figure.axes[0].set_title("")
    for axes in figure.axes:
        for text in axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts:
            text.set_text("\n".join(map(fonts.drawable, text.get_text().split("\n"))))
    wrapped = fonts.wrapped(fonts.drawable(title), _TITLE_LETTERS)
    figure.suptitle(wrapped, x=0.012, horizontalalignment="left", fontsize=10.5)
    lines = wrapped.count("\n") + _add_legend(figure)
    figure.set_figheight(figure.get_figheight() + lines * _LINE_HEIGHT)
    return Chart(figure, name, title)


def _add_legend(figure: Figure) -> int:
    """List each label once, under the axes, unless there is a legend already. Returns its number of lines."""
    if figure.legends or any(axes.get_legend() for axes in figure.axes):
        return 0
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle)
    if not entries:
        return 0
    columns = _legend_columns(list(map(cell_len, entries)))
    labels = [fonts.wrapped(fonts.drawable(label), _LABEL_LETTERS) for label in entries]
    figure.legend(list(entries.values()), labels, loc="outside lower center", ncols=columns)
    return math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)


def _legend_columns(widths: Sequence[int]) -> int:
    """Count the columns that fit across the figure. matplotlib fills them one by one, longer ones first."""
    for columns in range(len(widths), 1, -1):
        if sum(part.max() + 6.5 for part in np.array_split(np.array(widths), columns)) <= _LEGEND_LETTERS:
            return columns
    return 1
