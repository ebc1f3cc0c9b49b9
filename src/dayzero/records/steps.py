"""Judges one step of an SLO search: met, missed or unresolved. docs/capacity.md explains the rules."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from dayzero.records.queueing import Latencies, Trend
from dayzero.records.timings import NOT_SENT, Objective, Request

STOPPED_EARLY = "the step could no longer meet the objective"
"""The header's `given_up` in a step that was cut short to save time."""
MAX_SWING = 0.025
"""How far latency may move, as a share of the step's length.
    A server that is offered 5% over its capacity shows 4.5%."""
MIN_LATENCIES = 10
"""A step lasts this many median latencies, or a server with many slots could take it all in at once."""
BURST_REQUESTS = 10
"""A queue that grew by no more than this, beyond chance, may be one burst at a busy but stable server."""

_SIGNIFICANCE = 0.05
_PROMISING_SWING = 0.06
_PROMISING_LATENCIES = 4


def _binomial_cdf(count: int, trials: int, chance: float) -> float:
    """The probability of at most `count` hits. Importing scipy for it would slow the start of every round."""
    if count < 0:
        return 0
    log_factorial = math.lgamma(trials + 1)
    return math.fsum(
        math.exp(
            log_factorial
            - math.lgamma(hits + 1)
            - math.lgamma(trials - hits + 1)
            + hits * math.log(chance)
            + (trials - hits) * math.log1p(-chance)
        )
        for hits in range(count + 1)
    )


def shows_percentile(over: int, requests: int, percentile: float) -> bool:
    """Whether so few requests over a limit show, at 95% confidence, that the percentile is within it."""
    if percentile == 100:
        return not over  # no sample can show that, so it is taken as it was measured
    return _binomial_cdf(over, requests, 1 - percentile / 100) <= _SIGNIFICANCE


def refutes_percentile(over: int, requests: int, percentile: float) -> bool:
    """Whether so many requests over a limit show, at 95% confidence, that the percentile is beyond it."""
    if percentile == 100:
        return over > 0
    return _binomial_cdf(over - 1, requests, 1 - percentile / 100) >= 1 - _SIGNIFICANCE


def fewest_requests(percentile: float) -> int:
    """How many requests, with none over the limit, show the percentile: 59 for P95."""
    return 1 if percentile == 100 else math.ceil(math.log(_SIGNIFICANCE) / math.log(percentile / 100))


@dataclass(frozen=True)
class Assessment:
    """What a step showed. It is met if there is nothing in `missed` and nothing in `unresolved`."""

    rate: float
    trend: Trend
    over_limit: int
    """How many requests were over the TTFT limit, or over the TPOT limit, whichever number is larger."""
    missed: list[str]
    unresolved: list[str]
    promising: bool
    """Whether it looks as if it holds, even if it was too short to show that."""

    @property
    def met(self) -> bool:
        return not self.missed and not self.unresolved


class Evidence:
    """Collects the requests of a step, from its file or as they end."""

    def __init__(self, rate: float, goal: Objective, requests: Iterable[Request] = ()) -> None:
        self.rate, self.goal = rate, goal
        self.latencies = Latencies()
        self.failed = 0
        for request in requests:
            self.add(request)

    def add(self, request: Request) -> None:
        self.latencies.add(request)
        if request.error not in ("", NOT_SENT):
            self.failed += 1

    def assess(self, *, cut_short: bool = False) -> Assessment:
        trend, percentile = self.latencies.trend(), self.goal.percentile
        missed = [f"{self.failed} requests failed"] if self.failed else []
        unresolved = ["it was stopped early"] if cut_short or not trend.requests else []
        over_limit = 0
        for limit, breaches in self._breaches().items():
            over = sum(breaches)
            over_limit = max(over_limit, over)
            counted = f"{over} of {len(breaches)} requests had a {limit}"
            if _refuted(breaches, percentile):
                missed.append(f"{counted}, too many for P{percentile:g}")
            elif not shows_percentile(over, len(breaches), percentile):
                unresolved.append(f"{counted}, which leaves P{percentile:g} open")
        if trend.is_overloaded(self.rate, BURST_REQUESTS):
            missed.append(f"the server did not keep up: {trend.describe_growth()}")
        elif trend.span_s < MIN_LATENCIES * trend.latency_s:
            unresolved.append(f"it lasted less than {MIN_LATENCIES} times the latency of a request")
        elif trend.swing_s > MAX_SWING * trend.span_s:
            unresolved.append(f"latency moved by {trend.swing_s:,.2f} s, which could hide a growing queue")
        looks_stable = (
            over_limit <= (1 - percentile / 100) * trend.requests
            and trend.span_s >= _PROMISING_LATENCIES * trend.latency_s
            and trend.swing_s <= _PROMISING_SWING * trend.span_s
        )
        promising = looks_stable and not missed and not cut_short
        return Assessment(self.rate, trend, over_limit, missed, [] if missed else unresolved, promising)

    def _breaches(self) -> dict[str, list[bool]]:
        """For each limit, whether each request broke it, in the order of arrival."""
        limits = [
            ("TTFT", self.goal.ttft_ms, self.latencies.ttfts_ms),
            ("TPOT", self.goal.tpot_ms, self.latencies.tpots_ms),
        ]
        return {
            f"{name} over {limit:g} ms": [value > limit for value in self.latencies.by_arrival(values)]
            for name, limit, values in limits
            if limit
        }


def _refuted(breaches: Sequence[bool], percentile: float) -> bool:
    """Whether so many requests broke a limit that the percentile is beyond it.

    Requests in one burst are slow together, so this must also be true without the worst quarter of the step.
    """
    requests, over = len(breaches), sum(breaches)
    if percentile == 100 or not over:
        return over > 0
    if not refutes_percentile(over, requests, percentile):
        return False
    quarter = requests // 4
    totals = list(accumulate(breaches, initial=0))
    over_in_worst_quarter = max(totals[end] - totals[end - quarter] for end in range(quarter, requests + 1))
    return refutes_percentile(over - over_in_worst_quarter, requests - quarter, percentile)
