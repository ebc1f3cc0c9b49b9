"""Renders blocks as HTML, in which all outside text stays text."""

import html
import re
from collections.abc import Sequence
from itertools import groupby

from dayzero.analysis.document import (
    Block,
    Cell,
    Code,
    Column,
    Figure,
    Heading,
    Key,
    Marked,
    Notice,
    Paragraph,
    Point,
    Points,
    Table,
    text_of,
)
from dayzero.analysis.wording import printable

_LONGEST_UNBROKEN = 16


def escape(text: str) -> str:
    """Notebook viewers typeset what stands between TeX's delimiters, unless a tag comes between them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", _quote(text))


def _quote(text: str) -> str:
    return html.escape(printable(text))


def to_html(block: Block) -> str:
    match block:
        case Heading():
            anchor = re.sub(r"\W+", "-", block.text.lower()).strip("-")
            name = f' id="{anchor}"' if block.level == 2 else ""
            return f"<h{block.level}{name}>{escape(block.text)}</h{block.level}>"
        case Paragraph():
            return f"<p>{escape(block.text)}</p>"
        case Points():
            items = "\n".join(
                f"<li{_class(point.tone)}>{_point(point)}{to_html(Points(point.details))}</li>"
                for point in block.items
            )
            return f'<ul class="points">\n{items}\n</ul>' if items else ""
        case Notice():
            details = to_html(Points(block.point.details))
            return f"<aside{_class('notice', block.point.tone)}><p>{_point(block.point)}</p>{details}</aside>"
        case Code():
            caption = f'<p class="caption">{escape(block.caption)}</p>' if block.caption else ""
            return f"{caption}<pre><code>{escape(block.text.rstrip())}</code></pre>"
        case Table():
            return _captioned(block)
        case Figure():
            images = "\n".join(
                f'<img src="figures/{chart.name}.svg" alt="{_quote(chart.title)}">' for chart in block.charts
            )
            caption = f"<figcaption>{escape(block.caption)}</figcaption>"
            return f'<figure><div class="charts">\n{images}\n</div>{caption}</figure>'


def _class(*names: str) -> str:
    return f' class="{" ".join(filter(None, names))}"' if any(names) else ""


def _point(point: Point) -> str:
    return f"<strong>{escape(point.lead)}</strong> {escape(point.text)}" if point.lead else escape(point.text)


def _captioned(table: Table) -> str:
    caption = escape(table.caption)
    rows = "\n".join(_row(table, row) for row in table.rows)
    body = (
        f'<div class="scroll" tabindex="0"><table aria-label="{_quote(table.caption)}">\n'
        f"<thead>{_head(table)}</thead>\n<tbody>\n{rows}\n</tbody></table></div>"
    )
    note = f'<p class="note">{escape(table.note)}</p>' if table.note else ""
    if table.folded:
        return f"<details><summary>{caption}</summary>{body}{note}</details>"
    return f'<div class="table"><p class="caption">{caption}</p>{body}{note}</div>'


def _head(table: Table) -> str:
    titles = "".join(
        f'<th scope="col" class="{each.kind}">{_cell(each.title)}</th>' for each in table.columns
    )
    if not any(column.group for column in table.columns):
        return f"<tr>{titles}</tr>"
    groups = "".join(
        f'<th colspan="{len(list(columns))}"{_class(group and "group")}>{escape(group)}</th>'
        for group, columns in groupby(table.columns, lambda column: column.group)
    )
    return f'<tr class="groups">{groups}</tr><tr>{titles}</tr>'


def _row(table: Table, row: Sequence[Cell] | Point) -> str:
    if isinstance(row, Point):
        return f'<tr class="band"><td class="prose" colspan="{len(table.columns)}">{_point(row)}</td></tr>'
    return "<tr>" + "".join(_data(*pair) for pair in zip(table.columns, row, strict=True)) + "</tr>"


def _data(column: Column, cell: Cell) -> str:
    kind = "label" if column.kind == "name" and len(text_of(cell)) > _LONGEST_UNBROKEN else column.kind
    return f"<td{_class(kind, cell.tone if isinstance(cell, Marked) else '')}>{_cell(cell)}</td>"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Key):
        return f'<span class="key" style="background:{cell.colour}"></span>{escape(cell.label)}'
    if isinstance(cell, Marked):
        return f"<b>{escape(cell.text)}</b>" if cell.tone in ("bad", "lead") else escape(cell.text)
    return escape(cell)
