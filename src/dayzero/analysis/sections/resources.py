"""What the servers used: peaks over the valid rounds, and traces over each start."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dayzero.analysis.document import (
    Block,
    Cell,
    Chart,
    Column,
    Dot,
    Figure,
    Key,
    Series,
    Span,
    Table,
    section,
)
from dayzero.analysis.plots import file_name, key
from dayzero.analysis.quantities import Quantity
from dayzero.analysis.results import DeploymentResults, StudyResults
from dayzero.analysis.wording import NONE, grouped
from dayzero.records.starts import StartRecord
from dayzero.records.telemetry import Sample

_PEAKS = (
    Quantity("peak_card_utilization_percent", "One card: utilisation", "%", 0),
    Quantity("peak_card_memory_mib", "One card: memory", "GiB", 2, 1024),
    Quantity("peak_card_power_w", "One card: power", "W", 0),
    Quantity("peak_card_temperature_c", "One card: temperature", "°C", 0),
    Quantity("peak_total_memory_mib", "All cards together: memory", "GiB", 2, 1024),
    Quantity("peak_total_power_w", "All cards together: power", "W", 0),
    Quantity("mean_server_cpu_percent", "Server CPU, mean of the busiest round", "% of one core", 0),
    Quantity("peak_server_memory_mib", "Server memory", "GiB", 2, 1024),
    Quantity("peak_running_requests", "Requests running", "", 0),
    Quantity("peak_waiting_requests", "Requests waiting", "", 0),
    Quantity("peak_cache_usage", "KV cache in use", "%", 1, 0.01),
    Quantity("preemptions", "Preemptions in one round", "", 0),
)
_OF_CARDS = (
    Quantity("utilization_percent", "Card utilisation", "%", 0),
    Quantity("memory_mib", "Card memory", "GiB", 0, 1024),
    Quantity("power_w", "Card power", "W", 0),
    Quantity("temperature_c", "Card temperature", "°C", 0),
    Quantity("clock_mhz", "Card clock", "MHz", 0),
)
_OF_PROCESSES = (
    Quantity("cpu_percent", "Server CPU", "% of one core", 0),
    Quantity("memory_mib", "Server memory", "GiB", 0, 1024),
)
_OF_ENGINES = (
    Quantity("waiting", "Queue", "requests waiting", 0),
    Quantity("cache_usage", "KV cache in use", "%", 0, 0.01),
)
_MAX_STARTS = 3
_MAX_DOTS = 1000

Track = list[tuple[float, float | None]]
"""Times and values."""


def resources(study: StudyResults) -> list[Block]:
    blocks: list[Block] = []
    for index, deployment in enumerate(study.deployments, 1):
        # The starts that served the most results tell the most, and each costs a page of figures.
        served = grouped(deployment.accepted, lambda record: record.start)
        chosen = sorted(deployment.serving_starts, key=lambda start: -len(served.get(start.id, ())))[
            :_MAX_STARTS
        ]
        for number, start in enumerate(deployment.starts, 1):
            if start in chosen:
                charts = _traces(
                    study, deployment, start, file_name("resources", index, deployment.name, number)
                )
                caption = "Samples over the whole start, with each round shaded; the gaps between rounds hold warm-ups."
                caption += (
                    f" Of {len(deployment.serving_starts)} starts, those with the most results are drawn."
                    * (len(deployment.serving_starts) > _MAX_STARTS)
                )
                blocks += section(f"{deployment.name}, start {number}", Figure(caption, charts), level=3)
    return section("Resources", _peaks(study), *blocks)


def _peaks(study: StudyResults) -> Table:
    def peak(deployment: DeploymentResults, quantity: Quantity) -> str:
        stats = (case.stats.get(quantity.metric) for case in deployment.cases)
        return quantity.number(max((stat.max for stat in stats if stat), default=None))

    rows: list[list[Cell]] = [
        [each.title, *(peak(own, each) for own in study.deployments)] for each in _PEAKS
    ]
    columns = [Column("Peak"), *(Column(key(study, name), "number") for name in study.names)]
    note = "These are samples, so a short peak may be missed. Memory includes caches and workspaces, beside the weights."
    return Table(
        "Peaks during the valid rounds", columns, [r for r in rows if set(r[1:]) != {NONE}], note
    ).trimmed()


def _traces(study: StudyResults, deployment: DeploymentResults, start: StartRecord, stem: str) -> list[Chart]:
    samples = sorted(study.samples(deployment.name, start), key=lambda sample: sample.time)
    if len(samples) < 2:
        return []
    origin = min(samples[0].time, start.launched_at or math.inf)
    unit, size = ("min", 60) if samples[-1].time - origin > 300 else ("s", 1)
    spans = [
        replace(s, start=max(0, s.start - origin) / size, end=(s.end - origin) / size)
        for s in _spans(deployment, start)
        if s.end > origin
    ]
    charts = []
    for quantity, noun, tracks in _tracks(samples):
        # A quantity that is unsupported, or never leaves zero, has nothing to draw.
        if not any(value for track in tracks.values() for _, value in track):
            continue
        series = [
            Series(
                key(study, deployment.name) if len(tracks) == 1 else Key(name, index, noun),
                [
                    Dot((time - origin) / size, math.nan if value is None else value / quantity.divisor)
                    for time, value in _extremes(track)
                ],
            )
            for index, (name, track) in enumerate(tracks.items())
        ]
        name, title = file_name(stem, quantity.name), f"{quantity.name}: {deployment.name}"
        charts.append(
            Chart(
                name, title, "trace", f"Time since the launch ({unit})", quantity.title, series, spans=spans
            )
        )
    return charts


def _tracks(samples: Sequence[Sample]) -> Iterator[tuple[Quantity, str, dict[str, Track]]]:
    hosts = grouped((sample for sample in samples if sample.source == "host"), lambda sample: sample.process)
    cards = grouped(
        ((sample, card) for own in hosts.values() for sample in own for card in sample.cards),
        lambda pair: f"{pair[0].process} " * (len(hosts) > 1) + f"card {pair[1].index}",
    )
    used = {name: own for name, own in cards.items() if any(card.own_processes != 0 for _, card in own)}
    for each in _OF_CARDS:
        yield (
            each,
            "card",
            {n: [(s.time, getattr(card, each.metric)) for s, card in own] for n, own in used.items()},
        )
    for each in _OF_PROCESSES:
        yield (
            each,
            "process",
            {n: [(s.time, getattr(s, each.metric)) for s in own] for n, own in hosts.items()},
        )
    engines = grouped((s for s in samples if s.server or s.source == "engine"), lambda sample: sample.process)
    for each in _OF_ENGINES:
        yield (
            each,
            "process",
            {n: [(s.time, s.server.get(each.metric)) for s in own] for n, own in engines.items()},
        )


def _extremes(track: Track) -> Track:
    """A long track's lowest and highest sample in each sliver of time, so that thinning loses no peak."""
    step = math.ceil(2 * len(track) / _MAX_DOTS)
    if step <= 2:
        return track
    kept: Track = []
    for first in range(0, len(track), step):
        sliver = track[first : first + step]
        known = [(value, time) for time, value in sliver if value is not None]
        kept += sorted({(time, value) for value, time in (min(known), max(known))}) if known else sliver[:1]
    return kept


def _spans(deployment: DeploymentResults, start: StartRecord) -> list[Span]:
    spans = (
        [Span(start.launched_at, start.ready_at, "", "start-up")]
        if start.launched_at and start.ready_at
        else []
    )
    for outcome in deployment.groups.values():
        spans += [
            Span(each.started_at, each.ended_at, "", "checks")
            for each in outcome.attempts
            if each.start == start.id and each.started_at and each.ended_at
        ]
    for case in deployment.cases:
        spans += [
            Span(each.started_at, each.ended_at, case.name, "round" if each.valid else "failed round")
            for measured in case.rounds.values()
            for each in measured.attempts
            if each.start == start.id and each.started_at and each.ended_at
        ]
    return sorted(spans, key=lambda span: span.start)
