"""Each family under rising load, the request shapes at one concurrency, and energy."""

from collections import Counter
from collections.abc import Sequence

from dayzero.analysis.document import Block, Cell, Column, Figure, Paragraph, Table, numbers, section
from dayzero.analysis.families import MATRIX_KINDS, Family, families, shape
from dayzero.analysis.plots import (
    BARS_NOTE,
    against_load,
    file_name,
    frontier,
    key,
    rounds_cell,
    side_by_side,
)
from dayzero.analysis.quantities import CACHED, ENERGY, REQUEST_RATE, Quantity, headline, latency, tail
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.sentences import scaling
from dayzero.analysis.wording import NONE

_POWER = Quantity("mean_total_power_w", "Mean power of all cards", "W", 0)


def by_family(study: StudyResults) -> list[Block]:
    numbered = enumerate(families(study, *MATRIX_KINDS), 1)
    return [block for number, family in numbered for block in _family(study, family, number)]


def _family(study: StudyResults, family: Family, number: int) -> list[Block]:
    gain, *costs = quantities = headline(family.cases)
    if any(case.plan.settings.get("shared_prefix") for case in family.cases):
        quantities = [*quantities, CACHED]
    stem = file_name("family", number, family.name)
    charts = [chart for each in (gain, *costs[:2]) for chart in against_load(study, family, each, stem)]
    trade_off = frontier(study, family, gain, costs[-1], stem)
    caption = BARS_NOTE + " On the frontier, up and to the left is better." * bool(trade_off)
    cases = [case for own in family.by_deployment().values() for case in own]
    load = Column("Rate (req/s)" if family.by_rate else "Concurrency", "number")
    loads = [f"{family.load(case):g}" if family.load(case) else NONE for case in cases]
    return section(
        family.title,
        Paragraph(scaling(family)),
        Figure(caption, charts + trade_off),
        _medians(study, f"{family.name}: medians of the rounds", cases, quantities, load, loads),
        _ranges(study, family, cases, quantities),
        _further(study, family, cases, quantities),
    )


def _medians(
    study: StudyResults,
    caption: str,
    cases: Sequence[CaseResults],
    quantities: Sequence[Quantity],
    varied: Column,
    values: Sequence[str],
) -> Table:
    """`varied` is what changes from case to case. The metrics come before it, where a phone shows them."""
    rows: list[list[Cell]] = [
        [
            key(study, case.deployment), case.name, *(each.median(case) for each in quantities),
            value, str(case.requests or NONE), rounds_cell(case),
        ]
        for case, value in zip(cases, values, strict=True)
    ]  # fmt: skip
    metrics = numbers(*(each.title for each in quantities))
    columns = [Column("Deployment"), Column("Case"), *metrics, varied, *numbers("Requests", "Rounds")]
    return Table(caption, columns, rows).trimmed()


def _folded(
    study: StudyResults, caption: str, titles: Sequence[str], rows: Sequence[tuple[CaseResults, list[str]]]
) -> Table:
    columns = [Column("Deployment"), Column("Case"), *numbers(*titles)]
    cells: list[list[Cell]] = [
        [key(study, case.deployment), case.name, *own] for case, own in rows if set(own) - {NONE}
    ]
    return Table(caption, columns, cells, folded=True).trimmed()


def _ranges(
    study: StudyResults, family: Family, cases: Sequence[CaseResults], quantities: Sequence[Quantity]
) -> Table:
    rows = [(case, [each.span(case) for each in quantities]) for case in cases if len(case.accepted) > 1]
    return _folded(study, f"{family.name}: each range", [each.title for each in quantities], rows)


def _further(
    study: StudyResults, family: Family, cases: Sequence[CaseResults], shown: Sequence[Quantity]
) -> Table:
    wanted = [
        REQUEST_RATE,
        *(latency("median", name) for name in ("ttft", "tpot", "itl", "e2el")),
        tail(cases, "itl"),
    ]
    quantities = [each for each in dict.fromkeys(wanted) if each not in shown]
    rows = [(case, [each.median(case) for each in quantities]) for case in cases]
    return _folded(study, f"{family.name}: more metrics", [each.title for each in quantities], rows)


def by_shape(study: StudyResults) -> list[Block]:
    """At the highest of the concurrencies that the most families share."""
    fixed = families(study, "fixed")
    shared = Counter(load for family in fixed for load in family.loads if load)
    load = max(shared, key=lambda each: (shared[each], each), default=0)
    if shared[load] < 2:
        return []
    cases = [case for case in study.cases if case.plan.kind == "fixed" and case.plan.concurrency == load]
    throughput, ttft, *others = headline(cases)
    quantities = [throughput, ttft.in_seconds(), *others]
    shapes = [shape(case.plan).replace(" tokens", "") for case in cases]
    return section(
        f"Request shapes at concurrency {load:g}",
        _medians(study, f"Every family at C{load:g}", cases, quantities, Column("Tokens", "label"), shapes),
        intro="At one concurrency, what changes from row to row is the length of the input and the output.",
    )


def energy(study: StudyResults) -> list[Block]:
    charts = [
        chart
        for number, family in enumerate(families(study, *MATRIX_KINDS), 1)
        for chart in against_load(study, family, ENERGY, file_name("family", number, family.name))
    ]
    cases = [case for case in study.cases if ENERGY.metric in case.stats]
    tables = side_by_side(study, "Energy and power", cases, [ENERGY, _POWER])
    intro = (
        "Energy is what the deployment's own cards drew during a round, prefill and idle draw included, over "
        "the round's output tokens. The rest of the host is not counted."
    )
    return section("Energy per token", Figure(BARS_NOTE, charts), *tables, intro=intro)
