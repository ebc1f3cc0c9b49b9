"""The frames about server starts, their probes, and the samples taken while they lived."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from dayzero.analysis.results import DeploymentResults, StudyResults
from dayzero.records.starts import StartRecord
from dayzero.records.telemetry import CARD_FIGURES, GAUGES, Sample, read_lines, read_samples

CARD_TROUBLES = ("throttled", "clock_lost", "foreign_process", "foreign_memory")
_LOGGED_TIMES = ["load_weights_s", "compile_s", "capture_graphs_s"]
_TIMES = ["began_at", "launched_at", "ready_at", "ended_at"]
_BATCH = 1000  # the samples that are held as objects at one time
_MOST_SAMPLES_DRAWN = 2000
_SLIVERS = 400  # the number of time intervals to which a start with more samples is reduced


def starts_frame(study: StudyResults) -> pd.DataFrame:
    """Build a row for each start.

    `serving` marks the starts that served accepted results, or the latest when none did. For a deployment
    with several processes, the log's facts are the longest times and the smallest cache.
    """
    # Hosts are numbered, so that a report can tell them apart without naming them.
    names = dict.fromkeys(start.host for own in study.deployments for start in own.starts if start.host)
    hosts = {name: f"host {number}" for number, name in enumerate(names, 1)}
    rows = [
        {
            "deployment": deployment.name,
            "number": number,
            "start": start.id,
            "outcome": _outcome(start),
            "current": start in deployment.current_starts,
            "serving": start in deployment.serving_starts,
            "results_served": sum(record.start == start.id for record in deployment.accepted),
            "host": hosts.get(start.host),
            "eventful": _is_eventful(deployment, start),
            "error": start.error,
            "died": start.died,
            **{name: getattr(start, name) for name in _TIMES},
            **_logged(start),
        }
        for deployment in study.deployments
        for number, start in enumerate(deployment.starts, 1)
    ]
    columns = ["deployment", "number", "start", "outcome", "current", "serving", "results_served", "host"]
    times = [*_TIMES, *_LOGGED_TIMES]
    frame = pd.DataFrame(rows, columns=[*columns, "eventful", "error", "died", *times, "kv_cache_tokens"])
    types = dict.fromkeys(times, float) | dict.fromkeys(["current", "serving", "eventful"], bool)
    return frame.astype(types | {"number": int, "results_served": int, "kv_cache_tokens": "Int64"})


def _outcome(start: StartRecord) -> str:
    if start.error:
        return "failed"
    if start.died:
        return "died"
    return "ready" if start.ready_at else "never ready"


def _logged(start: StartRecord) -> dict[str, float | None]:
    def known(name: str) -> list[float]:
        return [value for facts in start.log_facts.values() if (value := getattr(facts, name)) is not None]

    times = {name: max(known(name), default=None) for name in _LOGGED_TIMES}
    return times | {"kv_cache_tokens": min(known("kv_cache_tokens"), default=None)}


def _is_eventful(deployment: DeploymentResults, start: StartRecord) -> bool:
    """Whether it died, served a soak, or had a round with failed requests or with trouble on a card."""
    return bool(start.died) or any(
        case.plan.kind == "soak" or attempt.metrics.get("failed") or any(map(attempt.has, CARD_TROUBLES))
        for case in deployment.cases
        for outcome in case.rounds.values()
        for attempt in outcome.current
        if attempt.start == start.id
    )


def probes_frame(study: StudyResults) -> pd.DataFrame:
    """A row for each probe of each process of the starts that served results."""
    fields = ["process", "status", "waived", "summary", "remedy", "evidence"]
    rows = [
        (deployment.name, probe.name, *(getattr(probe, field) for field in fields))
        for deployment in study.deployments
        for start in deployment.serving_starts
        for probe in start.probes
    ]
    return pd.DataFrame(rows, columns=["deployment", "probe", *fields])


def telemetry_frame(study: StudyResults, deployment: str) -> pd.DataFrame:
    """A row for each sample of a deployment's processes, and one for each `card` in it."""
    # In batches, since samples take far less room in a frame than as objects.
    frames = [
        frame
        for start in study.deployment(deployment).starts
        for frame in _batches(start.id, _telemetry_file(study, deployment, start.id), _BATCH)
    ]
    return pd.concat(frames, ignore_index=True) if frames else _samples_frame("", [])


def telemetry_to_draw(study: StudyResults, deployment: str, start: str) -> pd.DataFrame:
    """Read a bounded number of one start's samples, with the columns of `Study.telemetry`.

    A long start is cut into short intervals. In each, every process and GPU gets two rows: its lowest
    readings and its highest. So no peak is lost.
    """
    path = _telemetry_file(study, deployment, start)
    total = sum(1 for _ in read_lines(path))
    if total <= _MOST_SAMPLES_DRAWN:
        return _samples_frame(start, list(read_samples(path)))
    intervals = _batches(start, path, math.ceil(total / _SLIVERS))
    return pd.concat(map(_extremes, intervals), ignore_index=True)


def _extremes(frame: pd.DataFrame) -> pd.DataFrame:
    by_line = frame.groupby(["start", "process", "source", "card"], sort=False, dropna=False)
    lowest = by_line.min().assign(time=frame["time"].min())
    highest = by_line.max().assign(time=frame["time"].max())
    return pd.concat([lowest, highest]).reset_index()[frame.columns]


def _telemetry_file(study: StudyResults, deployment: str, start: str) -> Path:
    return study.records.start_dir(deployment, start) / "telemetry.jsonl"


def _batches(start: str, path: Path, size: int) -> Iterator[pd.DataFrame]:
    samples = read_samples(path)
    while batch := list(islice(samples, size)):
        yield _samples_frame(start, batch)


def _samples_frame(start: str, samples: list[Sample]) -> pd.DataFrame:
    rows = []
    for sample in samples:
        if sample.source == "client":
            continue
        where = {"start": start, "time": sample.time, "process": sample.process, "source": sample.source}
        own = {"cpu_percent": sample.cpu_percent, "server_memory_mib": sample.memory_mib}
        rows.append(where | own | sample.server)
        rows += [where | vars(card) | {"card": card.index} for card in sample.cards]
    numbers = [*CARD_FIGURES, "cpu_percent", "server_memory_mib", *GAUGES]
    frame = pd.DataFrame(rows, columns=["start", "time", "process", "source", "card", *numbers])
    return frame.astype(dict.fromkeys(["time", *numbers], float) | {"card": "Int64"})
