"""Computes the resources that one round used, from the samples around it."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import groupby, repeat
from statistics import fmean

from dayzero.metrics.tracks import FRESH_S, CardReadings, Series, Track, total
from dayzero.records.definitions import WHOLE_INTERVAL_SINCE
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.telemetry import Sample

REACH_S = 60.0
"""Samples that are further than this from a round are ignored."""
_SHORTEST_S = 0.5  # CPU time moves in ticks of 10 ms, so a share of less than this is noise
_POWER_PEAKS = ("peak_total_power_w", "peak_card_power_w")
_MOMENTARY = (
    *_POWER_PEAKS,
    *("peak_card_temperature_c", "min_card_clock_mhz"),
    *("mean_card_utilization_percent", "peak_card_utilization_percent"),
    *("peak_running_requests", "peak_waiting_requests", "peak_cache_usage"),
)
"""The metrics of figures that change from one moment to the next. Counters and memory do not."""


@dataclass
class CardView:
    """One GPU, as one of the deployment's processes saw it."""

    track: Track
    readings: CardReadings

    def is_during(self, time: float) -> bool:
        return self.track.start < time <= self.track.end + FRESH_S

    @property
    def during(self) -> list[int]:
        """The positions of the readings that show the round."""
        return [position for position, time in enumerate(self.readings.times) if self.is_during(time)]

    @property
    def used(self) -> bool:
        counts = list(self.readings.values("own_processes"))
        return any(counts) or counts[-1] is None

    @property
    def name(self) -> str:
        process = self.track.samples[0].process
        return f"card {self.readings.index}" + ("" if process == "server" else f" of {process}")

    def series(self, figure: str) -> Series:
        return self.readings.series(figure, self.track.start, self.track.end + FRESH_S)


def tracks_around(samples: Iterable[Sample], start: float, end: float) -> list[Track]:
    """Sort the samples near a round into one track for each process and source."""
    by_source: dict[tuple[str, str], Track] = {}
    for sample in samples:
        if start - REACH_S <= sample.time <= end + REACH_S:
            source = sample.process, sample.source
            if sample.time <= start or source not in by_source:
                by_source[source] = Track(sample, start, end)
            by_source[source].take(sample)
    return [track for _, track in sorted(by_source.items())]


def resource_metrics(
    tracks: list[Track], clients: list[Track], record: RoundRecord, seconds: float
) -> Metrics:
    """Compute a round's resource metrics. Those that have no data are left out."""
    used = [view for views in views_by_card(tracks) if (view := first_used(views))]
    metrics = _card_metrics(used, seconds) | _server_metrics(tracks, seconds)
    metrics |= _gauge_metrics(tracks, record) | _host_metrics(tracks, clients)
    if record.definitions >= WHOLE_INTERVAL_SINCE:
        metrics |= dict.fromkeys(_unsupported(metrics, tracks, seconds))
    # An SLO search spends its energy on every step, and reports the tokens of one.
    energy = metrics["energy_j"]
    tokens = record.metrics.get("total_output_tokens")
    if energy and tokens and not record.steps:
        metrics["joules_per_output_token"] = energy / tokens
    return {name: value for name, value in metrics.items() if value is not None}


def _unsupported(metrics: Metrics, tracks: list[Track], seconds: float) -> tuple[str, ...]:
    """Name the metrics for which the round has too few samples."""
    if any(seconds < track.interval for track in tracks):
        return _MOMENTARY if metrics["energy_j"] else (*_MOMENTARY, "mean_total_power_w")
    # The mean comes from a counter, which misses nothing.
    has_missed_peak = (metrics["peak_total_power_w"] or 0) < 0.99 * (metrics["mean_total_power_w"] or 0)
    return _POWER_PEAKS if has_missed_peak else ()


def views_by_card(tracks: list[Track]) -> list[list[CardView]]:
    """Group the views by physical GPU, since several of the deployment's processes may see the same one."""
    cards: dict[str, list[CardView]] = {}
    for track in tracks:
        for name, readings in track.cards.items():
            cards.setdefault(name, []).append(CardView(track, readings))
    return list(cards.values())


def first_used(views: list[CardView]) -> CardView | None:
    return next((view for view in views if view.used), None)


def _peak_of_sum(parts: Sequence[Series]) -> float | None:
    """The highest sum at one time, which is not the sum of the peaks. Each part is in the order of time."""
    numbered = (zip(series, repeat(number)) for number, series in enumerate(parts))
    latest: dict[int, float] = {}
    sums = []
    for _, readings in groupby(merge(*numbered), key=lambda reading: reading[0][0]):
        latest |= {number: value for (_, value), number in readings}
        if len(latest) == len(parts):
            sums.append(sum(latest.values()))
    return max(sums, default=None)


