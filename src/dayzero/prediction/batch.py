"""Runs a load on an engine with continuous batching, in simulated time. Times are in milliseconds."""

import heapq
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

from dayzero.metrics.requests import Floats

N = TypeVar("N", float, Floats)
LATENCIES = ("ttft", "tpot", "e2el")
PERCENTILES = {"median": 50, "p95": 95}
_MOST_GROWTH = 0.02


class Costs(NamedTuple):
    """What the parts of one step take."""

    step: float
    batch: float
    """Multiplies the number of streams that decode, raised to `batch_exponent`."""
    batch_exponent: float
    context_token: float
    prompt_token: float
    attention: float
    """For each pair of a prompt token and an earlier token."""
    least_prefill: float
    """The CPU's time for a step with prompt tokens, which usually has no captured graph."""
    outside_engine: float
    """What the network and the front end add to a request. In a closed loop it delays the next one."""

    def step_ms(self, streams: N, context: N, prompt_tokens: N, pairs: N) -> N:
        decode = self.step + self.batch * streams**self.batch_exponent + self.context_token * context
        on_gpu = decode + self.prompt_token * prompt_tokens + self.attention * pairs
        on_cpu = self.least_prefill * (prompt_tokens > 0)
        slower: N = (on_gpu**4 + on_cpu**4) ** 0.25  # a smooth maximum, because the two overlap
        return slower

    def slowed(self, factor: float) -> "Costs":
        return Costs(*(cost * factor for cost in self))._replace(batch_exponent=self.batch_exponent)

    def stalling(self, least_prefill: float) -> Self:
        """Divide a lone request's wait differently between the engine's step and the time outside it."""
        outside = self.outside_engine + self.least_prefill - least_prefill
        return self._replace(least_prefill=least_prefill, outside_engine=outside)

    def with_prefill_of(self, other: Self) -> Self:
        return self._replace(
            prompt_token=other.prompt_token, attention=other.attention, least_prefill=other.least_prefill
        )


@dataclass(frozen=True)
class Scheduler:
    decodes_during_prefill: bool
    most_running: float = math.inf
    prompt_budget: int = 8192
    """The most prompt tokens in one step."""


class Lengths(NamedTuple):
    prompt: int
    reply: int
    cached: int = 0


@dataclass(frozen=True)
class Load:
    """Requests in the order of sending: at the times `due`, or else in a closed loop of `concurrency`."""

    requests: Sequence[Lengths]
    concurrency: int = 0
    due: Sequence[float] = ()

    @property
    def is_lockstep(self) -> bool:
        """Whether its requests end in waves, so that they hardly ever interrupt each other."""
        return self.concurrency > 1 and len({request.reply for request in self.requests}) == 1

    @classmethod
    def poisson(cls, requests: Sequence[Lengths], rate: float) -> Self:
        """The arrivals are the same at every rate, but for their scale."""
        times = np.random.default_rng(0).exponential(size=len(requests)).cumsum()
        return cls(requests, due=(times / times[-1] * len(requests) / rate * 1000).tolist())


