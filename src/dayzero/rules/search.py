"""Chooses the rate and the length of each step of an SLO search, and when to stop one early.

Short steps narrow the range. Then a long step confirms the best rate, and if it fails, a lower one. A
predicted rate needs no short steps. A stored search is followed again, so its choices must never change.
"""

import math
from collections.abc import Callable
from functools import partial

from dayzero.metrics.requests import Requests
from dayzero.records.timings import STOPPED_EARLY, Guess, Objective, Request
from dayzero.rules.steps import (
    BURST_REQUESTS,
    MAX_SWING,
    MIN_LATENCIES,
    Assessment,
    assess_step,
    fewest_requests,
    is_overloaded,
    lowest_missed,
    refutes_percentile,
    shows_percentile,
)
from dayzero.study.cases import Slo
from dayzero.study.fields import MAX_REQUESTS

RESOLUTION = 1.13
"""A search may end once the next rate that failed is at most this many times the confirmed one."""

USUAL_REQUESTS, USUAL_REQUESTS_TO_CONFIRM = 3000, 1400
"""Roughly what a search sends, and a later one that only confirms its rate."""
_MAX_CONFIRMATIONS = 12
_MAX_TRIES_PER_RATE = 5  # how often one rate is tried in a row, each time for longer
# Multiples of the confirmed rate at which to look for a clear miss.
_UPPER_END_FACTORS = (1.2, 1.5, 2.5)
# At the ceiling, 1.2 would give the service rate, at which no step is clearly met or missed.
_UPPER_END_FACTORS_AT_CEILING = (1.4, 1.55, 2.5)
_UPPER_END_FACTORS_FROM_PREDICTION = (1.3, 1.6, 2.5)
# Ratios of the highest to the lowest rate of the range that is left.
_NARROW_ENOUGH = 1.1
_NEAR_THE_END = 1.5
# How far one step moves from a guess, as a ratio.
_FIRST_STRIDE = 1.3
_LONGEST_STRIDE = 2.5
# Requests that break a limit at any rate: more than a few, a minority, and no fewer at a lower rate.
_FEW = 10
_MINORITY = 0.3
_NO_FALL = 0.75
_FIRST_DROP = 0.92  # multiplies a rate that could not be confirmed
_FIRST_DROP_FROM_PREDICTION = 0.95
_EASY_SHARE = 0.2  # of the requests that may break a limit
# The ceiling. Nearer to the service rate, showing that the queue is stable takes thousands of requests.
_SHARE_OF_SERVICE_RATE = 0.87
_MIN_REQUESTS_TO_NARROW = 20
_MIN_REQUESTS_TO_CONFIRM = 400
_MIN_REQUESTS_IN_DOUBT = 1000
_MAX_REQUESTS_TO_NARROW = 400
_MAX_REQUESTS_TO_CONFIRM = 3000
# The duration of a step, in multiples of the median latency.
_MIN_LATENCIES_TO_NARROW = 5
_MAX_LATENCIES_TO_NARROW = 25
_MAX_LATENCIES_TO_CONFIRM = 80
_LONGEST_STEP_S = 1200
"""Of a search that begins at a guess. At a low rate 3,000 requests take hours."""
_LENGTH_MARGIN = 1.3  # multiplies a step's estimated length, because a step that is too short is repeated


def longest_step(slo: Slo, requests: int) -> int:
    return min(max(requests, slo.max_requests, fewest_requests(slo.percentile)), MAX_REQUESTS)


def usual_requests(slo: Slo, requests: int) -> int:
    """Roughly what a search sends: its short steps, and the long ones near the limit."""
    return slo.steps * requests + 3 * min(max(requests, _MIN_REQUESTS_IN_DOUBT), longest_step(slo, requests))


def most_requests(slo: Slo, requests: int) -> int:
    """A bound on the prompts of a whole search, far above what any uses."""
    rates = slo.steps + _MAX_CONFIRMATIONS + 2 * len(_UPPER_END_FACTORS)
    return rates * _MAX_TRIES_PER_RATE * longest_step(slo, requests)


