"""Servers of known capacity in simulated time. Each turns arrival times into (first token, end, tokens)."""

import heapq
from collections import deque
from dataclasses import dataclass

from dayzero.load.workloads import schedule
from dayzero.metrics.requests import Requests
from dayzero.metrics.round import round_metrics
from dayzero.prediction.batch import Scheduler
from dayzero.prediction.evidence import from_requests
from dayzero.prediction.first_guess import predicted_guess, resampled
from dayzero.prediction.model import NoPrediction, StepModel
from dayzero.records.timings import Header, Objective, Request
from dayzero.rules.search import EarlyStop, Search
from dayzero.rules.steps import RULES, assess_step, confirmed, lowest_missed

REJECTED = None
LADDER = (1, 4, 16, 64, 128)


@dataclass
class Limiter:
    """Admits `capacity` requests a second, after a burst, and serves them all at once."""

    capacity: float
    burst: int = 1

    def serve(self, arrivals, rng):
        free = 0
        for arrival in arrivals:
            admitted = max(arrival, free - (self.burst - 1) / self.capacity)
            free = max(free, arrival) + 1 / self.capacity
            yield admitted + 0.03, admitted + 0.05, 11


@dataclass
class Slots:
    """First come, first served. `varied` draws exponential lengths; beyond `room` waiting, it rejects."""

    slots: int
    service_s: float
    varied: bool = False
    room: int | None = None

    @property
    def capacity(self):
        return self.slots / self.service_s

    def serve(self, arrivals, rng):
        free, waiting = [0.0] * self.slots, deque()
        for arrival in arrivals:
            while waiting and waiting[0] <= arrival:
                waiting.popleft()
            if self.room is not None and len(waiting) >= self.room:
                yield REJECTED
                continue
            tokens = 2 + round(rng.expovariate(1 / 98)) if self.varied else 100
            start = max(arrival, free[0])
            end = start + tokens * self.service_s / 100
            heapq.heapreplace(free, end)
            waiting.append(start)
            yield start + self.service_s / 100, end, tokens


@dataclass
class Batching:
    """Continuous batching: a token takes `base_s` plus `per_request_s` for every request in the batch."""

    base_s: float = 0.008
    per_request_s: float = 0.0004
    max_batch: int = 256
    tokens: int = 200

    @property
    def capacity(self):
        return self.max_batch / (self.tokens * (self.base_s + self.per_request_s * self.max_batch))

    def serve(self, arrivals, rng):
        firsts, ends, running = [], [], deque()  # for each running request, the `decoded` at which it ends
        now = decoded = 0.0
        while len(ends) < len(arrivals):
            tpot = self.base_s + self.per_request_s * len(running)
            next_end = now + (running[0] - decoded) * tpot if running else float("inf")
            can_admit = len(firsts) < len(arrivals) and len(running) < self.max_batch
            next_start = max(now, arrivals[len(firsts)]) if can_admit else float("inf")
            then = min(next_end, next_start)
            now, decoded = then, decoded + (then - now) / tpot
            if next_start < next_end:
                running.append(decoded + self.tokens)
                firsts.append(now + tpot)
            else:
                running.popleft()
                ends.append(now)
        return [(first, end, self.tokens) for first, end in zip(firsts, ends, strict=True)]


def times(rate, count, rng, poisson=True):
    return [us / 1e6 for us in schedule.arrivals(count, rate, poisson=poisson, seed=str(rng.random()))]


def requests(server, arrivals, rng):
    """As the client would write them down, in the order in which they end."""
    made = []
    for index, (arrival, reply) in enumerate(zip(arrivals, server.serve(arrivals, rng), strict=True)):
        start = round(arrival * 1e6)
        if reply is REJECTED:
            made.append(Request(index, start, start, start, error="HTTP 503: full", status=503))
            continue
        first, end = round(reply[0] * 1e6), round(reply[1] * 1e6)
        gaps = [first - start, end - first]
        tokens = {"input_tokens": 100, "output_tokens": reply[2]}
        made.append(Request(index, start, end, start, status=200, gaps_us=gaps, **tokens))
    return sorted(made, key=lambda request: request.end_us)


def run_step(server, rate, count, stop, rng):
    """The requests that were sent before `stop` gave a reason, and that reason."""
    arrivals, state = times(rate, count, rng), rng.getstate()
    whole = requests(server, arrivals, rng)
    for request in whole:
        if reason := stop(request):
            rng.setstate(state)
            return requests(server, [at for at in arrivals if at * 1e6 <= request.end_us + 1], rng), reason
    return whole, ""


