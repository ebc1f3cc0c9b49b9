"""What the servers used: peaks over the valid rounds, and traces over each start."""

import math
from collections import Counter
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
from dayzero.records.telemetry import Card, Sample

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
        # Each start costs a page of figures. Those that served most tell most; one that died tells why.
        served = Counter(record.start for record in deployment.accepted)
        ranked = sorted(deployment.serving_starts, key=lambda start: -served[start.id])
        chosen = ranked[:_MAX_STARTS] + [start for start in deployment.current_starts if start.died][-1:]
        caption = "Samples over the whole start. Each round is shaded, and its warm-up lies just before it."
        if ranked[_MAX_STARTS:]:
            caption += f" Of the {len(ranked)} starts that served results, the busiest are drawn."
        for number, start in enumerate(deployment.starts, 1):
            if start in chosen:
                stem = file_name("resources", index, deployment.name, "start", number)
                figure = Figure(caption, _traces(study, deployment, start, stem))
                blocks += section(f"{deployment.name}, start {number}", figure, level=3)
    return section("Resources", _peaks(study), *blocks)


def _peaks(study: StudyResults) -> Table:
    def peak(deployment: DeploymentResults, quantity: Quantity) -> str:
        stats = (case.stats.get(quantity.metric) for case in deployment.cases)
        return quantity.number(max((stat.max for stat in stats if stat), default=None))

    rows: list[list[Cell]] = [
        [each.title, *(peak(own, each) for own in study.deployments)] for each in _PEAKS
    ]
    columns = [Column("Peak", "label"), *(Column(key(study, name), "number") for name in study.names)]
    note = "Sampling may miss a short peak. Memory holds caches and workspaces as well as the weights."
    known = [row for row in rows if set(row[1:]) != {NONE}]
    return Table("Peaks during the valid rounds", columns, known, note).trimmed()


def _traces(study: StudyResults, deployment: DeploymentResults, start: StartRecord, stem: str) -> list[Chart]:
    samples = sorted(study.samples(deployment.name, start), key=lambda sample: sample.time)
    if len(samples) < 2:
        return []
    origin = min(samples[0].time, start.launched_at or math.inf)
    unit, size = ("min", 60) if samples[-1].time - origin > 300 else ("s", 1)
    spans = [
        replace(span, start=max(0, span.start - origin) / size, end=(span.end - origin) / size)
        for span in _spans(deployment, start)
        if span.end > origin
    ]

    def dots(track: Track, quantity: Quantity) -> list[Dot]:
        return [
            Dot((time - origin) / size, math.nan if value is None else value / quantity.divisor)
            for time, value in _extremes(track)
        ]

    charts = []
    for quantity, noun, tracks in _tracks(samples):
        # A quantity that is unsupported, or never leaves zero, has nothing to draw.
        if any(value for track in tracks.values() for _, value in track):
            own = key(study, deployment.name)
            series = [
                Series(Key(name, index, noun) if len(tracks) > 1 else own, dots(track, quantity))
                for index, (name, track) in enumerate(tracks.items())
            ]
            name, title = file_name(stem, quantity.name), f"{quantity.name}: {deployment.name}"
            axis = f"Time since the launch ({unit})"
            charts.append(Chart(name, title, "trace", axis, quantity.title, series, spans=spans))
    return charts


def _tracks(samples: Sequence[Sample]) -> Iterator[tuple[Quantity, str, dict[str, Track]]]:
    hosts = grouped((sample for sample in samples if sample.source == "host"), lambda sample: sample.process)
    cards: dict[str, list[tuple[float, Card | None]]] = {}
    for process, own in hosts.items():
        readings = [(sample.time, {card.index: card for card in sample.cards}) for sample in own]
        for index in sorted({card.index for s in own for card in s.cards if card.own_processes != 0}):
            # A sample without the card leaves a gap in its line.
            name = f"{process} " * (len(hosts) > 1) + f"card {index}"
            cards[name] = [(time, seen.get(index)) for time, seen in readings]
    for each in _OF_CARDS:
        yield each, "card", {n: [(t, getattr(c, each.metric, None)) for t, c in r] for n, r in cards.items()}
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
