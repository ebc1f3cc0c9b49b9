"""What one round used, from the samples around it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.telemetry import CONTEXT_MIB, Card, Sample

REACH_S = 60.0
"""No sample further than this from a round has any bearing on it."""
_FRESH_S = 0.5  # cards average over about this long, so a sample this soon after a round still shows it
_SLACK_S = 5.0

Series = list[tuple[float, float]]


@dataclass
class _Track:
    """One source's samples of a round, with the last before it and the first after it."""

    start: float
    end: float
    samples: list[Sample] = field(default_factory=list)

    def add(self, sample: Sample) -> None:
        if sample.time <= self.start:
            self.samples = [sample]
        elif not self.samples or self.samples[-1].time < self.end:
            self.samples.append(sample)

    @property
    def during(self) -> list[Sample]:
        return [sample for sample in self.samples if self.start < sample.time <= self.end + _FRESH_S]

    @property
    def patience(self) -> float:
        return 2 * self.samples[0].interval + _SLACK_S

    def rise(self, series: Series, *, whole: bool = False) -> float | None:
        """How far a counter rose over the round; None unless it was read close to both ends."""
        if len(series) < 2 or any(later[1] < earlier[1] for earlier, later in pairwise(series)):
            return None
        (first, low), (last, high) = series[0], series[-1]
        if not (0 <= self.start - first <= self.patience and 0 <= last - self.end <= self.patience):
            return None
        return high - low if whole else _at(self.end, *series[-2:]) - _at(self.start, *series[:2])

    def gap(self) -> str | None:
        if stated := next((sample.gap for sample in self.samples if sample.gap), None):
            return stated
        times = [sample.time for sample in self.samples]
        if times[0] > self.start or times[-1] < self.end:
            return "it does not cover the whole round"
        longest = max((later - earlier for earlier, later in pairwise(times)), default=0)
        return f"no sample for {longest:.0f} s" if longest > self.patience else None


def _at(time: float, earlier: tuple[float, float], later: tuple[float, float]) -> float:
    span = later[0] - earlier[0]
    return earlier[1] + (later[1] - earlier[1]) * ((time - earlier[0]) / span if span else 0)


@dataclass
class _View:
    """One card, as one of the deployment's processes saw it."""

    track: _Track
    readings: list[tuple[float, Card]] = field(default_factory=list)

    @property
    def during(self) -> list[tuple[float, Card]]:
        return [
            (time, card)
            for time, card in self.readings
            if self.track.start < time <= self.track.end + _FRESH_S
        ]

    @property
    def used(self) -> bool:
        return any(card.own_processes != 0 for _, card in self.readings)

    @property
    def name(self) -> str:
        process = self.track.samples[0].process
        return f"card {self.readings[0][1].index}" + ("" if process == "server" else f" of {process}")

    def series(self, figure: str) -> Series:
        return [(time, value) for time, card in self.during if (value := getattr(card, figure)) is not None]

    def energy(self) -> float | None:
        return self.track.rise([(t, card.energy_j) for t, card in self.readings if card.energy_j is not None])


def usage(samples: Iterable[Sample], record: RoundRecord) -> tuple[Metrics, list[str]]:
    """The round's resource metrics, without those that have no data, and its caveats."""
    start, end = record.started_at, record.ended_at
    if start is None or end is None or end <= start:
        return {}, []
    by_source: dict[tuple[str, str], _Track] = {}
    for sample in samples:
        if start - REACH_S <= sample.time <= end + REACH_S:
            by_source.setdefault((sample.process, sample.source), _Track(start, end)).add(sample)
    tracks = [track for _, track in sorted(by_source.items())]
    cards = _cards(tracks)
    used = [next(view for view in views if view.used) for views in cards if any(v.used for v in views)]
    metrics = _card_metrics(used, end - start) | _server_metrics(tracks, end - start)
    # An SLO search spends its energy on every step, and reports the tokens of one.
    if (energy := metrics["energy_j"]) and (tokens := record.metrics.get("total_output_tokens")):
        metrics["joules_per_output_token"] = None if record.steps else energy / tokens
    caveats = [*_card_caveats(cards, bool(used)), *_gaps(tracks)]
    return {name: value for name, value in metrics.items() if value is not None}, caveats


def _cards(tracks: list[_Track]) -> list[list[_View]]:
    """Each physical card once, however many of the deployment's processes see it."""
    cards: dict[str, dict[int, _View]] = {}
    for number, track in enumerate(tracks):
        for sample in track.samples:
            for card in sample.cards:
                views = cards.setdefault(card.id or f"{sample.process} {card.index}", {})
                views.setdefault(number, _View(track)).readings.append((sample.time, card))
    return [list(views.values()) for views in cards.values()]


def _total(parts: list[float | None]) -> float | None:
    """A sum that lacks a part would be wrong, so it is left out."""
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None


