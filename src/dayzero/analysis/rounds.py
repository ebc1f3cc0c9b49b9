"""The frames about measurements: cases, rounds, their parts, and single requests."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.shapes import load_name, shape
from dayzero.metrics.streams import is_without_text, latencies_ms, succeeded
from dayzero.records import timings
from dayzero.records.manifest import PlannedCase
from dayzero.records.notes import joined
from dayzero.records.rounds import RoundRecord
from dayzero.rules.likeness import other_settings
from dayzero.wording import grouped

Row = dict[str, Any]

_ROUND_KEY = ["deployment", "case", "round"]
_COUNTS = ["input_tokens", "output_tokens", "concurrency", "requests"]
_WORKLOAD = ["family", "kind", "input_tokens", "output_tokens", "concurrency", "rate", "requests"]
_CIRCUMSTANCES = ["start", "start_group", "date", "engine_version", "doubts"]
ROUND_COLUMNS = [*_ROUND_KEY, "engine", *_WORKLOAD, "workload", *_CIRCUMSTANCES]
"""The columns of `study.rounds` that are not metrics."""
_DESCRIPTION = ["family_title", "shape", "load", "load_name", "shared_prefix"]
_TRAITS = ["uniform", "multi_turn", "exact_output"]
_REQUEST_TYPES = {
    **dict.fromkeys(["round", "request"], "int64"),
    **dict.fromkeys(["ttft_ms", "tpot_ms", "e2el_ms"], "float64"),
    **dict.fromkeys(["input_tokens", "output_tokens", "cached_tokens"], "Int64"),
    **dict.fromkeys(["start_s", "rate"], "float64"),
    **dict.fromkeys(["kind", "error"], "object"),
    **dict.fromkeys(["session", "turn", "ideal_cached_tokens"], "Int64"),
    "schedule_lag_ms": "float64",
}


def _frame(rows: Sequence[Row], columns: Sequence[str]) -> pd.DataFrame:
    """The given columns, then a column of floats for each metric that any of the rows has."""
    known = {key: None for row in rows for key, value in row.items() if value is not None}
    metrics = [key for key in known if key not in columns]
    frame = pd.DataFrame(list(rows), columns=[*columns, *metrics])
    types = (
        dict.fromkeys(metrics, "float64")
        | dict.fromkeys(_COUNTS, "Int64")
        | {"rate": "float64", "speed": "float64", "round": "int64"}
    )
    return frame.astype({column: kind for column, kind in types.items() if column in frame}).copy()


def _workload(plan: PlannedCase) -> Row:
    return {name: getattr(plan, name) for name in _WORKLOAD}


def _accepted(study: StudyResults) -> Iterator[tuple[CaseResults, Row, RoundRecord]]:
    for case in study.cases:
        for number, outcome in case.rounds.items():
            if outcome.accepted:
                yield case, case.where | {"round": number}, outcome.accepted


def rounds_frame(study: StudyResults) -> pd.DataFrame:
    """Build a row for each accepted round. It holds all that a verdict needs, as rounds.csv is read back."""
    plans = {own.name: own.plan for own in study.deployments}
    versions = {
        (own.name, start.id): start.engine_version for own in study.deployments for start in own.starts
    }
    rows = []
    for case, names, record in _accepted(study):
        plan = plans[case.deployment]
        # We cannot restart a server that we did not start, so all its rounds share one start's luck.
        has_own_start = not plan.is_external and not record.imported_from
        context = {
            "engine": plan.engine,
            "workload": json.dumps(other_settings(case.plan), ensure_ascii=False),
            "start": record.start,
            "start_group": record.start if has_own_start else "",
            "date": _date(record.started_at),
            "engine_version": versions.get((plan.name, record.start)) or "",
            "doubts": " ".join(doubt.code for doubt in record.doubts),
        }
        rows.append(record.metrics | names | _workload(case.plan) | context | record.imported_columns)
    return _frame(rows, ROUND_COLUMNS)


def _date(time: float | None) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}" if time else ""


def summary_frame(study: StudyResults) -> pd.DataFrame:
    rows = [
        case.where | {"metric": key} | vars(stat) for case in study.cases for key, stat in case.stats.items()
    ]
    types = {"median": float, "min": float, "max": float, "rounds": int}
    return pd.DataFrame(rows, columns=["deployment", "case", "metric", *types]).astype(types)


def matrix_frame(study: StudyResults) -> pd.DataFrame:
    labels = {name: _labels(same) for name, same in grouped(study.cases, lambda case: case.name).items()}
    rows = []
    for case in study.cases:
        plan, described = case.plan, shape(case.plan)
        own = {
            "label": labels[case.name][case.deployment],
            "requests": case.requests,
            "family_title": f"{plan.family} ({described})" if described else plan.family,
            "shape": described,
            "load": float(plan.load or np.nan),
            "load_name": load_name(plan),
            "shared_prefix": plan.settings.shared_prefix,
            "planned_rounds": len(case.rounds),
            "valid_rounds": len(case.accepted),
            "speed": plan.settings.speed,
            **{name: getattr(plan.traits, name) for name in _TRAITS},
        }
        rows.append(case.medians | case.where | _workload(plan) | own)
    columns = ["deployment", "case", "label", *_WORKLOAD, *_DESCRIPTION, "planned_rounds", "valid_rounds"]
    return _frame(rows, [*columns, "speed", *_TRAITS])


def _labels(cases: list[CaseResults]) -> dict[str, str]:
    """Label the cases of one name, by deployment. Any two with the same label may be compared."""
    groups: list[list[CaseResults]] = []
    for case in cases:
        for group in groups:
            if not any(case.sent.differences(member.sent) for member in group):
                group.append(case)
                break
        else:
            groups.append([case])
    labels: dict[str, str] = {}
    for group in groups:
        first, label = group[0], group[0].name
        if len(groups) > 1:
            label += f" ({', '.join(filter(None, [shape(first.plan), load_name(first.plan)]))})"
        if label in labels.values():
            label += f", as on {first.deployment}"
        labels |= {case.deployment: label for case in group}
    return labels


def steps_frame(study: StudyResults) -> pd.DataFrame:
    rows = [
        step.metrics
        | names
        | {"rate": step.rate, "met": step.met, "outcome": step.outcome, "why": joined(step.problems)}
        for _, names, record in _accepted(study)
        for step in record.steps
    ]
    return _frame(rows, [*_ROUND_KEY, "rate", "met", "outcome", "why"])


def windows_frame(study: StudyResults) -> pd.DataFrame:
    rows = [
        window.metrics | names | {"start_s": window.start_s, "end_s": window.end_s}
        for _, names, record in _accepted(study)
        for window in record.windows
    ]
    return _frame(rows, [*_ROUND_KEY, "start_s", "end_s"])


def parts_frame(study: StudyResults) -> pd.DataFrame:
    rows = [
        metrics | names | {"part": part}
        for _, names, record in _accepted(study)
        for part, metrics in record.kinds.items()
    ]
    return _frame(rows, [*_ROUND_KEY, "part"])


def doubts_frame(study: StudyResults) -> pd.DataFrame:
    """A row for each reason to think that some `metrics` of a valid round look better than they are."""
    rows = [
        names | {"code": doubt.code, "text": doubt.text, "metrics": doubt.doubted_metrics}
        for _, names, record in _accepted(study)
        for doubt in record.doubts
    ]
    return pd.DataFrame(rows, columns=[*_ROUND_KEY, "code", "text", "metrics"])


def requests_frame(case: CaseResults) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = []
    for number, outcome in case.rounds.items():
        if not outcome.accepted:
            continue
        folder = outcome.folder
        paths = timings.step_files(folder)[: len(outcome.accepted.steps)] or [folder / timings.MEASURED]
        for path in paths:
            if path.exists():
                rate = timings.read_header(path).rate
                rows += (_request_row(number, rate, request) for request in timings.read_requests(path))
    frame = pd.DataFrame(rows, columns=list(_REQUEST_TYPES)).astype(_REQUEST_TYPES)
    return frame.sort_values(["round", "rate", "request"], ignore_index=True)


def _request_row(number: int, rate: float | None, request: timings.Request) -> tuple[object, ...]:
    latencies = latencies_ms(request) if succeeded(request) else (None, None, None)
    tokens = request.input_tokens, request.output_tokens, request.cached_tokens
    has_failed = not succeeded(request) and not is_without_text(request)
    error = (request.error or "no output") if has_failed else None
    sending = request.start_us / 1e6, rate, request.kind, error
    ideal = request.expected.cached_tokens if request.expected else None
    if ideal and request.input_tokens is not None:
        ideal = min(ideal, request.input_tokens)
    lag_ms = request.late_us / 1e3 if None not in (request.due_us, request.sent_us) else None
    return number, request.index, *latencies, *tokens, *sending, request.session, request.turn, ideal, lag_ms
