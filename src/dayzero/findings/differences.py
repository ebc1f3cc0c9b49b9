"""Which deployment is ahead, and where more load gave less. The verdicts are those of rules/comparison.py."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from dayzero.analysis.attempts import durations
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, finding
from dayzero.records.catalogue import metric
from dayzero.rules.comparison import NO_INTERVAL
from dayzero.rules.durations import START, usual_seconds
from dayzero.wording import count, fill, percent, rough_duration

STARTS = 3


def _differing(cells: pd.DataFrame, margin: float) -> pd.DataFrame:
    """The cells with a verdict of better or worse, and those of single rounds that are beyond the margin."""
    is_single = (cells["obstacle"] == NO_INTERVAL) & ((cells["ratio"] - 1).abs() > margin)
    differs = cells["verdict"].isin(["better", "worse"]) | is_single
    return cells[differs & cells["ratio"].between(0, math.inf, "neither")]


def _lead(values: Values) -> str:
    shown = metric(values["metric"])
    direction = "higher" if shown.higher_is_better else "lower"
    extent = "by {most:percent} in {case}"
    if values["cases"] > 1:
        extent = "in {cases} cases, by {least:percent} to {most:percent} (the most in {case})"
    return f"{shown.label} is {direction} " + fill(f"on {{deployment}} than on {{behind}} {extent}.", values)


@finding("info", "As measured once.", _lead, listed=4, see="comparisons", code="ahead_once")
@finding("info", "Confirmed differences.", _lead, listed=4, see="comparisons", code="ahead")
def _leads(study: Study, code: str) -> Iterator[Values]:
    """For each metric and each deployment that is ahead of another: its lead, as a share of the other."""
    leads: dict[tuple[str, str, str], list[tuple[float, str]]] = {}
    for cell in _differing(study.comparisons, study.margin).to_dict("records"):
        if cell["confirmed"] == (code == "ahead"):
            leader, behind, ratio = cell["candidate"], cell["baseline"], cell["ratio"]
            if (ratio > 1) != metric(cell["metric"]).higher_is_better:
                leader, behind, ratio = behind, leader, 1 / ratio
            leads.setdefault((cell["metric"], leader, behind), []).append((abs(ratio - 1), cell["case"]))
    metrics = list(study.comparisons["metric"].unique())
    for key, leader, behind in sorted(leads, key=lambda names: (metrics.index(names[0]), -len(leads[names]))):
        shares, cases = zip(*sorted(leads[key, leader, behind], key=lambda lead: lead[0]), strict=True)
        extent = {"case": cases[-1], "cases": len(cases), "least": shares[0], "most": shares[-1]}
        yield {"metric": key, "deployment": leader, "behind": behind, **extent}


def _remedy(values: Values) -> str:
    if values["imported"]:
        return f"To confirm the differences, measure them in a study with starts: {STARTS}."
    if values["running"]:
        text = "dayzero cannot restart {running:list}. To confirm the differences, give a command in place of"
        return f"{fill(text, values)} the url, and set starts: {STARTS}."
    rounds = f" and rounds: {STARTS}" if values["needs_rounds"] else ""
    work = f"{count(values['starts'], 'more start')} and {count(values['rounds'], 'round')}"
    time = f", about {rough_duration(values['seconds'])} without warm-ups" if values["seconds"] else ""
    return f"To confirm the differences, set starts: {STARTS}{rounds}, and run again: {work}{time}."


@finding(
    "info",
    "Not confirmed.",
    _remedy,
    advice="Two starts of one server can differ by more than its rounds do.",
    see="comparisons",
)
def not_confirmed(study: Study) -> Iterator[Values]:
    cells = _differing(study.comparisons, study.margin)
    cells = cells[~cells["confirmed"]]
    names = [name for name in study.names if name in {*cells["baseline"], *cells["candidate"]}]
    differing = set(cells["case"])
    cases = [case for case in study.cases if case.deployment in names and case.name in differing]
    if all(case.plan.starts >= STARTS for case in cases):  # then only missing rounds keep it open
        return
    yield _cost_of_confirming(study, names) | {
        "imported": study.manifest.imported,
        "running": [name for name in names if study.deployment(name).plan.is_external],
        "needs_rounds": any(case.plan.rounds < STARTS for case in cases),
    }


def _cost_of_confirming(study: Study, names: list[str]) -> Values:
    """Estimate the extra work. The first start keeps its share of the rounds; the rest is new."""
    ended = [took for took in durations(study) if took.deployment in names]
    measured = {(took.deployment, took.subject) for took in ended}
    rounds = {}
    for case in study.cases:
        if (case.deployment, case.name) in measured and (case.plan.rounds > 1 or case.plan.kind != "soak"):
            total = max(case.plan.rounds, STARTS)
            rounds[case.deployment, case.name] = total - math.ceil(total / STARTS)
    starts = {(name, START): STARTS - 1 for name in names}
    seconds = sum(times * (usual_seconds(ended, *item) or 0) for item, times in (starts | rounds).items())
    return {
        "starts": sum(starts.values()),
        "rounds": sum(rounds.values()),
        "seconds": float(seconds) if measured.issuperset(starts) else None,
    }


def _peak(values: Values) -> str:
    shown, loss = metric(values["metric"]), 1 - values["last"] / values["peak"]
    return (
        f"On {values['deployment']}, {shown.noun} peaks at {shown.amount(values['peak'])} in "
        f"{values['case']}, and is {percent(loss)} lower in {values['heaviest']}."
    )


@finding("info", "More load gave less.", _peak, listed=2)
def throughput_peak(study: Study) -> Iterator[Values]:
    changes = _differing(study.load_changes, study.margin)
    fell = changes.loc[changes["ratio"] < 1, ["deployment", "heavier", "metric"]]
    falls = set(fell.itertuples(index=False))
    fallen = {(case, key) for _, case, key in falls}
    for family in study.families():
        key = family.headline[0].key
        has_fallen = any((case, key) in fallen for case in family.cases["case"])
        if not (has_fallen and family.is_sweep and key in family.cases):
            continue
        for deployment, own in family.cases.dropna(subset=key).groupby("deployment", sort=False):
            rows: list[dict[Any, Any]] = own[["case", key]].to_dict("records")
            peak, *later = rows[int(own[key].argmax()) :]
            if any((deployment, row["case"], key) in falls for row in later):
                where = {"deployment": deployment, "case": peak["case"], "heaviest": later[-1]["case"]}
                yield where | {"metric": key, "peak": peak[key], "last": later[-1][key]}
