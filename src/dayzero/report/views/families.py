"""The charts and tables of families that were measured at set loads, and the verdicts on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dayzero.analysis.check_results import ERROR, FAULT
from dayzero.analysis.families import Family, with_range
from dayzero.analysis.headline import fitted, headline, judged, measured, tail
from dayzero.analysis.results import CaseResults
from dayzero.analysis.study import Study
from dayzero.findings.diagnosis import frozen_figures
from dayzero.records.catalogue import Metric, metric
from dayzero.report import figures
from dayzero.report.tables import TONES, Marked
from dayzero.rules.comparison import NO_INTERVAL
from dayzero.wording import NONE, count, grouped, listing, tokens

if TYPE_CHECKING:
    from dayzero.report.page import Page

_MOST_VERDICTS = 1000
_MOST_MEDIAN_COLUMNS = 8
_SIGNS = {
    "†": "† marks a median of fewer rounds than were planned.",
    "‡": "‡ marks a figure that is in doubt; the findings say why.",
}


def against_load(page: Page, family: Family, shown: Metric) -> None:
    """Open a chart of one metric: lines where the family has several loads, and else bars."""
    name = family.file_name("family", shown.label)
    if not family.is_sweep:
        _plot_bars(page, family, shown, name)
    elif measured(family.cases, shown):
        shown = fitted(family.cases, shown)
        cases = with_range(page.study, family.cases, shown)
        concurrent = "Sessions under way" if family.multi_turn else "Requests in flight"
        axis = {"rate": "Arriving requests/s", "speed": "Speed (1 is the trace's own)"}
        labels = {"xlabel": axis.get(family.varied, concurrent), "ylabel": shown.title}
        axes = page.lines(cases, "load", "median", name, title=f"{shown.label}: {family.title}", **labels)
        figures.log_x(axes, cases["load"])


def _plot_bars(page: Page, family: Family, shown: Metric, name: str = "") -> None:
    if measured(family.cases, shown):
        shown = fitted(family.cases, shown)
        cases = with_range(page.study, family.cases, shown).assign(name=family.load_names())
        cases, title = cases.sort_values("load", kind="stable"), f"{shown.label}: {family.title}"
        page.bars(cases, "name", shown, name or f"compared {shown.label}", title)


def _plot_frontier(page: Page, family: Family) -> None:
    throughput, *_, latency = family.headline
    if family.is_curve and len(measured(family.cases, throughput, latency)) == 2:
        points = with_range(page.study, family.cases, throughput).dropna(subset=["median", latency.key])
        points["latency"] = points[latency.key] / latency.divisor
        title = f"Throughput against latency: {family.title}"
        labels = {"title": title, "xlabel": latency.title, "ylabel": throughput.title}
        axes = page.lines(points, "latency", "median", "compared frontier", **labels)
        figures.from_zero(axes, "x", headroom=1.1)
        figures.name_points(axes, points, "latency", "median", "load_name")


def _plot_recall(page: Page) -> None:
    """After a serving fault, such as a prompt that was cut short, a time may belong to another length."""
    checks = page.study.check_results.query("group == 'recall' and check != 'control'")
    timed = checks[checks["retest_of"].isna() & ~checks["outcome"].isin([FAULT, ERROR])]
    if not (timed := timed.dropna(subset=["tier", "ttft_ms"])).empty:
        tiers = timed.groupby(["tier", "deployment"])["ttft_ms"].agg(["median", "min", "max"]) / 1000
        tiers = tiers.rename(index=tokens, level="tier").reset_index()
        title = "Long-context TTFT: the requests of each tier, in tokens"
        page.bars(tiers, "tier", metric("ttft_ms").in_seconds(), "compared long-context TTFT", title)


def glance(page: Page, families: list[Family]) -> None:
    """Draw each metric where it is under the most strain, of the families that most deployments ran."""

    def length(family: Family, column: str) -> int:
        return int(family.cases[column].fillna(0).iloc[0])

    by_reach = grouped(families, lambda family: family.cases["deployment"].nunique())
    families = by_reach[max(by_reach)] if by_reach else []
    by_kind = grouped(families, lambda family: family.cases["kind"].iloc[0])
    if text := by_kind.get("fixed") or by_kind.get("rate"):
        short = min(text, key=lambda family: (length(family, "input_tokens"), -len(family.loads)))
        long_input = max(text, key=lambda family: length(family, "input_tokens"))
        long_output = max(text, key=lambda family: length(family, "output_tokens"))
        _plot_bars(page, short, metric("output_throughput"))
        _plot_bars(page, long_input, tail(long_input.cases, "ttft"))
        _plot_bars(page, long_output, tail(long_output.cases, "tpot"))
        _plot_frontier(page, short)
    elif families:
        for shown in families[0].headline[:2]:
            _plot_bars(page, families[0], shown)
    _plot_recall(page)
    is_concurrent = any(family.varied == "concurrency" for family in families)
    page.figures(figures.WHISKERS + (" C4 means four requests in flight." if is_concurrent else ""))


def medians(page: Page, family: Family) -> None:
    compared = family.headline
    metrics, amount = [*compared, tail(family.cases, "itl")], "requests"
    if (family.cases["kind"] == "slo").any():
        compared, amount = judged(family.cases), "completed"  # a search chooses how many it sends
        metrics = [*compared, *map(metric, ["slo_upper_rate", "request_goodput", "output_throughput"])]
    if family.cases["shared_prefix"].any():
        metrics.append(metric("cached_ratio"))
    table = _medians(family.cases, metrics, amount)
    cases = map(page.study.case, table["deployment"], table["case"])
    table["widest_spread"] = [_widest_spread(case, compared) for case in cases]
    page.table(table, f"{family.name}: medians of the rounds", numbers=["rounds"], labels=["widest_spread"])


def _widest_spread(case: CaseResults, metrics: list[Metric]) -> str | None:
    """The greatest range of a metric's rounds, as a share of its median."""
    spreads = {}
    for shown in metrics:
        if len(case.accepted) > 1 and (stat := case.stats.get(shown.key)) and stat.max:
            spreads[shown.label] = (stat.max - stat.min) / stat.median if stat.median else np.inf
    return f"{max(spreads.values()):.0%} ({max(spreads, key=spreads.__getitem__)})" if spreads else None


