"""The metrics of a round, or of a part of one. A new metric is a line here and one in the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from dayzero.metrics.requests import Floats, Requests, Rows, known, session_spans
from dayzero.metrics.steady import steady_part
from dayzero.records import timings
from dayzero.records.catalogue import POSITION_PREFIX
from dayzero.records.rounds import Metrics, SloStep, Window
from dayzero.records.timings import Drafts, Header, Objective

PERCENTILES = (90.0, 95.0, 99.0)
MAX_CHUNK_LAG_MS = 5
"""If the client's P95 lag is higher, too many chunks lack their own timestamp to give percentiles of ITL."""
PAGE_TOKENS = 64
"""No engine's cache has larger pages by default. A shorter prefix may get no hit."""


@dataclass(frozen=True)
class Summary:
    """The fields of a round's record that follow from its raw times."""

    metrics: Metrics
    steps: list[SloStep] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    kinds: dict[str, Metrics] = field(default_factory=dict)


def metrics_of(path: Path, objective: Objective | None = None) -> Metrics:
    """Compute the metrics of a raw file. For a step of a search, `objective` may replace its own."""
    header, requests = timings.read_header(path), timings.read_requests(path)
    header = replace(header, objective=objective or header.objective)
    if header.objective:  # what a step left unsent, because it was stopped early, has not failed
        requests = (request for request in requests if request.error != timings.NOT_SENT)
    return round_metrics(header, Requests(requests))


def round_metrics(header: Header, requests: Requests) -> Metrics:
    rows = requests.rows()
    percentiles = sorted({*PERCENTILES, header.objective.percentile if header.objective else 95})
    metrics = _throughputs(header, rows) | _client_lags(header, rows, requests)
    for name in "ttft", "first_chunk", "tpot", "e2el":
        metrics |= _latency_statistics(name, known(rows[name]), percentiles)
    has_load = header.rate or header.concurrency  # a part of a soak has none of its own
    if has_load and (steady := steady_part(rows, open_loop=bool(header.rate))):
        metrics["steady_request_throughput"] = steady.request_throughput
        metrics["steady_output_throughput"] = steady.output_throughput
    metrics |= _replay(rows)
    metrics |= _speculation(rows, requests.drafts, header.counted_drafts)
    if header.dropped is not None:
        metrics["dropped"] = header.dropped
    metrics |= _sessions(rows, percentiles)
    if (answers := known(rows["first_answer"])).size:
        metrics |= _latency_statistics("first_answer", answers, percentiles)
    gaps, times = requests.gaps.counted()
    itl = _latency_statistics("itl", gaps, percentiles, times)
    if (metrics["p95_chunk_lag_ms"] or 0) > MAX_CHUNK_LAG_MS:
        itl = dict.fromkeys(itl) | {"mean_itl_ms": itl["mean_itl_ms"]}
    return metrics | itl


def _throughputs(header: Header, rows: Rows) -> Metrics:
    was_sent = ~np.isnan(rows["sent"])
    starts, ends = rows["sent" if header.rate else "start"][was_sent], rows["end"][was_sent]
    duration = header.duration_s or (float(ends.max() - starts.min()) / 1e6 if starts.size else 0.0)
    completed = int(rows["completed"].sum())
    input_tokens, output_tokens = _total(rows["input_tokens"]), _total(rows["output_tokens"])
    metrics: Metrics = {
        "completed": completed,
        "failed": len(rows) - completed,
        "duration": duration,
        "total_input_tokens": input_tokens,
        "total_output_tokens": output_tokens,
        "request_throughput": ratio(completed, duration),
        "request_goodput": ratio(_within(header.objective, rows), duration) if header.objective else None,
        "input_throughput": ratio(input_tokens, duration),
        "output_throughput": ratio(output_tokens, duration),
        "total_token_throughput": ratio(input_tokens + output_tokens, duration),
        "max_concurrent_requests": most_at_once(starts, ends),
        "cached_ratio": ratio(_cached_tokens(header, rows), input_tokens),
    }
    without_text = completed - known(rows["ttft"]).size
    if header.preparation or without_text:
        metrics["completed_without_text"] = without_text
    return metrics


def _cached_tokens(header: Header, rows: Rows) -> float | None:
    """The hits that the replies state. Where only some do, the server's counters, or else an estimate.

    Some engines leave out a count of 0, and some gateways any count. So a reply without one is taken to have
    reached the same share of its ideal hits as the others.
    """
    if header.preparation and header.preparation.counts_transfers:
        return None
    cached, ideal = rows["cached_tokens"], rows["ideal_cached_tokens"]
    is_stated = ~np.isnan(cached)
    in_question = _total(ideal[~is_stated & (ideal > PAGE_TOKENS)])
    if not is_stated.any() or (in_question and header.counted_cached is not None):
        return header.counted_cached
    reached = ratio(_total(cached), _total(ideal[is_stated])) or 0
    return _total(cached) + min(reached, 1) * in_question


def _within(limits: Objective, rows: Rows) -> int:
    """Count the replies that kept every limit."""
    is_within = ~np.isnan(rows["ttft"])
    for latency, limit_ms in limits.limits.items():
        is_within &= ~(rows[latency] > limit_ms * 1e3)
    return int(is_within.sum())


