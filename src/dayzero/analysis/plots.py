"""Turns cases into charts and tables: medians of the rounds, with bars from least to greatest."""

import math
from collections.abc import Mapping, Sequence

from dayzero.analysis.document import Cell, Chart, Column, Dot, Key, Marked, Series, Table
from dayzero.analysis.families import Family, contest, load_name, matchups
from dayzero.analysis.quantities import Quantity
from dayzero.analysis.results import CaseResults, Stat, StudyResults
from dayzero.analysis.wording import NONE, grouped

BARS_NOTE = "Medians of the rounds; error bars run from the lowest round to the highest."
_NOTES = {
    "lead": "Bold marks the best median, where its rounds' range is clear of every other deployment's.",
    "warn": "† marks a median of fewer rounds than were planned.",
}


def key(study: StudyResults, deployment: str) -> Key:
    return Key(deployment, study.names.index(deployment))


def file_name(*parts: object) -> str:
    """Safe in any address and on any file system; callers add a number to keep it unique."""
    text = "-".join(map(str, parts)).lower()
    return "-".join("".join(c if c.isascii() and c.isalnum() else " " for c in text).split())


def dot(x: float, stat: Stat | None, quantity: Quantity, label: str = "") -> Dot:
    if stat is None:
        return Dot(x, math.nan)
    reach = (stat.min / quantity.divisor, stat.max / quantity.divisor)
    return Dot(x, stat.median / quantity.divisor, reach if stat.rounds > 1 else None, label=label)


def against_load(study: StudyResults, family: Family, quantity: Quantity, stem: str) -> list[Chart]:
    """Lines over a sweep, else bars; no chart when no case has the metric."""
    if not family.is_sweep:
        return family_bars(study, family, quantity, stem)
    quantity = quantity.fitted(family.cases)
    series = [
        Series(key(study, name), [dot(family.load(c), c.stats.get(quantity.metric), quantity) for c in cases])
        for name, cases in family.by_deployment().items()
        if any(quantity.metric in case.stats for case in cases)
    ]
    name, title = file_name(stem, quantity.name), f"{quantity.name}: {family.title}"
    return [Chart(name, title, "lines", family.axis, quantity.title, series, log_x=True)] if series else []


def family_bars(study: StudyResults, family: Family, quantity: Quantity, stem: str) -> list[Chart]:
    rows = matchups(sorted(family.cases, key=family.load))
    loads = [load_name(cases[0].plan) for cases in rows.values()]
    labels = loads if all(loads) and len(set(loads)) == len(loads) else list(rows)
    stats = {
        label: {case.deployment: case.stats.get(quantity.metric) for case in cases}
        for label, cases in zip(labels, rows.values(), strict=True)
    }
    title = f"{quantity.name}: {family.title}"
    return bars(study, file_name(stem, quantity.name), title, quantity.fitted(family.cases), stats)


def bars(
    study: StudyResults,
    name: str,
    title: str,
    quantity: Quantity,
    stats: Mapping[str, Mapping[str, Stat | None]],
) -> list[Chart]:
    """`stats` is by category, then by deployment."""
    series = []
    for deployment in study.names:
        own = [(place, row.get(deployment)) for place, row in enumerate(stats.values())]
        if dots := [dot(place, stat, quantity, quantity.number(stat.median)) for place, stat in own if stat]:
            series.append(Series(key(study, deployment), dots))
    axis = f"{quantity.title}, {'higher' if quantity.higher_is_better else 'lower'} is better"
    return [Chart(name, title, "bars", axis, "", series, categories=list(stats))] if series else []


def frontier(study: StudyResults, family: Family, gain: Quantity, cost: Quantity, stem: str) -> list[Chart]:
    def point(case: CaseResults) -> Dot:
        x, y = dot(0, case.stats[cost.metric], cost), dot(0, case.stats[gain.metric], gain)
        return Dot(x.y, y.y, y.y_range, x.y_range, load_name(case.plan).partition(",")[0])

    series = [
        Series(key(study, name), dots)
        for name, cases in family.by_deployment().items()
        if (dots := [point(case) for case in cases if {gain.metric, cost.metric} <= case.stats.keys()])
    ]
    title = f"Throughput against latency: {family.title}"
    chart = Chart(file_name(stem, "frontier"), title, "lines", cost.title, gain.title, series)
    return [chart] if series and family.is_sweep else []


def side_by_side(
    study: StudyResults, caption: str, cases: Sequence[CaseResults], quantities: Sequence[Quantity]
) -> list[Table]:
    """A row for each case and a column for each deployment; a table for each metric where one is too wide."""
    names = list(grouped(cases, lambda case: case.deployment))
    quantities = [each for each in quantities if any(each.metric in case.stats for case in cases)]
    if len(quantities) > 1 and len(names) * len(quantities) > 8:
        captions = {f"{caption}: {each.noun}": each for each in quantities}
        return [
            table for text, each in captions.items() for table in side_by_side(study, text, cases, [each])
        ]
    columns = [Column(key(study, name), "number", each.title) for each in quantities for name in names]
    rows: list[list[Cell]] = [
        [label, *(cell for each in quantities for cell in _medians(same, names, each))]
        for label, same in matchups(cases).items()
    ]
    tones = {cell.tone for row in rows for cell in row if isinstance(cell, Marked)}
    note = " ".join(text for tone, text in _NOTES.items() if tone in tones)
    return [Table(caption, [Column("Case"), *columns], rows, note)] if columns else []


def _medians(cases: Sequence[CaseResults], names: Sequence[str], quantity: Quantity) -> list[Cell]:
    result = contest(cases, quantity)

    def cell(case: CaseResults) -> Cell:
        text = quantity.median(case)
        if not case.accepted:
            return Marked("missing", "bad")
        if len(case.accepted) < len(case.rounds):
            return Marked(f"{text}†", "warn")
        return Marked(text, "lead") if result and result.shown and result.best is case else text

    cells = {case.deployment: cell(case) for case in cases}
    return [cells.get(name, NONE) for name in names]


def rounds_cell(case: CaseResults) -> Cell:
    done, planned = len(case.accepted), len(case.rounds)
    return str(done) if done == planned else Marked(f"{done} of {planned}", "bad")
