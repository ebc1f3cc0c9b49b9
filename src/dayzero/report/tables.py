"""Makes a table's block from a DataFrame.

pandas' own `Styler` and `to_markdown` pass markup through, so every table of a report comes through here.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from numbers import Real
from typing import Any

import pandas as pd

from dayzero.records.catalogue import Metric, is_metric, metric
from dayzero.report import text
from dayzero.report.blocks import Block
from dayzero.report.text import Point, Tone, class_attribute, escape_attribute, escape_html
from dayzero.wording import NONE

_MAX_UNWRAPPED_LETTERS = 16
_MAX_LABEL_COLUMNS = 3
_LABEL_TITLES = ("Case", "Group", "Check")
_BOLD_TONES = ("bad", "lead")
TONES: dict[str, Tone] = {
    **dict.fromkeys(["pass", "accepted", "met", "better"], "good"),
    **dict.fromkeys(
        ["wrong answer", "below threshold", "diverges", "fail", "warn", "missed", "worse"], "warn"
    ),
    **dict.fromkeys(
        ["serving fault", "error", "failed", "died", "server died", "interrupted", "server", "parser"], "bad"
    ),
}
"""The colour of each word in a column that says how something ended."""
_TONED_COLUMNS = {"result", "outcome", "verdict", "whose_fault"}


@dataclass(frozen=True)
class Marked:
    """A cell's text, with how it stands out."""

    text: str
    tone: Tone = ""
    colour: str = ""
    """The colour of the deployment that it names."""


@dataclass(frozen=True)
class Layout:
    """How columns are shown. Each field names columns of the frame."""

    metrics: Sequence[Metric] = ()
    """For columns named by a metric's key, where another label or unit than the catalogue's is wanted."""
    numbers: Collection[str] = ()
    """Columns of text that are aligned like numbers."""
    labels: Collection[str] = ()
    """Columns whose text may wrap."""
    prose: Collection[str] = ()
    """Columns whose text may wrap anywhere, and keeps its own line breaks."""
    band: str | None = None
    """A column of texts, each shown across the table above the rows that have it. Its first line is bold."""
    optional: Collection[str] = ()
    """Columns that are left out if they repeat one value."""
    keep_empty: bool = False
    """Whether to keep a column that has no value."""


@dataclass(frozen=True)
class _Column:
    title: Marked
    group: str
    kind: str
    cells: list[Marked]


def table(
    frame: pd.DataFrame, caption: str, colours: Mapping[str, str], layout: Layout, note: str, *, folded: bool
) -> Block:
    """Render a frame. `colours` is by deployment. An index that has a name is shown as the first columns."""
    repeated = [name for name in layout.optional if frame.reset_index()[name].nunique(dropna=False) == 1]
    bands = _bands(frame[layout.band]) if layout.band else {}
    columns = [
        _column([(None, name)], frame.index.get_level_values(level), colours, layout)
        for level, name in enumerate(frame.index.names)
        if name not in (None, *repeated)
    ]
    for position, name in enumerate(frame.columns):
        if name not in (layout.band, *repeated):
            parts: Any = name if frame.columns.nlevels > 1 else [name]
            names = list(zip(frame.columns.names, parts, strict=True))
            columns.append(_column(names, frame.iloc[:, position], colours, layout))
    if not layout.keep_empty:
        columns = [column for column in columns if any(cell.text not in ("", NONE) for cell in column.cells)]
    content = _html(columns, bands, caption) + (f'<p class="note">{escape_html(note)}</p>' if note else "")
    content = text.titled(content, caption, folded=folded)
    return Block("table", content if folded else f'<div class="table">{content}</div>', text.slug(caption))


def _bands(values: "pd.Series[Any]") -> dict[int, Point]:
    """Each band, by the position of the first row below it."""
    points = [Point(lead, rest) for lead, _, rest in (str(value).partition("\n") for value in values)]
    return {row: point for row, point in enumerate(points) if row == 0 or point != points[row - 1]}


