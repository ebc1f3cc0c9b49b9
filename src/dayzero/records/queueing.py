"""Whether the queue of an open loop grew, from the latencies of its requests in their order of arrival."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from operator import add
from statistics import stdev

from dayzero.records.columns import Column
from dayzero.records.rounds import Doubt
from dayzero.records.sessions import SessionTally
from dayzero.records.statistics import median
from dayzero.records.streams import latencies_ms, succeeded
from dayzero.records.timings import Request

OVERLOADED = "overloaded"
"""The code of the doubt about an open loop or a soak whose queue grew."""

_SLICES = 10
_MIN_GROWTH_S = 0.2
_MIN_GROWTH_OF_SPAN = 0.01
# After n Poisson arrivals, a server exactly at its capacity has over 1.5 √n waiting in only 1% of runs.
_CHANCE_QUEUE = 1.5
_MIN_SERVED_REQUESTS = 20
_MAX_SERVICE_RATE_ERROR = 0.03


@dataclass(frozen=True)
class Trend:
    """How latency moved over a run, by the medians of ten slices. Times are in seconds."""

    requests: int
    span_s: float
    """From the first arrival to the last."""
    latency_s: float
    """The median latency. With sessions it is their median duration: the load takes that long to build up."""
    swing_s: float
    """The latency of the slowest slice minus that of the fastest."""
    growth_s: float
    """How much longer the last slice waited than the first. 0 unless the wait grew steadily."""
    service_rate: float | None = None
    """How many requests per second left a growing queue. None if that could not be measured precisely."""

    def is_overloaded(self, rate: float, allowance: float = 0) -> bool:
        """Whether more requests joined the queue than chance explains, plus `allowance` of them."""
        noticeable = self.growth_s > max(_MIN_GROWTH_S, _MIN_GROWTH_OF_SPAN * self.span_s)
        return noticeable and self.growth_s * rate > _CHANCE_QUEUE * math.sqrt(self.requests) + allowance

    def describe_growth(self) -> str:
        return f"the wait grew by {self.growth_s:,.1f} s during {self.span_s:,.1f} s of arrivals"


class Latencies:
    """Collects the requests that succeeded, in any order."""

    def __init__(self, requests: Iterable[Request] = ()) -> None:
        self.starts_s = Column[float]("d")
        self.ttfts_ms = Column[float]("d")
        self.tpots_ms = Column[float]("d")
        self._output_tokens = 0
        self._sessions = SessionTally()
        for request in requests:
            self.add(request)

    def __len__(self) -> int:
        return len(self.starts_s)

    def add(self, request: Request) -> None:
        if request.session is not None:
            self._sessions.add(request)
        if succeeded(request):
            ttft, tpot, _ = latencies_ms(request)
            self.starts_s.append(request.start_us / 1e6)
            self.ttfts_ms.append(ttft)
            self.tpots_ms.append(tpot or 0)
            self._output_tokens += request.output_tokens or 1

    def by_arrival(self, values: Column[float]) -> Column[float]:
        """Put one of the columns in order, from the first request to arrive to the last."""
        return values.sorted_by(self.starts_s)

    def trend(self) -> Trend:
        if not self:
            return Trend(0, 0, 0, 0, 0)
        starts, requests = self.starts_s.sorted(), len(self)
        if self._sessions:
            # Once the last session has begun the load falls, which would hide a queue that was growing.
            last_arrival_s = self._sessions.last_start_us / 1e6
            requests = sum(start <= last_arrival_s for start in starts) or requests
        span = starts[requests - 1] - starts[0]
        # Use the mean length for every reply, so that a run of long replies does not look like a queue.
        later_tokens = self._output_tokens / len(self) - 1
        ttfts, tpots = self.by_arrival(self.ttfts_ms), self.by_arrival(self.tpots_ms)
        waits = Column("d", (ttft / 1e3 for ttft in ttfts.part(0, requests)))
        pairs = zip(ttfts.part(0, requests), tpots, strict=False)
        totals = Column("d", ((ttft + tpot * later_tokens) / 1e3 for ttft, tpot in pairs))
        slices = _slice_medians(totals, _SLICES)
        wait_growth = _steady_growth(waits)
        return Trend(
            requests=len(self),
            span_s=span,
            latency_s=self._sessions.median_duration_s() if self._sessions else median(totals),
            swing_s=max(slices) - min(slices),
            growth_s=max(wait_growth, _slowdown(totals, span)),
            service_rate=_service_rate(Column("d", map(add, starts, waits))) if wait_growth else None,
        )


def _slice_medians(values: Column[float], slices: int) -> list[float]:
    slices = min(slices, len(values))
    bounds = [len(values) * number // slices for number in range(slices + 1)]
    return [median(values.part(start, end)) for start, end in pairwise(bounds)]


def _steady_growth(values: Column[float]) -> float:
    """The rise from the first slice to the last. 0 if it is not steady, as after a pause at the very end."""
    if len(values) < 3:
        return 0
    slices = _slice_medians(values, _SLICES)
    early, middle, late = _slice_medians(values, 3)
    growth = slices[-1] - slices[0]
    is_steady = growth > 0 and late > middle and late - early > growth / 4
    return growth if is_steady else 0


def _service_rate(first_tokens_s: Column[float]) -> float | None:
    """Estimate how many requests per second the server starts to answer. None if that is imprecise."""
    # The first requests find free slots and do not wait, so only the later half shows the server's pace.
    later_half = first_tokens_s.sorted().part(len(first_tokens_s) // 2, len(first_tokens_s))
    gaps = Column("d", (later - earlier for earlier, later in pairwise(later_half)))
    if len(gaps) < _MIN_SERVED_REQUESTS or not sum(gaps):
        return None
    mean = sum(gaps) / len(gaps)
    standard_error = stdev(gaps) / math.sqrt(len(gaps))
    return 1 / mean if standard_error <= _MAX_SERVICE_RATE_ERROR * mean else None


def _slowdown(totals: Column[float], span: float) -> float:
    """The growth of latency at a server that admits every request at once and decodes more and more slowly.

    Latency also rises while a healthy batch fills, so only a large rise over a long run counts.
    """
    slices = _slice_medians(totals, _SLICES)
    # The last requests speed up once no more arrive, so the rise is taken to the slowest of the late slices.
    position = max(range(len(slices) // 2, len(slices)), key=slices.__getitem__)
    rise = slices[position] - slices[0]
    elapsed = span * (position + 1) / len(slices)
    long_run = len(totals) >= 100 and elapsed >= 20 * min(totals)
    return rise if long_run and rise >= slices[0] and rise >= elapsed / 4 else 0


def overload_doubts(rate: float, latencies: Latencies) -> list[Doubt]:
    """Return one doubt if requests arrived faster than the server completed them, and otherwise none."""
    trend = latencies.trend()
    if not trend.is_overloaded(rate):
        return []
    text = (
        f"the server did not keep up with {rate:g} requests/s: {trend.describe_growth()}, "
        "so the latencies depend on the length of the round"
    )
    metrics = ["*_ttft_ms", "*_first_chunk_ms", "*_first_answer_ms", "*_e2el_ms"]
    return [Doubt(code=OVERLOADED, text=text, metrics=metrics)]
