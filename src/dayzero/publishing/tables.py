"""Compares a stored CSV file with the computed one, though another version may have written it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

from dayzero.publishing.last_digits import same_but_for_last_digits

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_PROSE_COLUMNS = {"detail"}


def table_problems(name: str, stored: str, computed: str) -> Iterator[str]:
    """Compare the rows of two CSV texts, on the columns that the stored one has. Order does not matter."""
    try:
        columns, stored_rows = _read(stored)
    except csv.Error:
        yield f"{name} is damaged"
        return
    known_columns, computed_rows = _read(computed)
    if unknown := [column for column in columns if column not in known_columns]:
        yield f"{name}: the records give no column {unknown[0]}"
        return
    theirs = Counter(_values(row, columns) for row in stored_rows)
    ours = Counter(_values(row, columns) for row in computed_rows)
    lacking = list((ours - theirs).elements())
    for row in (theirs - ours).elements():
        if twin := next((other for other in lacking if all(map(same_but_for_last_digits, row, other))), None):
            lacking.remove(twin)
        else:
            yield f"{name}: it has “{','.join(row)}”, which the records do not give"
    for row in lacking:
        yield f"{name}: it lacks “{','.join(row)}”, which the records give"


def _read(text: str) -> tuple[list[str], list[dict[str, str]]]:
    reader = csv.DictReader(io.StringIO(text), restval="")
    return list(reader.fieldnames or ()), list(reader)


def _values(row: dict[str, str], columns: list[str]) -> tuple[str, ...]:
    return tuple(_value(column, row[column]) for column in columns)


def _value(column: str, cell: str) -> str:
    """Normalise a cell. Only the numbers of a sentence are compared, and 3.0 equals 3."""
    if column in _PROSE_COLUMNS:
        return " ".join(_NUMBER.findall(cell))
    return cell.removesuffix(".0")