def _client_lags(header: Header, rows: Rows, requests: Requests) -> Metrics:
    # In a closed loop a late start costs concurrency, not latency.
    lags = known(np.maximum(rows["first_lag"] + (rows["late"] if header.rate else 0), rows["mean_lag"]))
    if not lags.size or header.client != "dayzero":
        return {"p95_client_lag_ms": None, "p95_chunk_lag_ms": None}
    chunk_lags, times = requests.chunk_lags.counted()
    return {
        "p95_client_lag_ms": _percentiles(lags, [95])[0] / 1e3,
        "p95_chunk_lag_ms": _percentiles(chunk_lags, [95], times)[0] / 1e3,
    }


def _replay(rows: Rows) -> Metrics:
    """What shows that a workload was sent as planned: its ideal hits, and its lag behind the schedule."""
    metrics: Metrics = {}
    ideal, input_tokens = rows["ideal_cached_tokens"], _total(rows["input_tokens"])
    if input_tokens and known(ideal).size == rows["completed"].sum():
        metrics["ideal_cached_ratio"] = _total(ideal) / input_tokens
    if (shortfalls := known((ideal - rows["cached_tokens"])[ideal > 0])).size:
        metrics["max_cached_shortfall"] = int(shortfalls.max(initial=0))
    if (lags := rows["late"][~np.isnan(rows["due"] + rows["sent"])]).size:
        metrics["p99_schedule_lag_ms"] = _percentiles(lags, [99])[0] / 1e3
    return metrics


def _speculation(rows: Rows, from_replies: Drafts | None, from_counters: Drafts | None) -> Metrics:
    """Replies are preferred if they tell the steps, because counters also see other clients' requests."""
    drafts, output_tokens = from_replies, _total(rows["output_tokens"])
    # More steps than tokens cannot all be ours.
    if from_counters and (from_counters.steps or 0) <= output_tokens and not (drafts and drafts.steps):
        drafts = from_counters
    if drafts is None:
        return {}
    # A reply's first token comes from its prefill, and each step adds one token to those that it accepts.
    decoded = output_tokens - int(rows["completed"].sum())
    accepted = max(decoded - (drafts.steps or 0), 0) if drafts.accepted is None else drafts.accepted
    # vLLM and llama.cpp count only the steps that had a draft, and with n-grams most have none.
    steps = drafts.steps and max(drafts.steps, decoded - accepted)
    metrics: Metrics = {
        "spec_acceptance_length": 1 + accepted / steps if steps else None,
        "spec_acceptance_rate": accepted / drafts.drafted if drafts.drafted else None,
        "spec_decode_num_drafts": drafts.steps,
        "spec_decode_draft_tokens": drafts.drafted,
        "spec_decode_accepted_tokens": accepted,
    }
    if steps:
        for position, accepting in enumerate(drafts.accepted_by_position, start=1):
            metrics[f"{POSITION_PREFIX}{position}"] = accepting / steps
    return metrics


def _sessions(rows: Rows, percentiles: Sequence[float]) -> Metrics:
    starts, ends = session_spans(rows)
    if not starts.size:
        return {}
    is_first = rows["turn"] == 1
    metrics: Metrics = {"sessions": len(starts), "max_concurrent_sessions": most_at_once(starts, ends)}
    metrics |= _latency_statistics("first_turn_ttft", known(rows["ttft"][is_first]), percentiles)
    return metrics | _latency_statistics("later_turn_ttft", known(rows["ttft"][~is_first]), percentiles)


def _latency_statistics(
    name: str, values_us: Floats, percentiles: Sequence[float], times: Floats | None = None
) -> Metrics:
    labels = ["mean", "median", "std", *(f"p{percent:g}" for percent in percentiles)]
    if not values_us.size:
        return {f"{label}_{name}_ms": None for label in labels}
    mean = np.average(values_us, weights=times)
    deviation = np.sqrt(np.average((values_us - mean) ** 2, weights=times))
    median, *tail = _percentiles(values_us, [50, *percentiles], times)
    figures = zip(labels, [mean, median, deviation, *tail], strict=True)
    return {f"{label}_{name}_ms": float(value) / 1e3 for label, value in figures}


def _percentiles(values: Floats, percents: Sequence[float], times: Floats | None = None) -> list[float]:
    """Interpolate linearly. With `times`, the values are distinct and sorted, and each occurs that often."""
    if times is None:
        return [float(value) for value in np.percentile(values, percents)]
    ends = np.cumsum(times)
    ranks = (ends[-1] - 1) * np.array(percents) / 100
    low, high = (values[np.searchsorted(ends, rank, "right")] for rank in (np.floor(ranks), np.ceil(ranks)))
    return [float(value) for value in low + (high - low) * (ranks % 1)]


def most_at_once(starts: Floats, ends: Floats) -> int:
    """Count the largest number of these time spans that overlap."""
    begun = np.arange(1, len(starts) + 1)
    ended = np.searchsorted(np.sort(ends), np.sort(starts), "right")
    return int((begun - ended).max(initial=0))


def _total(tokens: Floats) -> int:
    return int(np.nansum(tokens))


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
