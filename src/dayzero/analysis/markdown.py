"""Renders blocks as GitHub-flavoured Markdown, in which all outside text stays text."""

import re
from collections.abc import Iterable, Sequence

from dayzero.analysis.document import (
    Block,
    Cell,
    Code,
    Column,
    Figure,
    Heading,
    Marked,
    Notice,
    Paragraph,
    Point,
    Points,
    Table,
    text_of,
)
from dayzero.analysis.wording import printable

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Markup; then an underscore that could open emphasis; then what would turn a bare address into a link.
_ACTIVE = re.compile(r"[\\`*\[\]|#$~{}@&<>]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_LIST_MARK = re.compile(r"^(\d*)([-+=.)])(?=\s|$|[-=])")


def escape(text: str) -> str:
    line = " ".join(printable(text).split())
    return _ACTIVE.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), line)


def to_markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {escape(block.text)}"
        case Paragraph():
            return _paragraph(block.text)
        case Points():
            return "\n".join(f"- {_point(point)}{_details(point, '  ')}" for point in block.items)
        case Notice():
            return f"> {_point(block.point)}{_details(block.point, '> ')}"
        case Code():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return _join([_caption(block.caption), f"{fence}\n{printable(block.text).rstrip()}\n{fence}"])
        case Table():
            return _join([_caption(block.caption), _table(block), _paragraph(block.note)])
        case Figure():
            images = (f"![{escape(chart.title)}](figures/{chart.name}.png)" for chart in block.charts)
            return _join(["\n".join(images), _paragraph(block.caption)])


def _paragraph(text: str) -> str:
    return _LIST_MARK.sub(r"\1\\\2", escape(text))


def _caption(text: str) -> str:
    return f"**{escape(text)}**" if text.strip() else ""


def _point(point: Point) -> str:
    return f"{_caption(point.lead)} {_paragraph(point.text)}".strip()


def _details(point: Point, indent: str) -> str:
    return "".join(f"\n{indent}- {_point(each)}" for each in point.details)


def _table(table: Table) -> str:
    rows = [
        [_title(column) for column in table.columns],
        ["--:" if column.kind == "number" else "---" for column in table.columns],
        *(_row(row, len(table.columns)) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(row: Sequence[Cell] | Point, width: int) -> list[str]:
    if isinstance(row, Point):
        return [_caption(row.lead), escape(row.text), *[""] * (width - 2)]
    return [_cell(cell) for cell in row]


def _title(column: Column) -> str:
    return escape(f"{text_of(column.title)} {column.group}")


def _cell(cell: Cell) -> str:
    stressed = isinstance(cell, Marked) and cell.tone in ("bad", "lead")
    return _caption(text_of(cell)) if stressed else escape(text_of(cell))


def _join(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
