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
_MAX_SWEEPS_DRAWN, _MAX_SINGLES_DRAWN = 64, 16


def _stems(measured: Sequence[Family]) -> list[str | None]:
    """How each family's figure files begin; None where it gets none.

    A chart takes a fifth of a second, and hundreds of them tell a reader less than the tables do.
    """
    sweeps = [family for family in measured if family.is_sweep][:_MAX_SWEEPS_DRAWN]
    singles = [family for family in measured if not family.is_sweep][:_MAX_SINGLES_DRAWN]
    drawn = {id(family) for family in (*sweeps, *singles)}
    return [
        file_name("family", n, each.name) if id(each) in drawn else None for n, each in enumerate(measured, 1)
    ]


def by_family(study: StudyResults) -> list[Block]:
    measured = families(study, *MATRIX_KINDS)
    stems = _stems(measured)
    blocks: list[Block] = []
    if undrawn := stems.count(None):
        blocks.append(Paragraph(f"Of these {len(stems)} families, {undrawn} are shown in tables only."))
    for family, stem in zip(measured, stems, strict=True):
        blocks += _family(study, family, stem)
    return blocks


def _figure(study: StudyResults, family: Family, stem: str) -> Figure:
    gain, *costs = headline(family.cases)
    charts = [chart for each in (gain, *costs[:2]) for chart in against_load(study, family, each, stem)]
    trade_off = frontier(study, family, gain, costs[-1], stem)
    caption = BARS_NOTE + " On the frontier, up and to the left is better." * bool(trade_off)
    return Figure(caption, charts + trade_off)


def _family(study: StudyResults, family: Family, stem: str | None) -> list[Block]:
    quantities = headline(family.cases)
    if any(case.plan.settings.get("shared_prefix") for case in family.cases):
        quantities.append(CACHED)
    cases = [case for own in family.by_deployment().values() for case in own]
    load = Column("Rate (req/s)" if family.by_rate else "Concurrency", "number")
    loads = [f"{family.load(case):g}" if family.load(case) else NONE for case in cases]
    return section(
        family.title,
        Paragraph(scaling(family)),
        _figure(study, family, stem) if stem else None,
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
    measured = families(study, *MATRIX_KINDS)
    drawn = ((family, stem) for family, stem in zip(measured, _stems(measured), strict=True) if stem)
    charts = [chart for family, stem in drawn for chart in against_load(study, family, ENERGY, stem)]
    cases = [case for case in study.cases if ENERGY.metric in case.stats]
    tables = side_by_side(study, "Energy and power", cases, [ENERGY, _POWER])
    intro = (
        "Energy is what the deployment's own cards drew during a round, prefill and idle draw included, over "
        "the round's output tokens. The rest of the host is not counted."
    )
    return section("Energy per token", Figure(BARS_NOTE, charts), *tables, intro=intro)
