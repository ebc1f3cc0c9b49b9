"""The values that a sweep gave its flags and variables, as columns and as text, and what each did."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from statistics import geometric_mean
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import JsonValue

from dayzero.analysis.results import DeploymentResults
from dayzero.analysis.rounds import ROUND_COLUMNS
from dayzero.records.catalogue import is_metric
from dayzero.records.manifest import PlannedCase
from dayzero.rules.goal import goal_cases
from dayzero.wording import grouped, listing

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

_OTHER_COLUMNS = {
    *ROUND_COLUMNS,
    *("label", "shape", "load", "speed"),  # of the matrix
    *("metric", "median", "min", "max", "rounds"),  # of the summary
    *("outcome", "why", "recipe", "gpus", "replicas"),
}
METRICS = ("output_throughput", "p95_ttft_ms", "p95_tpot_ms")
_COLUMNS = ["recipe", "family", "setting", "value", "against", "pairs", "cases", "failed", "tried"]
_RATIOS = [f"{metric}_{part}" for metric in METRICS for part in ("ratio", "low", "high")]

Pair = tuple[DeploymentResults, DeploymentResults]
Figures = Mapping[str, float | None]


def column_name(key: str) -> str:
    """Name the column of a swept key. A flag loses its dashes, which a spreadsheet reads as a formula."""
    name = key.lstrip("-")
    return f"swept {name}" if name.lower() in _OTHER_COLUMNS or is_metric(name) else name


def swept_frame(study: Study) -> pd.DataFrame:
    """Build a row of swept values for each deployment.

    An absent flag or variable is missing, except that a flag which takes no value is True or False.
    """
    columns: dict[str, dict[str, object]] = {}
    for deployment in study.deployments:
        for key, value in deployment.plan.swept.items():
            cell = value_text(value) if isinstance(value, dict | list) else value
            columns.setdefault(column_name(key), {})[deployment.name] = cell
    index = pd.Index(study.names, name="deployment")
    return pd.DataFrame({name: _column(values).reindex(index) for name, values in columns.items()}, index)


def _column(values: dict[str, object]) -> pd.Series[bool]:
    if all(value is None or value is True for value in values.values()):
        values = {deployment: bool(value) for deployment, value in values.items()}
    return pd.Series(values, dtype=object).convert_dtypes()


def with_swept(frame: pd.DataFrame, swept: pd.DataFrame, before: str | None = None) -> pd.DataFrame:
    """Add the swept values of each row's deployment, in front of the column `before` or else at the end."""
    if swept.columns.empty:
        return frame
    columns = list(frame.columns)
    position = columns.index(before) if before else len(columns)
    return frame.join(swept, on="deployment")[[*columns[:position], *swept.columns, *columns[position:]]]


def value_text(value: JsonValue) -> str:
    if value is None:
        return "unset"
    if value is True:
        return "set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def changes_text(swept: Mapping[str, JsonValue], recipe: Mapping[str, JsonValue]) -> str:
    """Describe how a candidate differs from its recipe, such as "--max-num-seqs 64, no --enforce-eager"."""
    words = []
    for key, value in swept.items():
        if value == recipe.get(key):
            continue
        if value is None:
            words.append(f"no {key}")
        elif not key.startswith("-"):
            words.append(f"{key}={value if isinstance(value, str) else json.dumps(value)}")
        else:
            words.append(key if value is True else f"{key} {value_text(value)}")
    return ", ".join(words)