@dataclass(frozen=True)
class Run:
    """What a load did. A stretch is a series of steps with the same streams."""

    load: Load
    costs: Costs
    stretches: Floats
    """A column for each: when it began and ended, its steps, and the arguments of `Costs.step_ms`."""
    sent: Floats
    first: Floats
    end: Floats

    @cached_property
    def replies(self) -> Floats:
        return np.array([request.reply for request in self.load.requests], float)

    @cached_property
    def latencies(self) -> dict[str, Floats]:
        """For each request. A reply of one token has a TPOT of 0."""
        return {
            "ttft": self.first - self.sent + self.costs.outside_engine,
            "tpot": (self.end - self.first) / np.maximum(self.replies - 1, 1),
            "e2el": self.end - self.sent + self.costs.outside_engine,
        }

    @cached_property
    def metrics(self) -> dict[str, float]:
        seconds = float(self.end.max() - self.sent.min() + self.costs.outside_engine) / 1000
        metrics = {
            "duration": seconds,
            "request_throughput": len(self.sent) / seconds,
            "output_throughput": float(self.replies.sum()) / seconds,
        }
        for name, values in self.latencies.items():
            for label, value in zip(PERCENTILES, np.percentile(values, [*PERCENTILES.values()]), strict=True):
                metrics[f"{label}_{name}_ms"] = float(value)
        return {name: value for name, value in metrics.items() if value}

    @cached_property
    def usual_most(self) -> tuple[float, float]:
        """The streams of a step and the tokens in their contexts, at the 99th percentile of the time."""
        began, ended, _, streams, context = self.stretches[:5]
        most = np.quantile([streams, context], 0.99, axis=1, weights=ended - began, method="inverted_cdf")
        return float(most[0]), float(most[1])

    @cached_property
    def keeps_up(self) -> bool:
        """Whether it lasted many latencies, and those of its last quarter are hardly above its second's."""
        sent, took = (np.array_split(values, 4) for values in (self.sent, self.end - self.sent))
        half_ms = sent[3].mean() - sent[1].mean()
        return bool(took[3].mean() - took[1].mean() < _MOST_GROWTH * half_ms and 3 * took[1].mean() < half_ms)


def simulate(costs: Costs, scheduler: Scheduler, load: Load) -> Run:
    requests, count = load.requests, len(load.requests)
    due = list(load.due) or [0.0] * min(load.concurrency, count)
    first, end, stretches = [0.0] * count, [0.0] * count, []
    filling: deque[list[int]] = deque()  # a request's number, and how much of its prompt is computed
    decoding: list[tuple[int, int]] = []  # a heap of the decode step that ends a request, and its number
    now, admitted, decoded, context = 0.0, 0, 0, 0
    while admitted < count or filling or decoding:
        if filling or decoding:
            arrived = bisect_left(due, now)  # a request that is sent as a step ends misses the next one
        else:
            now, arrived = max(now, due[admitted]), admitted + 1  # the first gets a step of its own
        while admitted < arrived and len(filling) + len(decoding) < scheduler.most_running:
            filling.append([admitted, requests[admitted].cached])
            admitted += 1
        streams = len(decoding) if scheduler.decodes_during_prefill or not filling else 0
        prompt_tokens, pairs, filled = _fill(filling, requests, scheduler.prompt_budget)
        steps = 1 if prompt_tokens else decoding[0][0] - decoded
        if steps > 1 and admitted < len(due) and streams < scheduler.most_running:
            steps = min(steps, int((due[admitted] - now) / costs.step_ms(streams, context, 0, 0)) + 1)
        work = streams, context + streams * steps / 2 if streams else 0, prompt_tokens, pairs
        began, now = now, now + steps * costs.step_ms(*work)
        stretches.append((began, now, steps, *work))
        if streams:
            decoded, context = decoded + steps, context + streams * steps
        for number in filled:
            first[number], context = now, context + requests[number].prompt
            heapq.heappush(decoding, (decoded + requests[number].reply - 1, number))
        while decoding and decoding[0][0] <= decoded:
            _, number = heapq.heappop(decoding)
            end[number], context = now, context - requests[number].prompt - requests[number].reply + 1
            if len(due) < count:
                due.append(now + costs.outside_engine)
    return Run(load, costs, np.array(stretches).T, np.array(due), np.array(first), np.array(end))


def _fill(
    filling: deque[list[int]], requests: Sequence[Lengths], budget: int
) -> tuple[int, float, list[int]]:
    """Compute one step's prompt tokens. Returns their number, their pairs, and the requests that are done."""
    tokens, pairs, filled = 0, 0.0, []
    while filling and tokens < budget:
        number, computed = filling[0]
        taken = min(budget - tokens, requests[number].prompt - computed)
        tokens, pairs = tokens + taken, pairs + taken * (computed + taken / 2)
        filling[0][1] += taken
        if filling[0][1] == requests[number].prompt:
            filled.append(filling.popleft()[0])
    return tokens, pairs, filled
