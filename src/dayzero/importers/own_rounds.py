"""Reads dayzero's own files: a line of rounds.csv, a round of `dayzero bench`, and summary.csv."""

import csv
import io
import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import JsonValue, ValidationError

from dayzero.errors import DayzeroError
from dayzero.importers.columns import WHOLE_NUMBERS
from dayzero.importers.details import Origin
from dayzero.importers.names import checked_name, folder_name
from dayzero.importers.runs import Fields, Run, checked_number, plain_text
from dayzero.records.bench import BenchRound
from dayzero.records.catalogue import is_metric
from dayzero.records.manifest import PlannedCase
from dayzero.records.notes import Note, note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.redaction import conceal
from dayzero.rules.likeness import other_settings
from dayzero.study.cases import KINDS_THAT_COUNT_FAILURES, CaseSettings, Kind
from dayzero.study.fields import fingerprint

SUMMARY_HEADER = "deployment,case,metric,median,min,max,rounds"


def _case(where: str, row: Fields) -> PlannedCase:
    """Build the case that a line belongs to, with no rounds yet."""
    if row["kind"] not in get_args(Kind):
        raise DayzeroError(f"{where}: kind is {row['kind']!r:.60}; expected {', '.join(get_args(Kind))}")
    name = checked_name(f"{where}: case", row.get("case") or "")
    numbers = ("input_tokens", "output_tokens", "concurrency", "requests", "rate")
    return PlannedCase(
        name=name,
        family=plain_text(row["family"]) or name,
        kind=row["kind"],
        rounds=0,
        key=fingerprint("imported", name),
        settings=_settings(where, row["workload"]),
        # A round that dayzero measured has a start. One that it had imported has none.
        fully_stated=bool(row.get("start")),
        **{key: checked_number(where, key, row.get(key)) for key in numbers},
    )


def own_run(where: str, file: Path, row: Fields) -> Run:
    case = _case(where, row)
    metrics: Metrics = {
        key: checked_number(where, key, value) for key, value in row.items() if is_metric(key)
    }
    known = {key: value for key, value in metrics.items() if value is not None}
    if not known:
        raise DayzeroError(f"{where}: holds no metric; restore the line, or remove it")
    if not re.fullmatch(r"[a-z0-9_ ]{0,300}", doubts := row.get("doubts") or ""):
        raise DayzeroError(f"{where}: doubts is {doubts!r:.60}; expected codes, so restore the cell")
    problems = []
    if known.get("failed") and case.kind not in KINDS_THAT_COUNT_FAILURES:
        problems.append(note("imported_failures", failed=known["failed"]))
    number, start = checked_number(where, "round", row.get("round")), plain_text(row.get("start"))
    # A throughput that dayzero left empty must not be derived from the totals, as it is for other tools.
    stated: Metrics = {"output_throughput": None, "request_throughput": None, **metrics}
    origin = Origin(fingerprint=fingerprint(known, number, start), stated=stated)
    record = RoundRecord(
        valid=not problems,
        notes=[*problems, *(Note(code, "doubt") for code in doubts.split())],
        client="unknown",
        imported_from=plain_text(file.name),
        # A file of 0.2 has no `start_group`. It may hide a url or a doubt, so it confirms nothing.
        imported_columns={key: plain_text(row.get(key)) for key in ("start_group", "date", "engine_version")},
        start=start,
        metrics=origin.metrics(),
    )
    deployment = checked_name(f"{where}: deployment", row.get("deployment") or "")
    labels = {"deployment": deployment, "engine": plain_text(row.get("engine")), "case": case.name}
    return Run(where, file, labels, number, origin, record, case, is_ours=True)


def bench_run(where: str, file: Path, data: Fields) -> Run:
    """Read a round of `dayzero bench` as the line that rounds.csv would have, named after its file."""
    try:
        record = BenchRound.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = plain_text(".".join(map(str, first["loc"])))
        raise DayzeroError(f"{where}: {field}: {first['msg']}; restore what `dayzero bench` wrote") from None
    line = {
        "deployment": folder_name(where, file.stem),
        "engine": record.engine,
        "case": record.case.name,
        "workload": json.dumps(other_settings(record.case)),
        "start": "bench",
        "doubts": " ".join(doubt.code for doubt in record.doubts),
    }
    run = own_run(where, file, record.metrics | dict(record.case) | line)
    origin = run.origin.model_copy(update={"model": plain_text(record.request.get("model")) or None})
    problems = [note("imported_problem", said=plain_text(problem.text)) for problem in record.problems]
    verdict = {"valid": False, "notes": [*problems, *run.record.doubts]} if problems else {}
    return replace(run, origin=origin, record=run.record.model_copy(update=verdict))


def summary_runs(file: Path, text: str) -> list[Run]:
    """Read summary.csv as rounds, so that it can be a side of a comparison.

    With up to three rounds, the median and the range are the rounds' own values. With more, only the median
    is read. The file does not say which figures belong to one round, so `dayzero import` does not take it.
    """
    rounds: dict[tuple[str, str, int], dict[str, Any]] = defaultdict(dict)
    lines = csv.reader(io.StringIO(text))
    try:
        next(lines)
        for deployment, case, metric, median, low, high, count in filter(any, lines):
            known = {2: [low, high], 3: [median, low, high]}.get(int(count), [median])
            for number, value in enumerate(map(float, known), 1):
                rounds[deployment, case, number][metric] = value // 1 if metric in WHOLE_NUMBERS else value
    except (ValueError, csv.Error):
        raise DayzeroError(f"{file}, line {lines.line_num}: not of a summary.csv; restore the file") from None
    runs = []
    for (deployment, case, number), metrics in rounds.items():
        first = rounds[deployment, case, 1]
        kind = "slo" if "slo_max_rate" in first else "soak" if "failure_ratio" in first else "fixed"
        names = {"deployment": deployment, "case": case, "family": case, "kind": kind, "workload": None}
        runs.append(own_run(f"{file}, case {case}", file, metrics | names | {"round": number}))
    return runs


def _settings(where: str, workload: str | None) -> dict[str, JsonValue]:
    try:
        settings: dict[str, JsonValue] = conceal(json.loads(workload or "{}"))
        known = settings.keys() & CaseSettings.model_fields
        CaseSettings.model_validate({key: settings[key] for key in known})
    except (ValueError, AttributeError, RecursionError):
        raise DayzeroError(
            f"{where}: workload is {workload!r:.60}; expected a case's settings as JSON, so restore the cell"
        ) from None
    return settings