def _peak_of_sum(parts: list[Series]) -> float | None:
    """The highest sum at one time, which is not the sum of the peaks."""
    by_time: dict[float, dict[int, float]] = {}
    for number, series in enumerate(parts):
        for time, value in series:
            by_time.setdefault(time, {})[number] = value
    latest: dict[int, float] = {}
    sums = []
    for _, values in sorted(by_time.items()):
        latest |= values
        if len(latest) == len(parts):
            sums.append(sum(latest.values()))
    return max(sums, default=None)


def _card_metrics(cards: list[_View], duration: float) -> Metrics:
    def values(figure: str) -> list[float]:
        return [value for card in cards for _, value in card.series(figure)]

    energy = _total([card.energy() for card in cards])
    # Chips that share a module have one power reading between them.
    power = [series for card in cards if (series := card.series("power_w"))]
    if not all(card.during for card in cards):
        power = []
    sampled_power = _total([fmean(value for _, value in series) for series in power])
    utilization = values("utilization_percent")
    return {
        "cards_used": len(cards) or None,
        "energy_j": energy or None,  # a round shorter than the counter's step sees it stand still
        "mean_total_power_w": energy / duration if energy else sampled_power,
        "peak_total_power_w": _peak_of_sum(power),
        "peak_card_power_w": max(values("power_w"), default=None),
        "peak_total_memory_mib": _peak_of_sum([card.series("memory_mib") for card in cards]),
        "peak_card_memory_mib": max(values("memory_mib"), default=None),
        "mean_card_utilization_percent": fmean(utilization) if utilization else None,
        "peak_card_utilization_percent": max(utilization, default=None),
        "peak_card_temperature_c": max(values("temperature_c"), default=None),
        "min_card_clock_mhz": min(values("clock_mhz"), default=None),
    }


def _server_metrics(tracks: list[_Track], duration: float) -> Metrics:
    def gauge(name: str) -> list[Series]:
        # Not the sample after the round: by then the queue is empty.
        return [
            series
            for track in tracks
            if (
                series := [
                    (s.time, s.server[name]) for s in track.during if name in s.server and s.time < track.end
                ]
            )
        ]

    hosts = [track for track in tracks if track.samples[0].source == "host"]
    cpu_s = _total([t.rise([(s.time, s.cpu_s) for s in t.samples if s.cpu_s is not None]) for t in hosts])
    memory = [[(s.time, s.memory_mib) for s in track.during if s.memory_mib is not None] for track in hosts]
    preemptions = [
        track.rise(series, whole=True)
        for track in tracks
        if (series := [(s.time, s.server["preemptions"]) for s in track.samples if "preemptions" in s.server])
    ]
    return {
        "mean_server_cpu_percent": None if cpu_s is None else 100 * cpu_s / duration,
        "peak_server_memory_mib": _peak_of_sum(memory),
        "peak_running_requests": _peak_of_sum(gauge("running")),
        "peak_waiting_requests": _peak_of_sum(gauge("waiting")),
        "peak_cache_usage": max(
            (value for series in gauge("cache_usage") for _, value in series), default=None
        ),
        "preemptions": _total(preemptions),
    }


def _card_caveats(cards: list[list[_View]], any_used: bool) -> Iterator[str]:
    for views in cards:
        view = next((view for view in views if view.used), None)
        if view and (throttled := [card.throttled for _, card in view.during if card.throttled]):
            reasons = ", ".join(sorted({reason for reasons in throttled for reason in reasons}))
            yield f"{view.name} was throttled ({reasons}) in {len(throttled)} of {len(view.during)} samples"
        if view and (company := _company(view, views)):
            yield company
        elif not any_used and (company := _company(views[0], views)):
            yield f"{company}; the server itself was on no card, so no card's figures count"


def _company(view: _View, views: list[_View]) -> str | None:
    # To one process's sampler, the deployment's other processes look foreign.
    siblings = sum(
        max(card.own_processes or 0 for _, card in other.readings) for other in views if other is not view
    )
    foreign = max(card.foreign_processes or 0 for _, card in view.during or view.readings) - siblings
    if foreign > 0:
        return f"{view.name} had {foreign} foreign process{'es' * (foreign > 1)} on it"
    # The second highest: one reading may fall between the card's total and its processes' parts.
    hidden = sorted(card.hidden_mib or 0 for _, card in view.readings)[-2:-1]
    if not siblings and hidden and hidden[0] > CONTEXT_MIB:
        return (
            f"{view.name} had {hidden[0]:,.0f} MiB in use outside the container, likely by a foreign process"
        )
    return None


def _gaps(tracks: list[_Track]) -> Iterator[str]:
    for track in tracks:
        if gap := track.gap():
            first = track.samples[0]
            what = "the engine's metrics" if first.source == "engine" else "telemetry"
            yield (
                f"a gap in {what}"
                + ("" if first.process == "server" else f" of {first.process}")
                + f": {gap}"
            )
