"""The samples around a round, sorted into one track for each source and for each card that it sees."""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from dayzero.records.telemetry import CARD_FIGURES, GAUGES, Card, Sample

_FRESH_S = 0.5  # GPUs average over about this long, so a sample this soon after a round still shows it
_SLACK_S = 5.0
_SOURCE_FIGURES = ("cpu_s", "memory_mib", "cores", "busy_s", "steal_s", "own_s", *GAUGES)

Series = Iterable[tuple[float, float]]
"""Times and values."""


class Track:
    """Figures over a round, with the last reading before it and the first after it.

    They are kept as columns of numbers, since a soak may last a day. Only the first sample is kept whole.
    """

    def __init__(self, first: Sample, start: float, end: float, figures: Iterable[str]) -> None:
        self.first, self.start, self.end = first, start, end
        self.times = array("d")
        self._columns = {figure: array("d") for figure in figures}
        self._longest_silence_s = 2 * first.interval + _SLACK_S  # a longer one is a gap

    def _add(self, time: float, values: Mapping[str, Any]) -> None:
        self.times.append(time)
        for figure, column in self._columns.items():
            value = values.get(figure)
            column.append(math.nan if value is None else value)

    def shows_round(self, time: float) -> bool:
        return self.start < time <= self.end + _FRESH_S

    def series(self, figure: str, *, around: bool = False) -> Series:
        """Yield each reading of this figure that shows the round. With `around`, the outer two as well."""
        for time, value in zip(self.times, self._columns[figure], strict=True):
            if not math.isnan(value) and (around or self.shows_round(time)):
                yield time, value

    def rise(self, counter: str, *, whole: bool = False) -> float | None:
        """How much a counter rose over the round. None unless it was read close to both ends.

        The values at the round's ends are interpolated. With `whole`, the outer readings are used instead.
        """
        series = list(self.series(counter, around=True))
        if len(series) < 2 or any(later[1] < earlier[1] for earlier, later in pairwise(series)):
            return None
        (first, low), (last, high) = series[0], series[-1]
        if not all(
            0 <= margin <= self._longest_silence_s for margin in (self.start - first, last - self.end)
        ):
            return None
        if whole:
            return high - low
        return _interpolate(self.end, *series[-2:]) - _interpolate(self.start, *series[:2])


class CardTrack(Track):
    """One GPU, as one of the deployment's processes saw it."""

    def __init__(self, first: Sample, start: float, end: float, index: int) -> None:
        super().__init__(first, start, end, CARD_FIGURES)
        self.name = f"card {index}" + ("" if first.process == "server" else f" of {first.process}")
        self.own_processes = 0
        self.is_used = False
        self.readings_in_round = 0
        self.throttle_reasons: set[str] = set()
        self.throttled_mhz = array("d")
        """The clock at each throttled reading of the round; 0 where it is not known."""
        self.unthrottled_mhz = 0.0
        """The highest clock while it was not throttled."""

    def take(self, time: float, card: Card) -> None:
        self._add(time, vars(card))
        self.own_processes = max(self.own_processes, card.own_processes or 0)
        self.is_used = self.own_processes > 0 or card.own_processes is None
        self.readings_in_round += self.shows_round(time)
        if not card.throttled:
            self.unthrottled_mhz = max(self.unthrottled_mhz, card.clock_mhz or 0)
        elif self.shows_round(time):
            self.throttle_reasons.update(card.throttled)
            self.throttled_mhz.append(card.clock_mhz or 0)


class SourceTrack(Track):
    """What one source of samples saw: a process and its host, an engine, or the client's host."""

    def __init__(self, first: Sample, start: float, end: float) -> None:
        super().__init__(first, start, end, _SOURCE_FIGURES)
        self.source, self.host, self._stated_gap = first.source, first.host, first.gap
        self.cards: dict[str, CardTrack] = {}
        """The key is the same for one GPU in every process."""
        self.calibration_ms: float | None = None
        """The first calibration after the round."""
        self.gauges_moved_at = math.inf if first.time <= start else start
        """When the engine's gauges first differed from those before the round."""

    def take(self, sample: Sample) -> None:
        if sample.host and sample.time >= self.end:
            self.calibration_ms = self.calibration_ms or sample.host.calibration_ms
        if self.times and self.times[-1] >= self.end:
            return
        self._add(sample.time, sample.server | vars(sample) | (vars(sample.host) if sample.host else {}))
        self.host, self._stated_gap = self.host or sample.host, self._stated_gap or sample.gap
        if sample.server and sample.server != self.first.server:
            self.gauges_moved_at = min(self.gauges_moved_at, sample.time)
        for card in sample.cards:
            name = card.id or f"{sample.process} {card.index}"
            if name not in self.cards:
                self.cards[name] = CardTrack(self.first, self.start, self.end, card.index)
            self.cards[name].take(sample.time, card)

    @property
    def host_id(self) -> str | None:
        return self.host.id if self.host else None

    def gap(self) -> str | None:
        """Why the samples do not cover the round, or None if they do."""
        if self._stated_gap:
            return self._stated_gap
        if self.times[0] > self.start or self.times[-1] < self.end:
            return "it does not cover the whole round"
        longest = max((later - earlier for earlier, later in pairwise(self.times)), default=0)
        return f"no sample for {longest:.0f} s" if longest > self._longest_silence_s else None


def by_card(sources: Sequence[SourceTrack]) -> list[list[CardTrack]]:
    """Group the tracks by physical GPU, which several processes may see. Those that use it come first."""
    cards: dict[str, list[CardTrack]] = {}
    for source in sources:
        for name, card in source.cards.items():
            cards.setdefault(name, []).append(card)
    return [sorted(same, key=lambda card: not card.is_used) for same in cards.values()]


def values(tracks: Sequence[Track], figure: str, *, around: bool = False) -> Iterator[float]:
    """Yield the values of the `series` of all these tracks."""
    return (value for track in tracks for _, value in track.series(figure, around=around))


def _interpolate(time: float, earlier: tuple[float, float], later: tuple[float, float]) -> float:
    span = later[0] - earlier[0]
    return earlier[1] + (later[1] - earlier[1]) * ((time - earlier[0]) / span if span else 0)