def _column(
    names: Sequence[tuple[Hashable, Hashable]], values: Any, colours: Mapping[str, str], layout: Layout
) -> _Column:
    """Format one column. For each header level, `names` has the level's name and the column's name in it."""
    own = [str(name) for level, name in names if level != "deployment"]
    chosen = {override.key: override for override in layout.metrics}
    shown = next((chosen.get(key) or metric(key) for key in own if key in chosen or is_metric(key)), None)

    titles = []
    for level, name in names:
        if level == "deployment":
            titles.append(Marked(str(name), colour=colours.get(str(name), "")))
        else:
            titles.append(Marked(shown.title if shown and name == shown.key else _title(str(name))))
    cells = [_cell(value, shown) for value in values]
    if own == ["deployment"]:
        cells = [replace(cell, colour=colours.get(cell.text, "")) for cell in cells]
    elif _TONED_COLUMNS.intersection(own):
        cells = [replace(cell, tone=cell.tone or TONES.get(cell.text, "")) for cell in cells]

    # "deployment" stands for all the columns that are named after one.
    known_as = {str(name) for _, name in names} | {str(level) for level, _ in names}
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if known_as.intersection(layout.prose):
        kind = "prose"
    elif known_as.intersection(layout.labels):
        kind = "label"
    elif shown or is_number or known_as.intersection(layout.numbers):
        kind = "number"
    else:
        kind = "name"
    return _Column(titles[-1], " ".join(title.text for title in titles[:-1]), kind, cells)


def _title(name: str) -> str:
    """A column named like a variable, such as input_tokens, is titled "Input tokens"."""
    return name.replace("_", " ").capitalize() if name.isidentifier() and name.islower() else name


def _cell(value: Any, shown: Metric | None) -> Marked:
    if isinstance(value, Marked):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return Marked(NONE)
    if isinstance(value, Real) and shown:
        return Marked(shown.number(float(value)))
    if isinstance(value, float):
        return Marked(f"{value:.0f}" if abs(value) >= 1e5 else f"{value:g}")
    return Marked(str(value))


def _label_count(columns: Sequence[_Column], bands: Mapping[int, Point]) -> int:
    """Count the first columns that name a row, or that it takes to tell the rows of a band apart."""
    band_numbers = list(accumulate(int(row in bands) for row in range(len(columns[0].cells))))
    size = 1
    while size < min(_MAX_LABEL_COLUMNS, len(columns) - 1) and columns[size].kind != "prose":
        labels = set(zip(band_numbers, *(column.cells for column in columns[:size]), strict=True))
        is_label = columns[size].title.text in _LABEL_TITLES or len(labels) < len(band_numbers)
        if not is_label or columns[size].group:
            break
        size += 1
    return size


def _html(columns: Sequence[_Column], bands: Mapping[int, Point], caption: str) -> str:
    """A phone pins the first column, and shows the row's other labels in it, from the cell's `title`."""
    size = _label_count(columns, bands) if columns else 1
    more = [replace(column, kind=f"{column.kind} more-label") for column in columns[1:size]]
    columns = [*columns[:1], *more, *columns[size:]]
    lines = []
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if row in bands:
            band = f"<span>{text.point_html(bands[row])}</span>"
            lines.append(f'<tr class="band"><td class="prose" colspan="{len(columns)}">{band}</td></tr>')
        labels = (
            f"{column.title.text} {cell.text}" if "number" in column.kind else cell.text
            for column, cell in zip(more, cells[1:], strict=False)
        )
        first = _data_html(columns[0], cells[0], ", ".join(labels))
        lines.append(f"<tr>{first}{''.join(map(_data_html, columns[1:], cells[1:]))}</tr>")
    opening = f'<div class="scroll" tabindex="0"><table aria-label="{escape_attribute(caption)}">'
    head = f"<thead>{_head_html(columns)}</thead>"
    return "\n".join([opening, head, "<tbody>", *lines, "</tbody></table></div>"])


def _head_html(columns: Sequence[_Column]) -> str:
    titles = "".join(
        f'<th scope="col" class="{column.kind}">{_cell_html(column.title)}</th>' for column in columns
    )
    if not any(column.group for column in columns):
        return f"<tr>{titles}</tr>"
    groups = ""
    for group, members in groupby(columns, lambda column: column.group):
        style = ' class="group"' if group else ""
        groups += f'<th colspan="{len(list(members))}"{style}>{escape_html(group)}</th>'
    return f'<tr class="groups">{groups}</tr><tr>{titles}</tr>'


def _data_html(column: _Column, cell: Marked, labels: str = "") -> str:
    kind = column.kind.replace("name", "label") if len(cell.text) > _MAX_UNWRAPPED_LETTERS else column.kind
    title = f' title="{escape_attribute(labels)}"' if labels else ""
    return f"<td{class_attribute(kind, cell.tone)}{title}>{_cell_html(cell)}</td>"


def _cell_html(cell: Marked) -> str:
    words = escape_html(cell.text)
    if cell.colour:
        return f'<span class="key" style="background:{escape_attribute(cell.colour)}"></span>{words}'
    return f"<b>{words}</b>" if cell.tone in _BOLD_TONES else words
