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
    section,
)
from dayzero.analysis.families import Family, families, slo_limits, slo_statistic
from dayzero.analysis.plots import file_name, key, rounds_cell
from dayzero.analysis.quantities import GOODPUT, REQUEST_RATE, SLO_RATE, THROUGHPUT, Quantity, latency
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.wording import NONE, count, listing, percent
from dayzero.records.rounds import RoundRecord, Window

_COMPLETED, _FAILED = Quantity("completed", "Completed", "", 0), Quantity("failed", "Failed", "requests", 0)
_E2E, _TTFT = latency("median", "e2el"), latency("p95", "ttft")


def _numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def _rounds(case: CaseResults) -> list[tuple[int, RoundRecord]]:
    return [(number, outcome.accepted) for number, outcome in case.rounds.items() if outcome.accepted]


def slo(study: StudyResults) -> list[Block]:
    blocks = []
    for number, family in enumerate(families(study, "slo"), 1):
        rows: list[list[Cell]] = [
            [key(study, case.deployment), SLO_RATE.median(case), SLO_RATE.span(case), GOODPUT.median(case),
             THROUGHPUT.median(case), rounds_cell(case), _bound(case)]
            for case in family.cases
        ]  # fmt: skip
        titles = _numbers(SLO_RATE.title, "Range of the rounds", GOODPUT.title, THROUGHPUT.title, "Rounds")
        note = "Goodput counts the requests that each met the limits, at the highest rate within the SLO."
        table = Table(
            f"{family.name}: medians of the rounds",
            [Column("Deployment"), *titles, Column("Note", "prose")],
            rows,
            note,
        )
        caption = "Every step of every round. A hollow mark is a step that missed the SLO; the dashed line is the limit."
        charts = _slo_charts(study, family, file_name("slo", number, family.name))
        blocks += section(
            family.title, Figure(caption, charts), table.trimmed(), _steps(study, family), level=3
        )
    return section("SLO capacity", *blocks)


def _bound(case: CaseResults) -> str:
    """A search that ran into either end of its range has not found the capacity."""
    searches = [record.steps for record in case.accepted if record.steps]
    unmet = sum(not any(step.met for step in steps) for steps in searches)
    unbroken = sum(all(step.met for step in steps) for steps in searches)
    notes = [f"no rate met the SLO in {unmet} of {count(len(searches), 'round')}"] * bool(unmet)
    notes += [
        f"a lower bound, as every rate tried met the SLO in {unbroken} of {count(len(searches), 'round')}"
    ] * bool(unbroken)
    return "; ".join(notes)


def _limited(family: Family) -> dict[Quantity, float]:
    plan = family.cases[0].plan
    return {latency(slo_statistic(plan), name): limit for name, limit in slo_limits(plan).items()}


def _slo_charts(study: StudyResults, family: Family, stem: str) -> list[Chart]:
    charts = []
    limits: dict[Quantity, float | None] = {**_limited(family), GOODPUT: None}
    for quantity, limit in limits.items():
        series = []
        for case in family.cases:
            steps = [
                (step, step.metrics.get(quantity.metric)) for each in case.accepted for step in each.steps
            ]
            if dots := [
                Dot(step.rate, value, hollow=not step.met) for step, value in steps if value is not None
            ]:
                series.append(Series(key(study, case.deployment), dots))
        name, title = file_name(stem, quantity.name), f"{quantity.name} against arrival rate: {family.name}"
        if series:
            charts.append(
                Chart(name, title, "dots", "Arrival rate (req/s)", quantity.title, series, True, limit=limit)
            )
    return charts


def _steps(study: StudyResults, family: Family) -> Table:
    quantities = [*_limited(family), GOODPUT]
    rows: list[list[Cell]] = [
        [
            key(study, case.deployment), str(number), SLO_RATE.number(step.rate),
            *(each.number(step.metrics.get(each.metric)) for each in quantities),
            Marked("met", "good") if step.met else Marked("missed", "warn"), "; ".join(step.problems),
        ]
        for case in family.cases
        for number, record in _rounds(case)
        for step in record.steps
    ]  # fmt: skip
    numbers = _numbers("Round", "Rate (req/s)", *(each.title for each in quantities))
    columns = [Column("Deployment"), *numbers, Column("SLO"), Column("Problems", "prose")]
    return Table(f"{family.name}: every step of the search", columns, rows, folded=True).trimmed()


