"""The attempts that are in no table: failed, interrupted, replaced, or made for earlier settings."""

from collections.abc import Iterator

from dayzero.analysis.document import Block, Cell, Column, Marked, Point, Table, section
from dayzero.analysis.plots import key
from dayzero.analysis.quantities import THROUGHPUT
from dayzero.analysis.results import Outcome, StudyResults
from dayzero.analysis.wording import brief, count, listing
from dayzero.records.base import Attempt
from dayzero.records.checks import ChecksRecord
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import INTERRUPTED


def failed_rounds(study: StudyResults) -> list[Block]:
    rows = [
        [key(study, case.deployment), f"{case.name} round {number}", *cells]
        for case in study.cases
        for number, outcome in case.rounds.items()
        for cells in _set_aside(outcome)
    ]
    intro = "None of these enters a median. A retry never removes one from the record."
    return section("Attempts that do not count", _table("Round", rows), intro=intro)


def failed_checks(study: StudyResults) -> list[Block]:
    rows = [
        [key(study, deployment.name), group, *cells]
        for deployment in study.deployments
        for group, outcome in deployment.groups.items()
        for cells in _set_aside(outcome)
    ]
    return section("Check runs that do not count", _table("Group", rows))


def _table(subject: str, rows: list[list[Cell]]) -> Table:
    names = [Column("Deployment"), Column(subject, "label"), Column("Attempt", "number"), Column("Outcome")]
    columns = [*names, Column("Cause", "prose"), Column("Since then", "label")]
    return Table("Failed, interrupted and replaced attempts", columns, rows, folded=len(rows) > 40)


def _set_aside(outcome: Outcome[RoundRecord] | Outcome[ChecksRecord]) -> Iterator[list[Cell]]:
    later = f"attempt {outcome.accepted.attempt} accepted" if outcome.accepted else "no valid result"
    for attempt in outcome.attempts:
        if not outcome.accepted or attempt.attempt != outcome.accepted.attempt:
            earlier = "" if attempt in outcome.current else "made for earlier settings"
            cause = "\n".join(filter(None, [earlier, *attempt.problems, _gave(attempt)]))
            yield [str(attempt.attempt), _state(attempt, stale=bool(earlier)), cause, later]


def _state(attempt: Attempt, *, stale: bool) -> Cell:
    if attempt.valid:
        return "stale" if stale else "set aside"
    if attempt.server_died:
        return Marked("server died", "bad")
    return Marked("interrupted" if INTERRUPTED in attempt.problems else "failed", "bad")


def _gave(attempt: RoundRecord | ChecksRecord) -> str:
    """What an attempt that was set aside had found, so that a rerun cannot bury a bad result."""
    if isinstance(attempt, ChecksRecord):
        failed = [result.check for result in attempt.results if result.status == "fail"]
        return f"{listing(failed)} had failed" if failed else "no check had failed" * attempt.valid
    throughput = attempt.metrics.get(THROUGHPUT.metric)
    return f"it had given {THROUGHPUT.amount(throughput)}" if attempt.valid and throughput else ""


def crash_findings(study: StudyResults) -> Iterator[Point]:
    for deployment in study.deployments:
        during = [name for name, each in deployment.outcomes() if any(a.server_died for a in each.current)]
        if deaths := [start.died for start in deployment.current_starts if start.died]:
            where = f", during {listing(during, 4)}" if during else ""
            text = f"{deployment.name} died or hung {count(len(deaths), 'time')}{where}: {brief(deaths[-1])}."
            yield Point("Server died.", text, "bad")
        elif during:
            yield Point("Server died.", f"{deployment.name} died during {listing(during, 4)}.", "bad")
        if errors := [start.error for start in deployment.starts if start.error]:
            share = (
                f"{len(errors)} of {len(deployment.starts)} starts" if deployment.starts[1:] else "The start"
            )
            text = (
                f"{share} of {deployment.name} failed{', last' * bool(errors[1:])} with: {brief(errors[-1])}."
            )
            yield Point("Failed start.", text, "bad" if deployment.starts[-1].error else "warn")
