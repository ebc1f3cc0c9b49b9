"""The attempts that were accepted, failed, were replaced or are stale, and how long they took."""

from collections.abc import Iterable, Iterator

import pandas as pd

from dayzero.analysis.results import Outcome, StudyResults
from dayzero.records.base import Attempt
from dayzero.records.catalogue import metric
from dayzero.records.checks import ChecksRecord
from dayzero.records.rounds import RoundRecord
from dayzero.records.starts import StartRecord
from dayzero.rules.durations import START, Took, with_leads
from dayzero.wording import listing

_NAMES = ["deployment", "case", "round", "group", "attempt"]
_FLAGS = ["accepted", "valid", "current"]
_COUNTS = ["accepted_attempt", "failed_requests"]
_TIMES = ["started_at", "ended_at"]


def attempts_frame(study: StudyResults) -> pd.DataFrame:
    """A row for each attempt at a round (`case`, `round`) or at a group of checks (`group`)."""
    rows = []
    for deployment in study.deployments:
        for case in deployment.cases:
            for number, measured in case.rounds.items():
                rows += [case.where | {"round": number} | row for row in _rows(measured)]
        for group, checked in deployment.groups.items():
            rows += [{"deployment": deployment.name, "group": group} | row for row in _rows(checked)]
    frame = pd.DataFrame(rows, columns=[*_NAMES, *_FLAGS, "outcome", "cause", *_COUNTS, "start", *_TIMES])
    types = dict.fromkeys(_FLAGS, "bool") | dict.fromkeys(_TIMES, "float64")
    return frame.astype(types | dict.fromkeys(["round", *_COUNTS], "Int64"))


def _rows(outcome: Outcome[RoundRecord] | Outcome[ChecksRecord]) -> Iterator[dict[str, object]]:
    accepted_attempt = outcome.accepted.attempt if outcome.accepted else None
    for attempt in outcome.attempts:
        accepted = attempt.attempt == accepted_attempt
        current = attempt in outcome.current
        causes = [
            "" if current else "made for earlier settings",
            *(problem.text for problem in attempt.problems),
            _describe_result(attempt),
        ]
        yield {
            "attempt": attempt.attempt,
            "accepted": accepted,
            "valid": attempt.valid,
            "current": current,
            "outcome": "accepted" if accepted else _outcome(attempt, current=current),
            "cause": "" if accepted else "\n".join(filter(None, causes)),
            "accepted_attempt": accepted_attempt,
            "failed_requests": attempt.metrics.get("failed") if isinstance(attempt, RoundRecord) else None,
            "start": attempt.start,
            "started_at": attempt.started_at,
            "ended_at": attempt.ended_at,
        }


def _outcome(attempt: Attempt, *, current: bool) -> str:
    if attempt.valid:
        return "set aside" if current else "stale"
    if attempt.server_died:
        return "server died"
    return "interrupted" if attempt.has("interrupted") else "failed"


def _describe_result(attempt: RoundRecord | ChecksRecord) -> str:
    """Say what an attempt had found, so that a rerun cannot hide a bad result."""
    if isinstance(attempt, ChecksRecord):
        if failed := [result.check for result in attempt.results if result.status == "fail"]:
            return f"{listing(failed)} had failed"
        return "no check had failed" if attempt.valid else ""
    throughput = attempt.metrics.get("output_throughput")
    if attempt.valid and throughput:
        return f"it had given {metric('output_throughput').amount(throughput)}"
    return ""


def durations(study: StudyResults) -> list[Took]:
    """Of the starts that served and the rounds that count, without their warm-ups."""
    spans: list[tuple[str, str, float | None, float | None]] = []
    for own in study.deployments:
        spans += [(own.name, START, start.began_at, start.ready_at) for start in own.serving_starts]
    for case in study.cases:
        spans += [(case.deployment, case.name, one.started_at, one.ended_at) for one in case.accepted]
    return [
        Took(deployment, subject, ended - began)
        for deployment, subject, began, ended in spans
        if began is not None and ended is not None
    ]


def time_spent_frame(study: StudyResults) -> pd.DataFrame:
    """Add up every start and attempt on record, also those that failed or are stale."""
    results, names = study.records, study.names
    probed = (StartRecord.read_if_whole(results.probes_file(name)) for name in names)
    starts = [*filter(None, probed), *(start for name in names for start in results.starts(name))]
    rounds = [attempt for name in names for attempt in results.attempts(name, "[!_]*") if attempt.start]
    checks = [attempt for name in names for attempt in results.attempts(name, "_checks") if attempt.start]
    probing = ((one.began_at, one.launched_at or one.ended_at) for one in starts)
    leads_s = (lead_s for _, lead_s, _ in with_leads(starts, rounds + checks))
    seconds = {
        "Probes, and verifying weights": _sum(probing),
        "Starting servers": _sum((one.launched_at, one.ready_at or one.ended_at) for one in starts),
        "Setting rounds up, with warm-ups": sum(leads_s),
        "Measuring": _sum((one.started_at, one.ended_at) for one in rounds),
        "Checks": _sum((one.started_at, one.ended_at) for one in checks),
    }
    frame = pd.DataFrame(seconds.items(), columns=["activity", "seconds"]).query("seconds > 0")
    return frame.assign(share=frame["seconds"] / frame["seconds"].sum())


def _sum(spans: Iterable[tuple[float | None, float | None]]) -> float:
    """Each span counts once, because deployments that share a start each have a copy of its record."""
    return sum((max(ended - began, 0) for began, ended in dict.fromkeys(spans) if began and ended), 0.0)
