"""Judges one step of an SLO search: met, missed or unresolved. docs/capacity.md explains the rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dayzero.metrics.queueing import Trend, by_arrival, trend_of
from dayzero.metrics.requests import Requests
from dayzero.records.catalogue import metric
from dayzero.records.notes import Note, note
from dayzero.records.timings import Guess, Objective
from dayzero.study.cases import LIMITS
from dayzero.study.fields import Strict

RULES = 2
"""The `Objective.rules` of these rules. In 0.1, a step was met if its measured percentiles were."""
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
_MIN_GROWTH_S = 0.2
_MIN_GROWTH_OF_SPAN = 0.01
# After n Poisson arrivals, a server exactly at its capacity has over 1.5 √n waiting in only 1% of runs.
_CHANCE_QUEUE = 1.5


def is_overloaded(trend: Trend, rate: float, allowance: float = 0) -> bool:
    """Whether more requests joined an open loop's queue than chance explains, plus `allowance` of them."""
    noticeable = trend.growth_s > max(_MIN_GROWTH_S, _MIN_GROWTH_OF_SPAN * trend.span_s)
    return noticeable and trend.growth_s * rate > _CHANCE_QUEUE * math.sqrt(trend.requests) + allowance


def objective_of(stated: Strict) -> Objective:
    """Take the percentile and the limits of a search, a goal or a question to the step model."""
    return Objective(**{key: getattr(stated, key) for key in LIMITS}, rules=RULES)


def _chance_of_at_most(over: int, requests: int, percentile: float) -> float:
    from scipy.special import bdtr  # only a search or a goal waits for SciPy

    return float(bdtr(over, requests, 1 - percentile / 100)) if over >= 0 else 0


def shows_percentile(over: int, requests: int, percentile: float) -> bool:
    """Whether so few requests over a limit show, at 95% confidence, that the percentile is within it."""
    if percentile == 100:
        return not over  # no sample can show that, so it is taken as it was measured
    return _chance_of_at_most(over, requests, percentile) <= _SIGNIFICANCE


def refutes_percentile(over: int, requests: int, percentile: float) -> bool:
    """Whether so many requests over a limit show, at 95% confidence, that the percentile is beyond it."""
    if percentile == 100:
        return over > 0
    return _chance_of_at_most(over - 1, requests, percentile) >= 1 - _SIGNIFICANCE


def fewest_requests(percentile: float) -> int:
    """How many requests, with none over the limit, show the percentile: 59 for P95."""
    return 1 if percentile == 100 else math.ceil(math.log(_SIGNIFICANCE) / math.log(percentile / 100))


@dataclass(frozen=True)
class Assessment:
    """What a step showed. It is met if there is nothing in `missed` and nothing in `unresolved`."""

    rate: float
    trend: Trend
    over_limit: int
    """How many requests were over the limit that most of them broke."""
    missed: list[Note]
    unresolved: list[Note]
    promising: bool
    """Whether it looks as if it holds, even if it was too short to show that."""
    alone: int
    slow_alone: int
    """How many requests found the server idle, and how many of those still broke the limit on TTFT."""

    @property
    def met(self) -> bool:
        return not self.missed and not self.unresolved


def assess_step(rate: float, goal: Objective, requests: Requests, *, cut_short: bool = False) -> Assessment:
    """Judge the requests of a step, or those that have ended so far."""
    rows, failed, percentile = requests.rows(), requests.failed.total(), goal.percentile
    trend, replies = trend_of(rows), by_arrival(rows)
    missed = [note("step_failures", failed=failed)] if failed else []
    unresolved = [note("step_stopped_early")] if cut_short or not trend.requests else []
    over_limit = 0
    for latency, limit_ms in goal.limits.items():
        breaches = replies[latency] / 1e3 > limit_ms
        over = int(breaches.sum())
        over_limit = max(over_limit, over)
        limit = {"latency": metric(f"{latency}_ms").label, "limit_ms": limit_ms, "percentile": percentile}
        if _refuted(breaches, percentile):
            missed.append(note("step_over_limit", over=over, total=len(breaches), **limit))
        elif not shows_percentile(over, len(breaches), percentile):
            unresolved.append(note("step_percentile_open", over=over, total=len(breaches), **limit))
    if is_overloaded(trend, rate, BURST_REQUESTS):
        missed.append(note("step_overloaded", growth_s=trend.growth_s, span_s=trend.span_s))
    elif trend.span_s < MIN_LATENCIES * trend.latency_s:
        unresolved.append(note("step_too_short", latencies=MIN_LATENCIES))
    elif trend.swing_s > MAX_SWING * trend.span_s:
        unresolved.append(note("step_unsteady", swing_s=trend.swing_s))
    looks_stable = (
        over_limit <= (1 - percentile / 100) * trend.requests
        and trend.span_s >= _PROMISING_LATENCIES * trend.latency_s
        and trend.swing_s <= _PROMISING_SWING * trend.span_s
    )
    promising = looks_stable and not missed and not cut_short
    alone = replies[1:][replies["start"][1:] > np.maximum.accumulate(replies["end"])[:-1]]
    slow_alone = int((alone["ttft"] / 1e3 > goal.limits.get("ttft", math.inf)).sum())
    unresolved = [] if missed else unresolved
    return Assessment(rate, trend, over_limit, missed, unresolved, promising, len(alone), slow_alone)


def _refuted(breaches: NDArray[np.bool_], percentile: float) -> bool:
    """Whether so many requests broke a limit that the percentile is beyond it.

    Requests in one burst are slow together, so this must also be true without the worst quarter of the step.
    """
    requests, over = len(breaches), int(breaches.sum())
    if percentile == 100 or not over:
        return over > 0
    if not refutes_percentile(over, requests, percentile):
        return False
    quarter = requests // 4
    totals = np.append(0, breaches.cumsum())
    over_in_worst_quarter = int((totals[quarter:] - totals[: len(totals) - quarter]).max())
    return refutes_percentile(over - over_in_worst_quarter, requests - quarter, percentile)


def confirmed(steps: Sequence[Assessment], guess: Guess | None = None) -> int | None:
    """Find the position of the fastest step that met the objective and confirms an earlier step.

    The earlier step must have been promising, at the same rate or a higher one. A rate that was chosen for
    confirming before any step needs none. A rate does not count if it, or a lower one, was missed.
    """
    expected = guess.rate if guess and guess.requests else 0
    limit = lowest_missed(steps)
    positions = []
    for position, step in enumerate(steps):
        is_below_misses = limit is None or step.rate < limit
        was_promising = any(earlier.promising and earlier.rate >= step.rate for earlier in steps[:position])
        if step.met and is_below_misses and (was_promising or step.rate <= expected):
            positions.append(position)
    return max(positions, key=lambda position: (steps[position].rate, position), default=None)


def lowest_missed(steps: Sequence[Assessment]) -> float | None:
    return min((step.rate for step in steps if step.missed), default=None)