def _card_metrics(cards: list[CardView], duration: float) -> Metrics:
    def values(figure: str) -> Iterator[float]:
        return (value for card in cards for _, value in card.series(figure))

    energy = total([card.track.rise("energy_j", card.readings) for card in cards])
    # Chips that share a module have one power reading between them.
    powered = [card for card in cards if any(card.series("power_w"))]
    if not all(card.during for card in cards):
        powered = []
    sampled_power = total([fmean(value for _, value in card.series("power_w")) for card in powered])
    utilization = array("d", values("utilization_percent"))
    return {
        "cards_used": len(cards) or None,
        "energy_j": energy or None,  # the counter may not change during a very short round
        "mean_total_power_w": energy / duration if energy else sampled_power,
        "peak_total_power_w": _peak_of_sum([card.series("power_w") for card in powered]),
        "peak_card_power_w": max(values("power_w"), default=None),
        "peak_total_memory_mib": _peak_of_sum([card.series("memory_mib") for card in cards]),
        "peak_card_memory_mib": max(values("memory_mib"), default=None),
        "mean_card_utilization_percent": fmean(utilization) if utilization else None,
        "peak_card_utilization_percent": max(utilization, default=None),
        "peak_card_temperature_c": max(values("temperature_c"), default=None),
        "min_card_clock_mhz": min(values("clock_mhz"), default=None),
    }


def _server_metrics(tracks: list[Track], duration: float) -> Metrics:
    hosts = [track for track in tracks if track.source == "host"]
    cpu_s = total([track.rise("cpu_s") for track in hosts])
    memory = [track.series("memory_mib", track.start, track.end + FRESH_S) for track in hosts]
    engines = [track for track in tracks if any(track.series("preemptions"))]
    return {
        "mean_server_cpu_percent": None if cpu_s is None else 100 * cpu_s / duration,
        "peak_server_memory_mib": _peak_of_sum(memory),
        "preemptions": total([track.rise("preemptions", whole=True) for track in engines]),
    }


def _gauge_metrics(tracks: list[Track], record: RoundRecord) -> Metrics:
    """The peaks of the engine's gauges, unless the engine updates them too rarely to describe this round."""
    checks_staleness = record.definitions > 1

    def readings(track: Track, name: str) -> Series:
        since = track.gauges_moved_at if checks_staleness else track.start
        # Not the sample after the round: by then the queue is empty.
        return [(time, value) for time, value in track.series(name, track.start) if since <= time < track.end]

    def gauge(name: str) -> list[Series]:
        return [series for track in tracks if (series := readings(track, name))]

    running, waiting = _peak_of_sum(gauge("running")), _peak_of_sum(gauge("waiting"))
    if checks_staleness and running is not None and running + (waiting or 0) < _mean_in_flight(record) / 2:
        return {}
    return {
        "peak_running_requests": running,
        "peak_waiting_requests": waiting,
        "peak_cache_usage": max((value for part in gauge("cache_usage") for _, value in part), default=None),
    }


def _mean_in_flight(record: RoundRecord) -> float:
    """The mean number of requests in flight as the client saw it, by Little's law."""
    return (record.metrics.get("request_throughput") or 0) * (record.metrics.get("mean_e2el_ms") or 0) / 1e3


def _host_metrics(servers: Sequence[Track], clients: Sequence[Track]) -> Metrics:
    """Compute the worst value of each metric over the servers' hosts.

    If those were not sampled, the client's host is used.
    """
    serving = {track.host_id for track in servers if track.host}
    per_host = [
        # The client comes first, so that one Python does the calibration for all deployments on its host.
        _metrics_of_host([track for track in (*clients, *servers) if track.host_id == host])
        for host in serving or {track.host_id for track in clients}
    ]
    metrics: Metrics = {
        name: max((value for host in per_host if (value := host.get(name)) is not None), default=None)
        for name in ("host_other_cpu_percent", "host_steal_percent", "host_calibration_ms")
    }
    # Other load matters most on the smallest host.
    cores = (count for track in (servers if serving else clients) for count in track.values("cores"))
    metrics["host_cores"] = min((int(count) for count in cores if count), default=None)
    # The CPU time of a process whose sampler failed would be counted as other load.
    if any(track.source == "host" and track.rise("cpu_s") is None for track in servers):
        metrics["host_other_cpu_percent"] = None
    return metrics


def _metrics_of_host(tracks: Sequence[Track]) -> Metrics:
    calibrations = (track.calibration_ms for track in tracks if track.calibration_ms)
    metrics: Metrics = {"host_calibration_ms": next(calibrations, None)}
    duration = tracks[0].end - tracks[0].start
    busy, stolen = tracks[0].rise("busy_s"), tracks[0].rise("steal_s")
    if busy is None or stolen is None or duration < _SHORTEST_S:
        return metrics
    # Divide by at least one core's time, or a single tick on an idle host would be a large share.
    metrics["host_steal_percent"] = 100 * stolen / max(busy + stolen, duration)
    own = total([track.rise("own_s" if track.source == "client" else "cpu_s") for track in tracks])
    if own is not None:
        metrics["host_other_cpu_percent"] = 100 * max(0.0, busy - own) / duration
    return metrics
