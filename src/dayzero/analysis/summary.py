"""summary.csv and checks.csv, as pure functions of the records."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dayzero.analysis.results import StudyResults, as_study
from dayzero.analysis.sections.correctness import FAULT, WRONG, outcome
from dayzero.analysis.wording import printable
from dayzero.records.checks import CheckResult
from dayzero.records.layout import Results


class SummaryRow(NamedTuple):
    deployment: str
    case: str
    metric: str
    median: float
    min: float
    max: float
    rounds: int


def summary_rows(results: Results | StudyResults) -> list[SummaryRow]:
    return [
        SummaryRow(case.deployment, case.name, metric, stat.median, stat.min, stat.max, stat.rounds)
        for case in as_study(results).cases
        for metric, stat in case.stats.items()
    ]


def summary_csv(results: Results | StudyResults) -> str:
    return _csv(SummaryRow._fields, summary_rows(results))


def checks_csv(results: Results | StudyResults) -> str:
    rows = [
        (deployment, result.group, result.check, result.status, _detail(result))
        for deployment, checked in as_study(results).checks.items()
        for result in checked
    ]
    return _csv(("deployment", "group", "check", "status", "detail"), rows)


def _detail(result: CheckResult) -> str:
    """The columns are fixed, so the kind of a failure, and what a retest belongs to, lead the detail."""
    kind = outcome(result) if result.status == "fail" else ""
    leads = [f"retest of {result.retest_of}"] * bool(result.retest_of) + [kind] * (kind in (FAULT, WRONG))
    return ": ".join([*leads, result.detail])


def _csv(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """One line that a spreadsheet will not run as a formula."""
    line = " ".join(printable(text).split())
    return f"'{line}" if line.startswith(tuple("=+-@＝＋－＠")) else line