def _medians(cases: pd.DataFrame, metrics: list[Metric], more: str) -> pd.DataFrame:
    """The metrics come first, where a phone shows them."""
    columns = ["deployment", "case", *(each.key for each in metrics), more]
    rounds = [
        Marked(str(valid)) if valid == planned else Marked(f"{valid} of {planned}", "bad")
        for valid, planned in zip(cases["valid_rounds"], cases["planned_rounds"], strict=True)
    ]
    return cases.filter(columns).assign(rounds=pd.Series(rounds, cases.index))


def side_by_side(page: Page, pivoted: pd.DataFrame, caption: str, metrics: Sequence[Metric] = ()) -> None:
    """Show `cases.pivot(index="label", columns="deployment")` in the study's order, with leaders in bold.

    Where one table would be too wide, each metric gets its own. The default is a throughput and a latency.
    """
    study = page.study
    cases = study.matrix[study.matrix["label"].isin(pivoted.index)]
    present = set(pivoted.dropna(axis="columns", how="all").columns.get_level_values(0))
    if not (metrics := [shown for shown in metrics or _default_metrics(cases) if shown.key in present]):
        return
    names = [name for name in study.names if name in pivoted[metrics[0].key]]
    if len(metrics) > 1 and len(metrics) * len(names) > _MOST_MEDIAN_COLUMNS:
        for shown in metrics:
            side_by_side(page, pivoted, f"{caption}: {shown.noun}", [shown])
        return
    ordered = pivoted.loc[cases["label"].unique()].rename_axis("case")
    parts = {shown.key: _marked(study, pd.DataFrame(ordered[shown.key])[names], shown) for shown in metrics}
    cells = pd.concat(parts, axis="columns", names=["metric", "deployment"])
    marks: list[Marked] = list(cells.to_numpy().flat)
    notes = [f"Requests: {listing(cases['family_title'], 12)}."]
    notes += ["Bold marks a confirmed lead."] if any(cell.tone == "lead" for cell in marks) else []
    notes += [note for sign, note in _SIGNS.items() if any(sign in cell.text for cell in marks)]
    page.table(cells, caption, " ".join(notes), metrics=metrics, keep_empty=True)


def _default_metrics(cases: pd.DataFrame) -> list[Metric]:
    if (cases["kind"] == "slo").all():
        return judged(cases)
    throughput, latency, *_ = headline(cases)
    return [throughput, latency.in_seconds(3) if "ttft" in latency.key else latency]