def effects_frame(study: Study) -> pd.DataFrame:
    """A row for each swept value: its ratios to another value, over the pairs that differ only in it."""
    rows, goal = [], study.manifest.goal
    swept = (member for member in study.deployments if member.plan.swept)
    for recipe, members in grouped(swept, lambda member: member.plan.recipe or member.name).items():
        planned = next(plan for plan in study.manifest.deployments if plan.name == recipe)
        of_goal = goal_cases(goal, planned.cases) if goal else []
        for family, cases in grouped(of_goal or planned.cases, lambda case: case.family).items():
            for key, value, against, pairs in _contrasts(members, list(planned.swept)):
                failed = [_has_failed(study, member) for member in members if _value(member, key) == value]
                row = {"recipe": recipe, "family": family, "setting": key, "value": value, "against": against}
                tries = {"failed": sum(failed), "tried": len(failed)}
                rows.append(row | tries | _ratios(study, pairs, cases))
    return pd.DataFrame(rows, columns=[*_COLUMNS, *_RATIOS]).astype(dict.fromkeys(_RATIOS, float))


def _value(deployment: DeploymentResults, key: str) -> str:
    return value_text(deployment.plan.swept.get(key))


def _contrasts(
    members: list[DeploymentResults], keys: list[str]
) -> Iterator[tuple[str, str, str, list[Pair]]]:
    """Pair each value with the recipe's, or else with the first value that it can be paired with.

    In a list of combinations, a value may have no partner that differs only in it. It then has no pairs.
    """
    for key in keys:
        alike: dict[tuple[str, ...], dict[str, DeploymentResults]] = {}
        for member in members:
            others = tuple(_value(member, other) for other in keys if other != key)
            alike.setdefault(others, {})[_value(member, key)] = member
        groups = alike.values()
        values = list(dict.fromkeys(_value(member, key) for member in members))
        paired = {value for group in groups if len(group) > 1 for value in group}
        for position, value in enumerate(values[1:], 1):
            for against in values[:position]:
                pairs = [(group[against], group[value]) for group in groups if {against, value} <= set(group)]
                if pairs:
                    yield key, value, against, pairs
                    break
            else:
                if value not in paired:
                    yield key, value, "", []


def _figures(study: Study, pair: Pair) -> dict[str, tuple[Figures, Figures]]:
    """The metrics of the cases that both have: the medians of their rounds, or else their screening rounds.

    One side's screening is never set against the other's full rounds, which may be from hours later.
    """
    screened: list[dict[str, Figures]] = []
    measured: list[dict[str, Figures]] = []
    for side in pair:
        screened.append({one.case.name: one.metrics for one in study.screening.readings(side.name)})
        measured.append({case.name: case.medians for case in side.cases if case.accepted})
    return {case: (old[case], new[case]) for old, new in (screened, measured) for case in old if case in new}


def _ratios(study: Study, pairs: list[Pair], cases: list[PlannedCase]) -> dict[str, object]:
    """Compare each pair at the heaviest load that both have, and summarize the ratios."""
    ratios: dict[str, list[float]] = {metric: [] for metric in METRICS}
    used = []
    for pair in pairs:
        figures = _figures(study, pair)
        if common := [case for case in cases if case.name in figures]:
            case = max(common, key=lambda case: case.load)
            used.append(case.name)
            # The latencies of a search are taken at the rate that it found, which differs by deployment.
            for metric in METRICS[:1] if case.kind == "slo" else METRICS:
                first, second = (side.get(metric) for side in figures[case.name])
                if first and second:
                    ratios[metric].append(second / first)
    row: dict[str, object] = {"pairs": len(used), "cases": listing(used, 2)}
    for metric, values in ratios.items():
        if values:
            summary = {"ratio": geometric_mean(values), "low": min(values), "high": max(values)}
            row |= {f"{metric}_{part}": value for part, value in summary.items()}
    return row


def _has_failed(study: Study, deployment: DeploymentResults) -> bool:
    """Whether it failed its start, a gate, the fidelity check or its screening round."""
    if any(check.group == "fidelity" and check.status == "fail" for check in study.checks[deployment.name]):
        return True
    if decision := study.screening.decisions.get(deployment.name):
        return decision.reason in ("failed_start", "failed_gate", "failed_round")
    return not any(case.accepted for case in deployment.cases) and bool(deployment.current_starts)
