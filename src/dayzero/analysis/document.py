"""The report as plain data. Every string is text: only the renderers know HTML and Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dayzero.analysis.wording import NONE

Tone = Literal["", "good", "bad", "warn", "lead"]
# Okabe and Ito's colours, which colour-blind readers can tell apart, and three darker ones.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#7b3294", "#8c6d31")
# Cards and processes have colours of their own, so that none is taken for a deployment.
_PART_COLOURS = ("#3b0f70", "#8c2981", "#de4968", "#fe9f6d", "#b5a300", "#5b8c00", "#1f6f6b", "#7d8ca3")
_MARKERS = "osD^vPX*"


@dataclass(frozen=True)
class Key:
    """What stands for one deployment, or one card, in every figure and table."""

    label: str
    index: int
    noun: str = "deployment"

    @property
    def colour(self) -> str:
        colours = _COLOURS if self.noun == "deployment" else _PART_COLOURS
        return colours[self.index % len(colours)]

    @property
    def marker(self) -> str:
        return _MARKERS[self.index % len(_MARKERS)]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Point:
    lead: str
    text: str
    tone: Tone = ""
    details: Sequence["Point"] = ()


@dataclass(frozen=True)
class Points:
    items: Sequence[Point]


@dataclass(frozen=True)
class Notice:
    point: Point


@dataclass(frozen=True)
class Code:
    text: str
    caption: str = ""


@dataclass(frozen=True)
class Marked:
    text: str
    tone: Tone


Cell = str | Marked | Key


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.label if isinstance(cell, Key) else cell.text


@dataclass(frozen=True)
class Column:
    title: str | Key
    kind: Literal["name", "label", "number", "prose"] = "name"
    """A short name stays on one line; a label may wrap; prose keeps its own line breaks too."""
    group: str = ""
    """A title over this column and its neighbours of the same group."""


def numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell] | Point]
    """A point stands across the whole table, over the rows that follow it."""
    note: str = ""
    folded: bool = False
    """Closed on a page until the reader opens it."""

    def trimmed(self) -> "Table":
        """Without the columns that hold no value."""
        plain = [row for row in self.rows if not isinstance(row, Point)]
        keep = [i for i in range(len(self.columns)) if any(row[i] not in ("", NONE) for row in plain)]
        rows = [row if isinstance(row, Point) else [row[i] for i in keep] for row in self.rows]
        return replace(self, columns=[self.columns[i] for i in keep], rows=rows)


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    """NaN breaks a line, so that a missing value shows as a gap."""
    y_range: tuple[float, float] | None = None
    x_range: tuple[float, float] | None = None
    label: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Series:
    key: Key
    dots: Sequence[Dot]


@dataclass(frozen=True)
class Span:
    """A stretch of a trace's time axis."""

    start: float
    end: float
    label: str
    kind: Literal["round", "failed round", "checks", "start-up"]


@dataclass(frozen=True)
class Chart:
    name: str
    """Names its files; unique in a report."""
    title: str
    kind: Literal["lines", "bars", "trace", "grid"]
    x_label: str
    y_label: str
    series: Sequence[Series] = ()
    log_x: bool = False
    categories: Sequence[str] = ()
    """Of bars, where a dot's x is its category's position; or of a grid's rows and columns."""
    spans: Sequence[Span] = ()
    limit: float | None = None
    grid: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Figure:
    """Charts that share a caption: side by side on a desk, one under another on a phone."""

    caption: str
    charts: Sequence[Chart]


Block = Heading | Paragraph | Points | Notice | Code | Table | Figure


def present(*blocks: Block | None) -> list[Block]:
    """The blocks that have something to show."""
    return [block for block in blocks if block and _content(block)]


def section(title: str, *blocks: Block | None, intro: str = "", level: int = 2) -> list[Block]:
    """Nothing at all, not even the title, when no block has something to show."""
    shown = present(*blocks)
    return present(Heading(title, level), Paragraph(intro), *shown) if shown else []


def _content(block: Block) -> object:
    match block:
        case Table():
            return block.rows
        case Figure():
            return block.charts
        case Points():
            return block.items
        case Notice():
            return block.point
        case _:
            return block.text