def _marked(study: Study, medians: pd.DataFrame, shown: Metric) -> pd.DataFrame:
    """Format a metric's medians, by label and deployment, and mark leaders, missing rounds and doubts."""
    columns = ["label", "deployment", "valid_rounds", "planned_rounds"]
    rounds = {(label, name): counts for label, name, *counts in study.matrix[columns].itertuples(index=False)}
    values = study.judged_values[study.judged_values["metric"] == shown.key]
    in_doubt = set(values.loc[values["doubted"], ["label", "deployment"]].itertuples(index=False))
    # A leader wins all its comparisons. Only a confirmed one has a winner.
    has_won: dict[tuple[object, str], bool] = {}
    for pair in study.comparisons[study.comparisons["metric"] == shown.key].to_dict("records"):
        for name in pair["candidate"], pair["baseline"]:
            has_won[pair["label"], name] = has_won.get((pair["label"], name), True) and pair["winner"] == name

    def cell(place: tuple[object, str], value: float) -> Marked:
        if place not in rounds:
            return Marked(NONE)
        valid, planned = rounds[place]
        if not valid:
            return Marked("missing", "bad")
        if signs := ("†" if valid < planned else "") + ("‡" if place in in_doubt else ""):
            return Marked(shown.number(value) + signs, "warn")
        return Marked(shown.number(value), "lead" if has_won.get(place) else "")

    cells = {
        name: [cell((label, name), value) for label, value in medians[name].items()]
        for name in medians.columns
    }
    return pd.DataFrame(cells, index=medians.index)


def shapes(page: Page, families: list[Family]) -> None:
    """Show the families side by side, at the highest of the concurrencies that most of them share."""
    shared = Counter(load for family in families for load in family.loads)
    if max(shared.values(), default=0) < 2:
        return
    concurrency = max(shared, key=lambda load: (shared[load], load))
    cases = pd.concat([family.cases for family in families]).sort_index()
    cases = cases[cases["load"] == concurrency]
    throughput, ttft, *others = headline(cases)
    metrics = [throughput, ttft.in_seconds(), *others]
    page.heading(f"Request shapes at concurrency {concurrency:g}")
    table = _medians(cases, metrics, "shape")
    page.table(table, f"Every family at C{concurrency:g}", metrics=metrics, numbers=["rounds"])


def verdicts(page: Page, cells: pd.DataFrame) -> None:
    """Show a row for each pair and case, and a column for each metric."""
    rows: dict[tuple[str, str], dict[str, object]] = {}
    frozen = frozen_figures(page.study.findings)
    for cell in cells.head(_MOST_VERDICTS).to_dict("records"):
        pair, case = f"{cell['candidate']} against {cell['baseline']}", cell["label"]
        row = rows.setdefault((pair, case), {"pair": pair, "case": case})
        sides = cell["candidate"], cell["baseline"]
        frozen_on = [name for name in sides if (name, cell["case"], cell["metric"]) in frozen]
        row[metric(cell["metric"]).label] = _verdict(cell, frozen_on)
    table = pd.DataFrame(list(rows.values()))
    note = "Each cell is the first deployment over the second, with any 95% interval."
    if len(cells) > _MOST_VERDICTS:
        note += " comparisons.csv has the rest."
    page.table(table, "Every comparison", note, band="pair", labels=list(table.columns[2:]))


def _verdict(cell: dict[Any, Any], frozen: list[str]) -> Marked:
    """`frozen` has the sides on which a freeze sets this figure. More starts would not resolve that."""
    verdict, more = cell["verdict"], cell.get("more_rounds", np.nan)
    if cell["obstacle"] == NO_INTERVAL and not cell["confirmed"]:
        verdict = "as measured once"
    elif cell["obstacle"]:
        verdict += f": {cell['obstacle']}"
    elif pd.notna(more) and not frozen:
        verdict += f"; about {count(int(more), 'more start' if cell['confirmed'] else 'more round')}"
    elif not cell["confirmed"] and verdict != "unresolved":
        verdict += ", as measured once"
    ratio = f"{cell['ratio']:.3f}× " if np.isfinite(cell["ratio"]) else ""
    interval = f"({cell['low']:.3f}–{cell['high']:.3f}) " if pd.notna(cell["low"]) else ""
    cause = f"; a freeze sets it on {' and '.join(frozen)}" if frozen else ""
    return Marked(ratio + interval + verdict + cause, TONES.get(verdict, ""))
