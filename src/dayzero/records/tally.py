"""Adds up requests, one at a time, into the metrics of a round or of a part of one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dayzero.records import streams, timings
from dayzero.records.columns import Column
from dayzero.records.replay import ReplayTally
from dayzero.records.rounds import Metrics, SloStep, Window
from dayzero.records.sessions import SessionTally
from dayzero.records.speculation import Drafts, added, draft_metrics
from dayzero.records.statistics import Distribution, Histogram, most_at_once
from dayzero.records.timings import Header, Objective, Request

PERCENTILES = (90.0, 95.0, 99.0)
MAX_CHUNK_LAG_MS = 5
"""If the client's P95 lag is higher, too many chunks lack their own timestamp to give percentiles of ITL."""


@dataclass(frozen=True)
class Summary:
    metrics: Metrics
    steps: list[SloStep] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    kinds: dict[str, Metrics] = field(default_factory=dict)


def metrics_of(path: Path) -> Metrics:
    return Tally(timings.read_header(path), timings.read_requests(path)).metrics()


class Tally:
    def __init__(self, header: Header, requests: Iterable[Request] = ()) -> None:
        self.header = header
        self.requests = self.completed = self.without_text = self.good = 0
        self.input = self.output = self.cached = self.cache_reported = 0
        self.starts, self.ends = Column[int]("q"), Column[int]("q")
        self.samples = {name: Column[float]("d") for name in ("ttft", "first_chunk", "tpot", "e2el")}
        self.first_answers, self.lags = Column[float]("d"), Column[float]("d")
        self.itls, self.chunk_lags = Histogram(), Histogram()
        self.replay, self.sessions = ReplayTally(), SessionTally()
        self.drafts: Drafts | None = None
        for request in requests:
            self.add(request)

    def add(self, request: Request) -> None:
        self.requests += 1
        self.replay.add(request)
        if request.session is not None:
            self.sessions.add(request)
        if request.sent_us is not None:
            self.starts.append(request.sent_us if self.header.rate else request.start_us)
            self.ends.append(request.end_us)
        without_text = streams.is_without_text(request)
        if not (without_text or streams.succeeded(request)):
            return
        self.completed += 1
        self.input += request.input_tokens or 0
        self.output += request.output_tokens or 0
        self.drafts = added(self.drafts, request.drafts)
        if request.cached_tokens is not None:
            self.cached += request.cached_tokens
            self.cache_reported += 1
        if without_text:
            self.without_text += 1
            return
        first, ttft, gaps, _, tpot = streams.stream_of(request)
        self.samples["ttft"].append(ttft)
        self.samples["first_chunk"].append(request.gaps_us[0])
        self.samples["e2el"].append(request.end_us - request.start_us)
        if tpot is not None:
            self.samples["tpot"].append(tpot)
        if request.first_answer is not None:
            self.first_answers.append(sum(request.gaps_us[: request.first_answer + 1]))
        self.itls.add(gaps)
        # In a closed loop a late start costs concurrency, not latency.
        ttft_lag = request.lags_us.get(first, 0) + (request.late_us if self.header.rate else 0)
        self.lags.append(max(ttft_lag, sum(request.lags_us.values()) / len(request.gaps_us)))
        self.chunk_lags.add(request.lags_us.values(), zeros=len(request.gaps_us) - len(request.lags_us))
        if self.header.objective:
            self.good += _meets_limits(self.header.objective, ttft, tpot)

    def metrics(self) -> Metrics:
        header = self.header
        duration = header.duration_s or (max(self.ends, default=0) - min(self.starts, default=0)) / 1e6
        cached = self.cached if self.cache_reported else header.counted_cached
        if header.preparation and header.preparation.counts_transfers:
            cached = None
        metrics: Metrics = {
            "completed": self.completed,
            "failed": self.requests - self.completed,
            "duration": duration,
            "total_input_tokens": self.input,
            "total_output_tokens": self.output,
            "request_throughput": ratio(self.completed, duration),
            "request_goodput": ratio(self.good, duration) if header.objective else None,
            "output_throughput": ratio(self.output, duration),
            "total_token_throughput": ratio(self.input + self.output, duration),
            "max_concurrent_requests": most_at_once(self.starts, self.ends),
            "cached_ratio": ratio(cached, self.input),
            "p95_client_lag_ms": self._p95_ms(Distribution.of(self.lags)),
            "p95_chunk_lag_ms": self._p95_ms(self.chunk_lags.distribution()),
        }
        if header.preparation or self.without_text:
            metrics["completed_without_text"] = self.without_text
        percentiles = sorted({*PERCENTILES, header.objective.percentile if header.objective else 95})
        for name, values in self.samples.items():
            metrics |= _latency_statistics(name, Distribution.of(values), percentiles)
        metrics |= self.replay.metrics()
        metrics |= draft_metrics(self.drafts, header.counted_drafts, self.completed, self.output)
        if header.dropped is not None:
            metrics["dropped"] = header.dropped
        if self.sessions:
            metrics |= self.sessions.metrics()
            for name, ttfts in self.sessions.ttfts_us.items():
                metrics |= _latency_statistics(name, Distribution.of(ttfts), percentiles)
        if self.first_answers:
            metrics |= _latency_statistics("first_answer", Distribution.of(self.first_answers), percentiles)
        itl = _latency_statistics("itl", self.itls.distribution(), percentiles)
        if (metrics["p95_chunk_lag_ms"] or 0) > MAX_CHUNK_LAG_MS:
            itl = dict.fromkeys(itl) | {"mean_itl_ms": itl["mean_itl_ms"]}
        return metrics | itl

    def _p95_ms(self, lags: Distribution) -> float | None:
        return lags.percentile(95) / 1e3 if lags and self.header.client == "dayzero" else None


def _meets_limits(goal: Objective, ttft_us: float, tpot_us: float | None) -> bool:
    limits = (goal.ttft_ms, ttft_us), (goal.tpot_ms, tpot_us)
    return all(limit is None or value is None or value <= limit * 1e3 for limit, value in limits)


def _latency_statistics(name: str, values_us: Distribution, percentiles: Sequence[float]) -> Metrics:
    labels = ["mean", "median", "std", *(f"p{percent:g}" for percent in percentiles)]
    if not values_us:
        return {f"{label}_{name}_ms": None for label in labels}
    values = [
        values_us.mean(),
        values_us.percentile(50),
        values_us.std(),
        *map(values_us.percentile, percentiles),
    ]
    return {f"{label}_{name}_ms": value / 1e3 for label, value in zip(labels, values, strict=True)}


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