class Search:
    """Searches for the highest rate that meets an SLO.

    `run_step` sends a number of requests at a rate, with fresh prompts, and returns their assessment.
    """

    def __init__(
        self,
        slo: Slo,
        requests: int,
        run_step: Callable[[float, int], Assessment],
        guess: Guess | None = None,
    ) -> None:
        self._guess = guess
        self._slo, self._requests, self._run_step = slo, requests, run_step
        self._fewest = fewest_requests(slo.percentile)  # that can show the percentile
        self._steps: list[Assessment] = []

    def run(self) -> None:
        if self._guess and self._guess.requests:
            self._confirm_prediction(self._guess)
        elif best := self._narrow_from(self._guess) if self._guess else self._narrow():
            rate = max(self._slo.min_rate, self._first_to_confirm(best))
            if held := self._confirm(rate, lambda rate: self._test_rate(rate, best), _FIRST_DROP):
                self._find_upper_end(held, best.trend.latency_s)

    def _confirm_prediction(self, guess: Guess) -> None:
        """Try the rate in a long step at once. Go down if it fails, and up if it holds with ease."""
        holds = partial(self._test_predicted_rate, guess)
        if not (held := self._confirm(guess.rate, holds, _FIRST_DROP_FROM_PREDICTION)):
            return
        met = next(step for step in self._steps if step.met)
        is_easy = met.over_limit <= _EASY_SHARE * (1 - self._slo.percentile / 100) * met.trend.requests
        may_rise = held == guess.rate and is_easy and not guess.was_confirmed
        if may_rise and (higher := self._promising_above(held, met.trend.latency_s)):
            held = self._confirm(higher, holds, _FIRST_DROP_FROM_PREDICTION, held) or held
        for factor in _UPPER_END_FACTORS_FROM_PREDICTION:
            rate = min(held * factor, self._slo.max_rate)
            if (lowest_missed(self._steps) or math.inf) <= rate * _NARROW_ENOUGH:
                return
            if not any(rate / _NARROW_ENOUGH < step.rate <= rate for step in self._steps):
                self._try_to_miss(rate, met.trend.latency_s)

    def _test_predicted_rate(self, guess: Guess, rate: float) -> bool:
        """A step is repeated only if twice its length should settle it. Otherwise a lower rate is cheaper."""
        step = self._send(rate, guess.requests * max(1, rate / guess.rate))
        for _ in range(2):
            over, wanted = 2 * step.over_limit, 2 * step.trend.requests
            may_show = shows_percentile(over, wanted, self._slo.percentile)
            if step.met or not (may_show and self._worth_repeating(step, wanted)):
                break
            step = self._send(rate, wanted)
        return step.met

    def _promising_above(self, held: float, latency_s: float) -> float | None:
        """Find the highest rate that looks as if it holds, in case the prediction was too low."""
        best, failed, stride = held, math.inf, _UPPER_END_FACTORS[0]
        while failed / best > RESOLUTION and best < self._slo.max_rate:
            rate = min(math.sqrt(best * failed), best * stride, self._slo.max_rate)
            step = self._try_to_miss(rate, latency_s)
            if step.promising:
                best, stride = rate, min(stride**2, _LONGEST_STRIDE)
            elif best == held and (step.missed or not step.over_limit):
                break  # as predicted: the limits are far exceeded, or the queue is not stable
            else:
                failed = rate
        return best if best > held else None

    def _narrow(self) -> Assessment | None:
        """Bisect on a logarithmic scale. Returns the fastest step that looked as if it holds."""
        best: Assessment | None = None
        failed: float | None = None
        for steps_left in range(self._slo.steps, 0, -1):
            low = best.rate if best else self._slo.min_rate
            high = failed or self._slo.max_rate
            if low == high or (best and failed and high / low <= _NARROW_ENOUGH):
                break
            rate = math.sqrt(low * high)
            # An end of the range is tried only when every step so far has pointed to it.
            if bool(best) != bool(failed) and (steps_left == 1 or high / low <= _NEAR_THE_END):
                rate = high if best else low
            ceiling = max(self._slo.min_rate, self._highest_worth_trying())
            if best and best.rate >= ceiling:
                break
            rate = min(rate, ceiling)
            if rate == failed:
                break
            step = self._probe(rate, best.trend.latency_s if best else 0)
            if step.promising:
                best = step
            else:
                failed = rate
        return best

    def _narrow_from(self, guess: Guess) -> Assessment | None:
        """Move away from a guess until the capacity is passed, and then bisect."""
        best: Assessment | None = None
        failed = math.inf
        rate = max(guess.rate, self._slo.min_rate)
        stride = _NARROW_ENOUGH if guess.was_confirmed else _FIRST_STRIDE
        for _ in range(self._slo.steps):
            step = self._probe(rate, best.trend.latency_s if best else 0)
            if step.promising:
                best = step
            else:
                failed = rate
            if not best and (rate == self._slo.min_rate or self._no_rate_can_hold(step)):
                return None
            ceiling = min(self._highest_worth_trying(), self._slo.max_rate)
            if best and (guess.was_confirmed or failed / best.rate <= _NARROW_ENOUGH or best.rate >= ceiling):
                break
            if best:
                rate = min(math.sqrt(best.rate * failed), best.rate * stride, ceiling)
            else:
                rate = max(min(rate / stride, ceiling), self._slo.min_rate)
            stride = min(stride**2, _LONGEST_STRIDE)
        return best

    def _no_rate_can_hold(self, step: Assessment) -> bool:
        """Whether requests break a limit by themselves, as long prompts do. Then no lower rate helps."""
        if not (self._guess and step.over_limit):
            return False
        slow, alone = sum(one.slow_alone for one in self._steps), sum(one.alone for one in self._steps)
        if refutes_percentile(slow, alone, self._slo.percentile) and slow >= _FEW:
            return True
        share, in_flight = step.over_limit / step.trend.requests, step.rate * step.trend.latency_s
        # No larger share of the requests than `in_flight` meets another one.
        if share - in_flight > 1 - self._slo.percentile / 100 and step.missed:
            return True
        # At half the rate, at most half as many would have to wait.
        faster = (other for other in self._steps if other.rate >= 2 * step.rate and other.over_limit >= _FEW)
        has_not_fallen = any(share > _NO_FALL * other.over_limit / other.trend.requests for other in faster)
        return has_not_fallen and step.over_limit >= _FEW and share < _MINORITY

    def _highest_worth_trying(self) -> float:
        """Return the rate's ceiling. An overloaded step shows the service rate; no higher rate can hold."""
        overloaded = (step.trend for step in self._steps if is_overloaded(step.trend, step.rate))
        service_rates = [trend.service_rate for trend in overloaded if trend.service_rate]
        return _SHARE_OF_SERVICE_RATE * max(service_rates, default=math.inf)

    def _probe(self, rate: float, latency_s: float) -> Assessment:
        """Try a rate for just long enough to decide whether to search above it or below it."""
        wanted = max(_MIN_REQUESTS_TO_NARROW, _MIN_LATENCIES_TO_NARROW * rate * latency_s)
        step = self._send(rate, wanted)
        for _ in range(_MAX_TRIES_PER_RATE - 1):
            in_flight = rate * step.trend.latency_s
            most = max(_MAX_REQUESTS_TO_NARROW, _MAX_LATENCIES_TO_NARROW * in_flight)
            wanted = min(most, max(3 * step.trend.requests, _MIN_LATENCIES_TO_NARROW * in_flight))
            if step.promising or not self._worth_repeating(step, wanted):
                break
            step = self._send(rate, wanted)
        return step

    def _confirm(
        self, rate: float, holds: Callable[[float], bool], drop: float, held: float | None = None
    ) -> float | None:
        """Returns the highest rate up to this one that a long step showed to hold."""
        failed: float | None = None
        for _ in range(_MAX_CONFIRMATIONS):
            if holds(rate):
                held = rate
            else:
                failed = rate
            if held and failed and failed / held > RESOLUTION:
                rate = math.sqrt(held * failed)
            elif held or rate == self._slo.min_rate or self._no_rate_can_hold(self._steps[-1]):
                break
            else:
                rate = max(self._slo.min_rate, rate * drop)
                drop = max(drop**1.5, 0.5)
        return held

    def _first_to_confirm(self, best: Assessment) -> float:
        if math.isfinite(ceiling := self._highest_worth_trying()):
            return min(best.rate, ceiling)
        # The service rate is not known. If the queue grew a little, the best rate may be just over it.
        growth = best.trend.growth_s / best.trend.span_s if best.trend.span_s else 0
        return best.rate * (1 - 2 * growth) if growth > MAX_SWING / 2 else best.rate

    def _find_upper_end(self, held: float, latency_s: float) -> None:
        """Try higher rates until one clearly misses, because an unresolved step gives no upper bound."""
        at_ceiling = held >= _FIRST_DROP * self._highest_worth_trying()
        factors = _UPPER_END_FACTORS_AT_CEILING if at_ceiling else _UPPER_END_FACTORS
        for factor in factors:
            rate = min(held * factor, self._slo.max_rate)
            missed = lowest_missed(self._steps)
            tried = any(step.rate == rate for step in self._steps)
            if tried or (missed and missed <= rate * _NARROW_ENOUGH):
                return
            step = self._try_to_miss(rate, latency_s)
            if step.met:  # the short steps had been unlucky, or too few
                self._test_rate(rate, step)

    def _try_to_miss(self, rate: float, latency_s: float) -> Assessment:
        return self._send(rate, max(_MAX_REQUESTS_TO_NARROW, MIN_LATENCIES * rate * latency_s))

    def _test_rate(self, rate: float, earlier: Assessment) -> bool:
        """Send longer and longer steps at a rate, and return whether one of them met the objective."""
        wanted = min(self._estimate_requests(rate, earlier), self._max_requests_to_confirm(earlier))
        step = self._send(rate, wanted)
        for _ in range(_MAX_TRIES_PER_RATE - 1):
            needed = self._estimate_requests(rate, step)
            most = self._max_requests_to_confirm(step)
            wanted = min(max(needed, 2 * step.trend.requests), most)
            # If the queue still grows after so many requests, a lower rate is better than a longer step.
            trend = step.trend
            growing = trend.requests >= _MIN_REQUESTS_IN_DOUBT and trend.growth_s > MAX_SWING * trend.span_s
            if step.met or growing or needed > 3 * most or not self._worth_repeating(step, wanted):
                break
            step = self._send(rate, wanted)
        return step.met

    def _min_requests_to_confirm(self, rate: float) -> int:
        """Return the shortest length of a step that confirms a rate.

        It is longer near a latency limit, where slow requests come in rare bursts, and after short steps
        made a much higher rate look promising.
        """
        near_limit = any(step.over_limit and step.rate <= rate * RESOLUTION**2 for step in self._steps)
        misled = any(step.promising and step.rate > rate * RESOLUTION**2 for step in self._steps)
        return _MIN_REQUESTS_IN_DOUBT if near_limit or misled else _MIN_REQUESTS_TO_CONFIRM

    def _max_requests_to_confirm(self, step: Assessment) -> float:
        in_flight = step.rate * step.trend.latency_s
        return max(_MAX_REQUESTS_TO_CONFIRM, 10 * self._fewest, _MAX_LATENCIES_TO_CONFIRM * in_flight)

    def _estimate_requests(self, rate: float, step: Assessment) -> float:
        """About how many requests would show that a step like this one holds."""
        trend = step.trend
        seconds = max(MIN_LATENCIES * trend.latency_s, trend.swing_s / MAX_SWING)
        share_over = step.over_limit / max(trend.requests, 1)
        needed = max(self._min_requests_to_confirm(rate), self._fewest)
        while needed < self._max_requests_to_confirm(step):
            if shows_percentile(math.ceil(share_over * needed), needed, self._slo.percentile):
                break
            needed *= 2
        return max(needed, _LENGTH_MARGIN * seconds * step.rate)

    def _worth_repeating(self, step: Assessment, wanted: float) -> bool:
        return not step.missed and self._length(step.rate, wanted) >= _LENGTH_MARGIN * step.trend.requests

    def _length(self, rate: float, wanted: float) -> int:
        if self._guess and (self._steps or self._guess.requests):
            latency_s = self._steps[-1].trend.latency_s if self._steps else 0
            seconds = max(_LONGEST_STEP_S, _MAX_LATENCIES_TO_NARROW * latency_s)
            wanted = min(wanted, max(rate * seconds, 2 * self._fewest))
        return min(max(self._requests, math.ceil(wanted)), longest_step(self._slo, self._requests))

    def _send(self, rate: float, wanted: float) -> Assessment:
        self._steps.append(self._run_step(rate, self._length(rate, wanted)))
        return self._steps[-1]


class EarlyStop:
    """The stop rule of a step: it ends one that is missed, whatever its remaining requests would do."""

    def __init__(self, rate: float, goal: Objective, planned: int) -> None:
        self._rate, self._goal, self._planned = rate, goal, planned
        self._ended = Requests(chunks=False)
        self._next_assessment_at = 5.0

    def __call__(self, request: Request) -> str:
        self._ended.add(request)
        if self._ended.failed:
            return STOPPED_EARLY
        if len(self._ended) < self._next_assessment_at:
            return ""
        # Assess less and less often, because each assessment reads all requests so far.
        self._next_assessment_at = 1.25 * len(self._ended)
        assessment = assess_step(self._rate, self._goal, self._ended)
        too_slow = assessment.over_limit > (1 - self._goal.percentile / 100) * self._planned
        # Part of a step may arrive faster than the whole, so its queue must grow by more.
        overloaded = is_overloaded(assessment.trend, self._rate, BURST_REQUESTS + math.sqrt(self._planned))
        return STOPPED_EARLY if assessment.missed and (too_slow or overloaded) else ""
