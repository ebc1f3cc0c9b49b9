"""Compares the stored CSV files and recommendation.json with those that the records give.

Only the numbers and codes that a stored file has are compared. A derived text with a space is a sentence.
"""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterator

from dayzero.analysis import load
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.values import mismatch, same
from dayzero.records.layout import RECOMMENDATION, ResultsDir
from dayzero.report.files import csv_files, recommendation_file

_SENTENCE_COLUMNS = ("detail", "text")
"""These are sentences even where they have one word."""


def audit_tables(results: ResultsDir, audit: Audit, *, required: bool) -> None:
    study = load(results)
    derived = csv_files(study) | recommendation_file(study)
    if RECOMMENDATION not in derived and (results.folder / RECOMMENDATION).exists():
        audit.fail(results.folder / RECOMMENDATION, "the records give no recommendation")
    for name, text in derived.items():
        path = results.folder / name
        if not path.is_file():
            if required:
                audit.fail(path, "it is missing")
            continue
        try:
            stored = path.read_text("utf-8-sig")
            if name == RECOMMENDATION:
                problems = mismatch(json.loads(stored), json.loads(text), "the records", audit, loose=True)
            else:
                problems = list(table_problems(stored, text, audit))
        except (csv.Error, ValueError, RecursionError):
            problems = ["it is damaged"]
        audit.fail(path, *problems)
        audit.checked["recommendation" if name == RECOMMENDATION else "table"] += 1


def table_problems(stored: str, computed: str, audit: Audit) -> Iterator[str]:
    """Compare the rows of two CSV texts. Their order does not matter."""
    stated, derived = (csv.DictReader(io.StringIO(text), restval="") for text in (stored, computed))
    columns, stored_rows, rows = stated.fieldnames or (), list(stated), list(derived)
    if unknown := [column for column in columns if column not in (derived.fieldnames or ())]:
        yield f"the records give no column {unknown[0]}"
        return
    sentences = {column for row in rows for column, cell in row.items() if " " in cell}
    columns = [column for column in columns if column not in (*sentences, *_SENTENCE_COLUMNS)]
    if metrics := {row["metric"] for row in stored_rows if "metric" in row}:
        rows = [row for row in rows if row["metric"] in metrics]
    theirs = Counter(tuple(_value(row[column]) for column in columns) for row in stored_rows)
    ours = Counter(tuple(_value(row[column]) for column in columns) for row in rows)
    lacking = list((ours - theirs).elements())
    for cells in (theirs - ours).elements():
        if twin := next((other for other in lacking if _is_same_row(cells, other, audit)), None):
            lacking.remove(twin)
        else:
            yield f"it has “{','.join(map(str, cells))}”, which the records do not give"
    for cells in lacking:
        yield f"it lacks “{','.join(map(str, cells))}”, which the records give"


def _value(cell: str) -> int | float | str:
    try:
        number = int(cell) if cell.isdigit() else float(cell)
    except ValueError:
        return cell
    return cell if isinstance(number, float) and math.isnan(number) else number


def _is_same_row(one: tuple[object, ...], other: tuple[object, ...], audit: Audit) -> bool:
    pairs = zip(one, other, strict=True)
    return all(a == b if isinstance(a, str) else same(a, b, audit) for a, b in pairs)
