"""Reads from a round's raw times the figures that a goal is judged by."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

import numpy as np

from dayzero.judging.search import assess
from dayzero.metrics.requests import Requests, Rows, known
from dayzero.metrics.steady import steady_part
from dayzero.records import timings
from dayzero.records.manifest import PlannedCase
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.rules.goal import Figures, Reading, by_limits, is_own_search, read_load, read_search, read_step
from dayzero.rules.steps import objective_of
from dayzero.study.goal import Goal


def read_round(goal: Goal, case: PlannedCase, record: RoundRecord, folder: Path | None = None) -> Reading:
    """Judge a valid round. `folder` is that of its attempt; without raw times there, its metrics serve."""
    goal = goal.with_limits_of(case.settings.slo)
    if record.steps:
        return read_search(goal, case, record, list(_steps(goal, case, record, folder)))
    figures = _figures(goal, record.metrics, folder / timings.MEASURED if folder else None)
    return read_load(goal, case, record, replace(figures, offered=figures.offered or case.rate))


def _steps(goal: Goal, case: PlannedCase, record: RoundRecord, folder: Path | None) -> Iterator[Reading]:
    """The search's own verdicts hold only for its own limits. For others, the raw times are judged again."""
    is_own = is_own_search(goal, case, record)
    files = timings.step_files(folder) if folder and not is_own else []
    for step, file in zip_longest(record.steps, files[: len(record.steps)]):
        met, missed = step.met, is_own and step.outcome == "missed"
        if file:
            assessed = assess(file, objective_of(goal), step.rate)
            met, missed = assessed.met, bool(assessed.missed)
        reading = by_limits(goal, case, record, _figures(goal, step.metrics, file))
        yield read_step(reading, step.rate, met=met, missed=missed)


def _figures(goal: Goal, metrics: Metrics, file: Path | None) -> Figures:
    stored = Figures.stored(goal, metrics)
    if not (file and file.exists()):
        return stored
    raw = _from_raw_times(goal, file.absolute(), file.stat().st_mtime_ns)
    return replace(raw, rate=raw.rate or stored.rate, metrics=metrics)


@lru_cache(maxsize=4096)  # the screening asks again after every round
def _from_raw_times(goal: Goal, file: Path, _changed_at: int) -> Figures:
    requests = Requests(timings.read_requests(file), chunks=False)
    return figures_of(goal, timings.read_header(file), requests.rows())


def figures_of(goal: Goal, header: timings.Header, rows: Rows) -> Figures:
    """Take the figures from a round's steady window. Without one, it has no rate, and all latencies count."""
    steady = steady_part(rows, open_loop=bool(header.rate))
    replies = steady.replies if steady else rows[rows["completed"] == 1]
    latencies = {latency: known(replies[latency]) / 1e3 for latency in goal.limits}
    measured = {latency: values for latency, values in latencies.items() if values.size}
    return Figures(
        rate=steady.request_throughput if steady else 0,
        latencies_ms={name: float(np.percentile(measured[name], goal.percentile)) for name in measured},
        metrics={},
        requests=len(replies),
        over=max((int((latencies[name] > limit).sum()) for name, limit in goal.limits.items()), default=0),
        is_steady=bool(steady),
        offered=header.rate,
    )
