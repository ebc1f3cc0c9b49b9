"""Computes the resources that one round used, from the samples around it."""

from array import array
from collections.abc import Iterable, Sequence
from heapq import merge
from itertools import groupby, repeat
from statistics import fmean

from dayzero.metrics.tracks import CardTrack, Series, SourceTrack, by_card, values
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


def tracks_around(samples: Iterable[Sample], start: float, end: float) -> list[SourceTrack]:
    """Sort the samples near a round into one track for each process and source."""
    by_source: dict[tuple[str, str], SourceTrack] = {}
    for sample in samples:
        if start - REACH_S <= sample.time <= end + REACH_S:
            source = sample.process, sample.source
            if sample.time <= start or source not in by_source:
                by_source[source] = SourceTrack(sample, start, end)
            by_source[source].take(sample)
    return [track for _, track in sorted(by_source.items())]


def resource_metrics(
    tracks: list[SourceTrack], clients: list[SourceTrack], record: RoundRecord, seconds: float
) -> Metrics:
    """Compute a round's resource metrics. Those that have no data are left out."""
    used = [card for card, *_ in by_card(tracks) if card.is_used]
    metrics = _card_metrics(used, seconds) | _server_metrics(tracks, seconds)
    metrics |= _gauge_metrics(tracks, record) | _host_metrics(tracks, clients, seconds)
    if record.definitions >= WHOLE_INTERVAL_SINCE:
        metrics |= dict.fromkeys(_unsupported(metrics, tracks, seconds))
    # An SLO search spends its energy on every step, and reports the tokens of one.
    energy = metrics["energy_j"]
    tokens = record.metrics.get("total_output_tokens")
    if energy and tokens and not record.steps:
        metrics["joules_per_output_token"] = energy / tokens
    return {name: value for name, value in metrics.items() if value is not None}


def _unsupported(metrics: Metrics, tracks: list[SourceTrack], seconds: float) -> tuple[str, ...]:
    """Name the metrics for which the round has too few samples."""
    if any(seconds < track.first.interval for track in tracks):
        return _MOMENTARY if metrics["energy_j"] else (*_MOMENTARY, "mean_total_power_w")
    # The mean comes from a counter, which misses nothing.
    has_missed_peak = (metrics["peak_total_power_w"] or 0) < 0.99 * (metrics["mean_total_power_w"] or 0)
    return _POWER_PEAKS if has_missed_peak else ()


def _total(parts: list[float | None]) -> float | None:
    """Sum the parts. Return None if one is missing, because the sum would be too low."""
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None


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


def _card_metrics(cards: list[CardTrack], duration: float) -> Metrics:
    energy = _total([card.rise("energy_j") for card in cards])
    # Chips that share a module have one power reading between them.
    powered = [card for card in cards if any(card.series("power_w"))]
    if not all(card.readings_in_round for card in cards):
        powered = []
    sampled_power = _total([fmean(values([card], "power_w")) for card in powered])
    utilization = array("d", values(cards, "utilization_percent"))
    return {
        "cards_used": len(cards) or None,
        "energy_j": energy or None,  # the counter may not change during a very short round
        "mean_total_power_w": energy / duration if energy else sampled_power,
        "peak_total_power_w": _peak_of_sum([card.series("power_w") for card in powered]),
        "peak_card_power_w": max(values(cards, "power_w"), default=None),
        "peak_total_memory_mib": _peak_of_sum([card.series("memory_mib") for card in cards]),
        "peak_card_memory_mib": max(values(cards, "memory_mib"), default=None),
        "mean_card_utilization_percent": fmean(utilization) if utilization else None,
        "peak_card_utilization_percent": max(utilization, default=None),
        "peak_card_temperature_c": max(values(cards, "temperature_c"), default=None),
        "min_card_clock_mhz": min(values(cards, "clock_mhz"), default=None),
    }


def _server_metrics(tracks: list[SourceTrack], duration: float) -> Metrics:
    hosts = [track for track in tracks if track.source == "host"]
    cpu_s = _total([track.rise("cpu_s") for track in hosts])
    engines = [track for track in tracks if any(track.series("preemptions", around=True))]
    return {
        "mean_server_cpu_percent": None if cpu_s is None else 100 * cpu_s / duration,
        "peak_server_memory_mib": _peak_of_sum([track.series("memory_mib") for track in hosts]),
        "preemptions": _total([track.rise("preemptions", whole=True) for track in engines]),
    }


def _gauge_metrics(tracks: list[SourceTrack], record: RoundRecord) -> Metrics:
    """The peaks of the engine's gauges, unless the engine updates them too rarely to describe this round."""
    checks_staleness = record.definitions > 1

    def readings(track: SourceTrack, name: str) -> Series:
        since = track.gauges_moved_at if checks_staleness else track.start
        # Not the sample after the round: by then the queue is empty.
        return [(time, value) for time, value in track.series(name) if since <= time < track.end]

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


def _host_metrics(servers: list[SourceTrack], clients: list[SourceTrack], duration: float) -> Metrics:
    """Compute the worst value of each metric over the servers' hosts.

    If those were not sampled, the client's host is used.
    """
    sampled = [track for track in servers if track.host] or clients
    calibrations, stolen_shares, other_loads = [], [], []
    for host in {track.host_id for track in sampled}:
        # The client comes first, so that one Python does the calibration for all deployments on its host.
        tracks = [track for track in (*clients, *servers) if track.host_id == host]
        calibrations += [track.calibration_ms for track in tracks if track.calibration_ms][:1]
        busy, stolen = tracks[0].rise("busy_s"), tracks[0].rise("steal_s")
        if busy is None or stolen is None or duration < _SHORTEST_S:
            continue
        # Divide by at least one core's time, or a single tick on an idle host would be a large share.
        stolen_shares.append(100 * stolen / max(busy + stolen, duration))
        own = _total([track.rise("own_s" if track.source == "client" else "cpu_s") for track in tracks])
        if own is not None:
            other_loads.append(100 * max(0.0, busy - own) / duration)
    # The CPU time of a process whose sampler failed would be counted as other load.
    lacks_a_process = any(track.source == "host" and track.rise("cpu_s") is None for track in servers)
    return {
        "host_other_cpu_percent": None if lacks_a_process else max(other_loads, default=None),
        "host_steal_percent": max(stolen_shares, default=None),
        "host_calibration_ms": max(calibrations, default=None),
        # Other load matters most on the smallest host.
        "host_cores": int(min(values(sampled, "cores", around=True), default=0)) or None,
    }