@dataclass
class Result:
    held: float
    missed: float | None
    steps: list
    seconds: float


def search(server, slo, count, rng, guess=None):
    goal, steps, seconds = Objective(slo.percentile, slo.ttft_ms, slo.tpot_ms, RULES), [], []

    def step(rate, planned):
        sent, reason = run_step(server, rate, planned, EarlyStop(rate, goal, planned), rng)
        steps.append(assess_step(rate, goal, Requests(sent, chunks=False), cut_short=bool(reason)))
        seconds.append(sent[-1].end_us / 1e6)
        return steps[-1]

    Search(slo, count, step, guess).run()
    winner = confirmed(steps, guess)
    return Result(0 if winner is None else steps[winner].rate, lowest_missed(steps), steps, sum(seconds))


def true_rate(server, slo, rng, count=20_000):
    """The highest rate below the capacity at which a long run is within the limits.

    This shares no code with the search. A server that rejects may refuse one request in a thousand.
    """

    def holds(rate):
        arrivals = times(rate, count, rng)
        replies = list(server.serve(arrivals, rng))
        served = [(at, *reply) for at, reply in zip(arrivals, replies, strict=True) if reply]
        slow_starts = sum((first - at) * 1e3 > (slo.ttft_ms or 1e99) for at, first, _, _ in served)
        slow_tokens = sum(
            (end - first) / (n - 1) * 1e3 > (slo.tpot_ms or 1e99) for _, first, end, n in served
        )
        allowed = count * (1 - slo.percentile / 100)
        return len(served) >= 0.999 * count and max(slow_starts, slow_tokens) <= allowed

    low, high = 0, server.capacity
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high


SHAPES = {
    "a limiter, TPOT only": (Limiter(10), {"tpot_ms": 40}, 60),
    "a limiter, loose TTFT": (Limiter(10), {"ttft_ms": 5000}, 100),
    "a limiter with a burst": (Limiter(7, burst=30), {"ttft_ms": 5000}, 10),
    "one server": (Slots(1, 0.4), {"ttft_ms": 2000}, 20),
    "one slow server, TPOT only": (Slots(1, 2), {"tpot_ms": 40}, 4),
    "one server, varied lengths": (Slots(1, 0.2, varied=True), {"ttft_ms": 2000}, 50),
    "one server, varied lengths, TPOT only": (Slots(1, 0.2, varied=True), {"tpot_ms": 40}, 8),
    "many servers, loose TTFT": (Slots(64, 5), {"ttft_ms": 60_000}, 16),
    "many servers, varied lengths": (Slots(32, 2, varied=True), {"ttft_ms": 500}, 200),
    "many servers, P99": (Slots(16, 1), {"ttft_ms": 700, "percentile": 99}, 30),
    "batching, TPOT only": (Batching(), {"tpot_ms": 30}, 32),
    "batching, loose TTFT": (Batching(max_batch=64), {"ttft_ms": 30_000}, 200),
    "batching without a limit": (
        Batching(max_batch=10**6, tokens=100, per_request_s=0.001),
        {"ttft_ms": 5000},
        20,
    ),
    "a bounded queue": (Slots(4, 0.5, room=16), {"ttft_ms": 10_000}, 40),
}
"""A server, its objective, and the `requests` of the case."""


def closed_loop(server, users, count, rng):
    """Each end starts a request. Later requests change no earlier end, so repeating settles all times."""
    arrivals, state = [0.0] * users, rng.getstate()
    while True:
        rng.setstate(state)
        made = requests(server, arrivals, rng)
        following = ([0.0] * users + [request.end_us / 1e6 for request in made])[:count]
        if following == arrivals:
            return made
        arrivals = following


def guess_from_ladder(server, slo, rng):
    """What the step model predicts from closed loops, as far as the server refuses none of their requests."""
    cases = []
    for users in LADDER:
        made = closed_loop(server, users, max(4 * users, 32), rng)
        if not any(request.error for request in made):
            metrics = round_metrics(Header(concurrency=users), Requests(made))
            cases.append(from_requests(f"c{users}", made, users, [metrics]))
    try:
        model = StepModel.of(cases, Scheduler(decodes_during_prefill=True))
        return predicted_guess(model, resampled(cases, model.long_run), slo)
    except NoPrediction:
        return None
