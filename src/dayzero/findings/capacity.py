"""What the SLO searches found."""

from collections.abc import Iterator
from statistics import median_low

from dayzero.analysis.results import CaseResults
from dayzero.analysis.shapes import shape
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, finding
from dayzero.records.catalogue import metric
from dayzero.records.rounds import RoundRecord

_RATE = metric("slo_max_rate")


def _searches(study: Study) -> Iterator[tuple[CaseResults, list[RoundRecord]]]:
    """Each measured search, with those of its rounds that confirmed a rate."""
    for case in study.cases:
        if case.plan.kind == "slo" and case.accepted:
            yield case, [record for record in case.accepted if record.metrics.get(_RATE.key)]


@finding(
    "info",
    "SLO capacity.",
    "{deployment} held {rate:significant} requests/s in {case}[[ ({shape})]]"
    "[[, and missed at {missed:significant}]].",
    listed=4,
)
def slo_capacity(study: Study) -> Iterator[Values]:
    for case, _ in _searches(study):
        if rate := _typical_rate(case, _RATE.key):
            rates = {"rate": rate, "missed": _typical_rate(case, "slo_upper_rate")}
            yield case.where | rates | {"shape": shape(case.plan, with_limits=False)}


def _typical_rate(case: CaseResults, key: str) -> float | None:
    """The lower median, since no search has tried the rate between two rounds."""
    rates = [rate for record in case.accepted if (rate := record.metrics.get(key)) is not None]
    return median_low(rates) if rates else None


@finding(
    "warning",
    "No rate confirmed.",
    "In {rounds} of {total:count round} of {case}, no rate was shown to meet the SLO on {deployment}.",
    listed=2,
)
def no_rate_confirmed(study: Study) -> Iterator[Values]:
    for case, held in _searches(study):
        if rounds := len(case.accepted) - len(held):
            yield case.where | {"rounds": rounds, "total": len(case.accepted)}


@finding(
    "warning",
    "A lower bound.",
    "In {rounds} of {total:count round} of {case}, no rate that was tried missed the SLO on {deployment}.",
    advice="The capacity may be higher.",
)
def no_rate_missed(study: Study) -> Iterator[Values]:
    for case, held in _searches(study):
        searched = [record.steps for record in held if record.steps]
        if rounds := sum(all(step.outcome != "missed" for step in steps) for steps in searched):
            yield case.where | {"rounds": rounds, "total": len(case.accepted)}


@finding(
    "warning",
    "Short steps.",
    "On {deployment}, {case} was searched by short steps, which could hide an overload.",
)
def short_search(study: Study) -> Iterator[Values]:
    """Only searches of version 0.1 lack an upper rate."""
    for case, held in _searches(study):
        if any(record.steps and "slo_upper_rate" not in record.metrics for record in held):
            yield case.where