def _drift(windows: list[Window], quantity: Quantity) -> tuple[float, float] | None:
    """In the first window that has the metric, and in the last."""
    values = [value for window in windows if (value := window.metrics.get(quantity.metric))]
    return (values[0], values[-1]) if len(values) > 1 else None


def _drift_text(windows: list[Window], quantity: Quantity) -> str:
    if not (ends := _drift(windows, quantity)):
        return NONE
    change = ends[1] / ends[0] - 1
    return f"{quantity.number(ends[0])} to {quantity.amount(ends[1])} ({'+' * (change > 0)}{percent(change)})"


def soak(study: StudyResults) -> list[Block]:
    blocks = []
    quantities = (_COMPLETED, _FAILED, REQUEST_RATE, _E2E, _TTFT)
    for number, family in enumerate(families(study, "soak"), 1):
        rows: list[list[Cell]] = [
            [key(study, case.deployment), str(round_), *(each.number(record.metrics.get(each.metric)) for each in quantities),
             _drift_text(record.windows, _E2E)]
            for case in family.cases
            for round_, record in _rounds(case)
        ]  # fmt: skip
        titles = _numbers("Round", *(each.title for each in quantities), "Median E2E, first window to last")
        note = (
            "This describes the time that was observed. It proves neither longer stability nor peak capacity."
        )
        table = Table(f"{family.name}: each round", [Column("Deployment"), *titles], rows, note).trimmed()
        stem = file_name("soak", number, family.name)
        charts = [
            chart
            for each in (_E2E, _TTFT, THROUGHPUT, _FAILED)
            for chart in _over_time(study, family, each, stem)
        ]
        figure = Figure("Each mark is one window of a round, placed at the window's end.", charts)
        blocks += section(family.title, figure, table, level=3)
    return section("Soak", *blocks)


def _over_time(study: StudyResults, family: Family, quantity: Quantity, stem: str) -> list[Chart]:
    rounds = [(case, record.windows) for case in family.cases for record in case.accepted]
    unit, size = (
        ("min", 60) if any(each.end_s > 300 for _, windows in rounds for each in windows) else ("s", 1)
    )

    def dot(window: Window) -> Dot:
        value = window.metrics.get(quantity.metric)
        return Dot(window.end_s / size, math.nan if value is None else value / quantity.divisor)

    series = [
        Series(key(study, case.deployment), list(map(dot, windows)))
        for case, windows in rounds
        if any(window.metrics.get(quantity.metric) for window in windows)
    ]
    name, title = file_name(stem, quantity.name), f"{quantity.name} over the soak: {family.name}"
    return (
        [Chart(name, title, "lines", f"Time into the soak ({unit})", quantity.title, series)]
        if series
        else []
    )


def capacity_findings(study: StudyResults) -> Iterator[Point]:
    for family in families(study, "slo"):
        yield Point(f"SLO capacity of {family.title}.", " ".join(_capacity(family)))
    for family in families(study, "soak"):
        sentences, failures = [], 0.0
        for case in family.cases:
            for _, record in _rounds(case):
                done, failed = (record.metrics.get(name) or 0 for name in ("completed", "failed"))
                drift = _drift_text(record.windows, _E2E)
                moved = f"; from the first window to the last, its median E2E went from {drift}" * (
                    drift != NONE
                )
                sentences.append(
                    f"{case.deployment} failed {failed:,.0f} of {done + failed:,.0f} requests{moved}."
                )
                failures += failed
        yield Point(f"Soak {family.title}.", " ".join(sentences), "bad" if failures else "")


def _capacity(family: Family) -> Iterator[str]:
    rates = {case.deployment: stat for case in family.cases if (stat := case.stats.get(SLO_RATE.metric))}
    for case in (case for case in family.cases if case.accepted):
        note = f" ({_bound(case)})" if _bound(case) else ""
        if (stat := rates.get(case.deployment)) and stat.median:
            yield f"{case.deployment} holds the SLO up to {SLO_RATE.amount(stat.median)}{note}."
        else:
            yield f"{case.deployment} did not hold the SLO{note}."
    ranked = sorted(rates, key=lambda name: -rates[name].median)
    if len(ranked) > 1 and not rates[ranked[0]].apart_from(rates[ranked[1]]):
        yield f"Between {listing(ranked[:2])} no difference was shown beyond the rounds' ranges."
