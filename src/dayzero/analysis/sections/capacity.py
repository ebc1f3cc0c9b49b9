"""Open-loop capacity: the SLO search and the soak."""

import math
from collections.abc import Iterator

from dayzero.analysis.document import (
    Block,
    Cell,
    Chart,
    Column,
    Dot,
    Figure,
    Marked,
    Point,
    Series,
    Table,
    numbers,
    section,
)
from dayzero.analysis.families import Family, contest, families, slo_limits, slo_statistic
from dayzero.analysis.plots import bars, file_name, key, rounds_cell
from dayzero.analysis.quantities import GOODPUT, REQUEST_RATE, SLO_RATE, THROUGHPUT, Quantity, latency
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.wording import NONE, across, count, grouped, listing, percent
from dayzero.records.rounds import RoundRecord, Window

_COMPLETED, _FAILED = Quantity("completed", "Completed", "", 0), Quantity("failed", "Failed requests", "", 0)
_E2E, _TTFT = Quantity("median_e2el_ms", "Median E2E", "ms", 1), latency("p95", "ttft")
_DRIFTS = {"ttft_drift_ratio": "TTFT", "tpot_drift_ratio": "TPOT", "e2el_drift_ratio": "E2E"}


def _rounds(family: Family) -> list[tuple[str, int, RoundRecord]]:
    return [
        (case.deployment, number, outcome.accepted)
        for case in family.cases
        for number, outcome in case.rounds.items()
        if outcome.accepted
    ]


def slo(study: StudyResults) -> list[Block]:
    caption = (
        "The bars are medians of the rounds, with their range. Each line is one round, through every rate "
        "that it tried; a hollow mark missed the SLO."
    )
    blocks = []
    for number, family in enumerate(families(study, "slo"), 1):
        stem = file_name("slo", number, family.name)
        rates = {"": {case.deployment: case.stats.get(SLO_RATE.metric) for case in family.cases}}
        charts = [
            *bars(study, stem, f"SLO capacity: {family.name}", SLO_RATE, rates),
            *_searches(study, family, stem),
        ]
        tables = _capacities(study, family), _steps(study, family)
        blocks += section(family.title, Figure(caption, charts), *tables, level=3)
    return section("SLO capacity", *blocks)


def _capacities(study: StudyResults, family: Family) -> Table:
    rows: list[list[Cell]] = [
        [
            key(study, case.deployment), SLO_RATE.median(case), SLO_RATE.span(case), GOODPUT.median(case),
            THROUGHPUT.median(case), rounds_cell(case), _bound(case),
        ]
        for case in family.cases
    ]  # fmt: skip
    titles = numbers(SLO_RATE.title, "Range of the rounds", GOODPUT.title, THROUGHPUT.title, "Rounds")
    note = (
        "Goodput counts the requests that each met the limits. It and the throughput are those of the "
        "highest rate within the SLO, or of the lowest rate tried where none was."
    )
    columns = [Column("Deployment"), *titles, Column("Note", "prose")]
    return Table(f"{family.name}: medians of the rounds", columns, rows, note).trimmed()


def _bound(case: CaseResults) -> str:
    """A search that ran into either end of its range has not found the capacity."""
    searches = [[step.met for step in record.steps] for record in case.accepted if record.steps]
    ends = {
        "no rate met the SLO": sum(not any(met) for met in searches),
        "a lower bound, since every rate tried met the SLO": sum(map(all, searches)),
    }
    return "; ".join(f"{text} in {n} of {count(len(searches), 'round')}" for text, n in ends.items() if n)


def _limited(family: Family) -> dict[Quantity, float]:
    plan = family.cases[0].plan
    return {latency(slo_statistic(plan), name): limit for name, limit in slo_limits(plan).items()}


def _searches(study: StudyResults, family: Family, stem: str) -> Iterator[Chart]:
    limits: dict[Quantity, float | None] = {**_limited(family), GOODPUT: None}
    for quantity, limit in limits.items():
        series = []
        for name, _, record in _rounds(family):
            steps = ((step, step.metrics.get(quantity.metric)) for step in record.steps)
            dots = [Dot(step.rate, value, hollow=not step.met) for step, value in steps if value is not None]
            if dots:
                series.append(Series(key(study, name), sorted(dots, key=lambda dot: dot.x)))
        if series:
            yield Chart(
                file_name(stem, quantity.name), f"{quantity.name} against arrival rate: {family.name}",
                "lines", "Arrival rate (req/s)", quantity.title, series, log_x=True, limit=limit,
            )  # fmt: skip


def _steps(study: StudyResults, family: Family) -> Table:
    quantities = [*_limited(family), GOODPUT]
    rows: list[list[Cell]] = [
        [
            key(study, name), str(number), SLO_RATE.number(step.rate),
            *(each.number(step.metrics.get(each.metric)) for each in quantities),
            Marked("met", "good") if step.met else Marked("missed", "warn"), "; ".join(step.problems),
        ]
        for name, number, record in _rounds(family)
        for step in record.steps
    ]  # fmt: skip
    titles = numbers("Round", "Rate (req/s)", *(each.title for each in quantities))
    columns = [Column("Deployment"), *titles, Column("SLO"), Column("Why", "prose")]
    return Table(f"{family.name}: every step of the search", columns, rows, folded=True).trimmed()


