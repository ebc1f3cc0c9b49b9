"""The gate: decides whether a round's numbers may enter a table. They may if it notes no problem."""

import math
from collections.abc import Iterator

from dayzero.metrics.queueing import trend_of
from dayzero.metrics.requests import known
from dayzero.metrics.round import MAX_CHUNK_LAG_MS
from dayzero.records.notes import Note, note
from dayzero.records.rounds import Metrics
from dayzero.records.timings import INTERRUPTED, STOPPED_EARLY, WORKER_DIED
from dayzero.rules.endings import Endings
from dayzero.rules.hits import USUAL_MAX_CACHED, is_below_ideal
from dayzero.rules.steps import is_overloaded
from dayzero.study.cases import Case, Validity

_OVERLOAD_STATUSES = (429, 503)
_TOLERANCE = 0.05  # of the concurrency, of the rate, and of a hit ratio
_SCHEDULE_LAG_FACTOR = 5  # P99 may be this many times the limit of P95


def judge(endings: Endings, metrics: Metrics, case: Case, validity: Validity) -> Iterator[Note]:
    """Yield the notes on a round, or on one step of a search."""
    header, good = endings.header, endings.good
    if header.given_up == WORKER_DIED:
        yield note("client_worker_died")
    yield from _failures(endings, validity)
    yield from endings.wrong_counts()
    if good:
        yield from _cache_hits(endings, metrics, validity)
        yield from _replies_without_text(endings, validity)
        yield from endings.signs.notes()
        if case.history == "real" and endings.signs.without_answer:
            yield note("empty_history", count=endings.signs.without_answer, total=good.total())
        yield from _lag(metrics, validity)
    if good and not header.given_up:
        yield from _rate(endings) if header.rate else _concurrency(endings, metrics, validity)
    if header.rate and not header.objective:
        trend = trend_of(endings.rows)
        if is_overloaded(trend, header.rate):
            yield note("overloaded", rate=header.rate, growth_s=trend.growth_s, span_s=trend.span_s)
    if (metrics["p95_chunk_lag_ms"] or 0) > MAX_CHUNK_LAG_MS:
        yield note("no_itl_percentiles")
    if header.dropped:
        yield note("requests_dropped", dropped=header.dropped, context=header.max_context)
    if endings.resent:
        yield note("requests_resent", count=endings.resent, total=len(endings.rows))
    if header.given_up == INTERRUPTED:
        yield note("round_interrupted")
    elif not header.objective:
        yield from _request_count(endings, case)


def _failures(endings: Endings, validity: Validity) -> Iterator[Note]:
    header, failed, total = endings.header, endings.failed, len(endings.rows)
    if header.objective and failed and all(failure.status in _OVERLOAD_STATUSES for failure in failed):
        return  # shedding load is how some servers miss an objective
    unsent = total - failed.total() - endings.good.total()
    is_result = header.soak_s and failed.total() <= validity.max_soak_failures * total
    is_whole = not unsent and not header.given_up
    yield from endings.failures("soak_failures" if is_result and is_whole else "requests_failed")
    if unsent and header.given_up != STOPPED_EARLY:
        yield note("requests_not_sent", unsent=unsent, total=total, said=header.given_up)


def _request_count(endings: Endings, case: Case) -> Iterator[Note]:
    if case.sessions:
        if (sessions := int((endings.rows["turn"] == 1).sum())) != case.sessions:
            yield note("wrong_session_count", found=sessions, asked=case.sessions)
    elif case.requests or case.duration:  # and not a whole trace
        asked = case.request_count - ((endings.header.dropped or 0) if case.counts_dropped else 0)
        if len(endings.rows) != asked:
            yield note("wrong_request_count", found=len(endings.rows), asked=asked)


def _cache_hits(endings: Endings, metrics: Metrics, validity: Validity) -> Iterator[Note]:
    header, hits = endings.header, endings.hits
    cached, total = metrics["cached_ratio"], metrics["total_input_tokens"]
    if header.preparation and header.preparation.counts_transfers:
        return  # its prompts come from a fresh seed, so none can have been cached
    if cached is None or not total:
        yield note("hits_unreported")
        return
    if hits.unstated and header.counted_cached is None:
        stated = (hits.reported or 0) / total
        yield note("hits_partly_reported", count=hits.unstated, total=endings.good.total(), stated=stated)
    ideal = hits.ideal / total
    if hits.are_unexpected(validity.max_cached):
        yield note("all_cached" if cached > 1 - _TOLERANCE else "unexpected_hits", cached=cached, ideal=ideal)
    elif hits.are_unexpected(USUAL_MAX_CACHED):
        yield note("cached", cached=cached, ideal=ideal, limit=validity.max_cached)
    elif is_below_ideal(metrics, ideal):
        yield note("hits_below_ideal", cached=cached, ideal=ideal)


def _replies_without_text(endings: Endings, validity: Validity) -> Iterator[Note]:
    if count := endings.signs.without_text:
        total = endings.good.total()
        is_allowed = count < total and count <= math.ceil(round(validity.max_without_text * total, 6))
        yield note("without_text" if is_allowed else "too_many_without_text", count=count, total=total)


def _lag(metrics: Metrics, validity: Validity) -> Iterator[Note]:
    if not (ttft := metrics["median_ttft_ms"]):
        return
    limit = max(validity.max_lag_ms, validity.max_lag_of_ttft * ttft)
    lag, late = metrics["p95_client_lag_ms"] or 0, metrics.get("p99_schedule_lag_ms") or 0
    if lag > limit:
        yield note("client_lag", lag_ms=lag, ttft_ms=ttft)
    elif late > _SCHEDULE_LAG_FACTOR * limit:
        yield note("schedule_lag", lag_ms=late, ttft_ms=ttft)


def _concurrency(endings: Endings, metrics: Metrics, validity: Validity) -> Iterator[Note]:
    asked, rows = endings.header.concurrency or 1, endings.rows
    peak = metrics.get("max_concurrent_sessions") or metrics["max_concurrent_requests"] or 0
    idle = int(rows["late"].sum())
    whole = idle + int((rows["end"] - rows["start"]).sum())
    # If replies are faster than the allowed lag, some may end before all of the initial requests are sent.
    if peak < asked and (metrics["median_e2el_ms"] or 0) > validity.max_lag_ms:
        yield note("concurrency_not_reached", reached=peak, asked=asked)
    elif idle > max(_TOLERANCE * whole, validity.max_lag_ms * 1e3 * len(rows)):
        yield note("concurrency_not_held", asked=asked, idle=idle / whole)


def _rate(endings: Endings) -> Iterator[Note]:
    header, rows = endings.header, endings.rows
    # In a search, waiting for a slot is latency like any other, and the step misses its objective.
    if header.objective or not header.rate:
        return
    is_scheduled = rows["turn"] == 1  # later turns are not in the schedule
    gaps, due_us = int(is_scheduled.sum()) - 1, known(rows["due"][is_scheduled])
    seconds = float(known(rows["sent"][is_scheduled]).max(initial=0)) / 1e6
    planned = float(due_us.max()) / 1e6 if due_us.size else gaps / header.rate
    if seconds - planned > max(_TOLERANCE * planned, 1 / header.rate, 0.1):
        reached = header.rate * planned / seconds if due_us.any() else gaps / seconds
        code = "rate_capped" if header.concurrency else "rate_not_reached"
        yield note(code, reached=reached, asked=header.rate, concurrency=header.concurrency)