def soak(study: StudyResults) -> list[Block]:
    blocks = []
    for number, family in enumerate(families(study, "soak"), 1):
        stem = file_name("soak", number, family.name)
        quantities = (each.fitted(family.cases) for each in (_E2E, _TTFT, THROUGHPUT, _FAILED))
        charts = [chart for each in quantities for chart in _over_time(study, family, each, stem)]
        figure = Figure("Each mark sums up the requests sent since the mark before it.", charts)
        blocks += section(family.title, figure, _totals(study, family), _drift(study, family), level=3)
    intro = (
        "A soak describes the time that was observed. It proves neither longer stability nor peak capacity."
    )
    return section("Soak", *blocks, intro=intro)


def _totals(study: StudyResults, family: Family) -> Table:
    quantities = [each.fitted(family.cases) for each in (_COMPLETED, _FAILED, REQUEST_RATE, _E2E, _TTFT)]
    rows: list[list[Cell]] = [
        [key(study, name), kind, *(each.number(metrics.get(each.metric)) for each in quantities), str(number)]
        for name, number, record in _rounds(family)
        for kind, metrics in [("all", record.metrics), *record.kinds.items()]
    ]
    columns = [Column("Deployment"), Column("Requests"), *numbers(*(q.title for q in quantities), "Round")]
    return Table(f"{family.name}: the whole soak", columns, rows).trimmed()


def _signed(ratio: float | None) -> str:
    return NONE if ratio is None else "+" * (ratio > 0) + percent(ratio)


def _drift(study: StudyResults, family: Family) -> Table:
    rows: list[list[Cell]] = [
        [key(study, name), *(_signed(record.metrics.get(metric)) for metric in _DRIFTS), str(number)]
        for name, number, record in _rounds(family)
        if any(record.metrics.get(metric) is not None for metric in _DRIFTS)
    ]
    columns = [Column("Deployment"), *numbers(*(f"Median {name}" for name in _DRIFTS.values()), "Round")]
    note = "The last third of the soak against the first, for its most common kind of request."
    return Table(f"{family.name}: drift", columns, rows, note).trimmed()


def _over_time(study: StudyResults, family: Family, quantity: Quantity, stem: str) -> Iterator[Chart]:
    rounds = [(name, record.windows) for name, _, record in _rounds(family)]
    unit, size = ("min", 60) if any(each.end_s > 300 for _, own in rounds for each in own) else ("s", 1)

    def dot(window: Window) -> Dot:
        value = window.metrics.get(quantity.metric)
        return Dot(window.end_s / size, math.nan if value is None else value / quantity.divisor)

    if any(window.metrics.get(quantity.metric) for _, windows in rounds for window in windows):
        yield Chart(
            file_name(stem, quantity.name), f"{quantity.name} over the soak: {family.name}", "lines",
            f"Time into the soak ({unit})", quantity.title,
            [Series(key(study, name), list(map(dot, windows))) for name, windows in rounds],
        )  # fmt: skip


def capacity_findings(study: StudyResults) -> Iterator[Point]:
    for family in families(study, "slo"):
        if text := " ".join(_capacity_sentences(family)):
            yield Point("SLO capacity.", text)
    for family in families(study, "soak"):
        yield _soak_finding(family)


def _capacity_sentences(family: Family) -> Iterator[str]:
    if rates := SLO_RATE.medians(family.cases):
        yield f"For {family.title}, the highest rate that holds is {across(rates, SLO_RATE.amount)}."
    for note, cases in grouped(filter(_bound, family.cases), _bound).items():
        yield f"On {listing(case.deployment for case in cases)}: {note}."
    if (result := contest(family.cases, SLO_RATE)) and not result.shown:
        yield "Between the leaders, no difference was shown beyond the rounds' ranges."


def _soak_finding(family: Family) -> Point:
    failed: dict[str, float] = {}
    sent = 0.0
    for name, _, record in _rounds(family):
        failed[name] = failed.get(name, 0) + (record.metrics.get("failed") or 0)
        sent += sum(record.metrics.get(metric) or 0 for metric in ("completed", "failed"))
    failing = [f"{number:,.0f} on {name}" for name, number in failed.items() if number]
    outcome = f"{sum(failed.values()):,.0f} failed ({listing(failing)})" if failing else "none failed"
    text = f"Of the {sent:,.0f} requests of {family.title}, {outcome}."
    drift = Quantity("e2el_drift_ratio", "Drift", "", 2).medians(family.cases)
    if drift:
        text += f" Between the first third and the last, the drift of median E2E is {across(drift, _signed)}."
    return Point("Soak.", text, "bad" if failing else "")
