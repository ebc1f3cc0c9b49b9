"""The gate: decides whether a round's numbers may enter a table. They may if it notes no problem."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from dayzero.metrics.queueing import trend_of
from dayzero.metrics.round import MAX_CHUNK_LAG_MS
from dayzero.records.notes import Note, note
from dayzero.records.rounds import Metrics
from dayzero.records.timings import INTERRUPTED, STOPPED_EARLY, WORKER_DIED, Expected
from dayzero.rules.endings import Ending, Endings, among, has_right_input, has_right_output
from dayzero.rules.hits import is_below_ideal
from dayzero.rules.steps import is_overloaded
from dayzero.study.cases import Case, Validity
from dayzero.study.kinds import Kind

_OVERLOAD_STATUSES = (429, 503)
_TOLERANCE = 0.05  # of the concurrency, of the rate, and of a hit ratio
_ORDINARY_HITS = 2  # BOS, and a first token that two prompts share by chance
_MEDIA_TEMPLATE_TOKENS = 32  # the fewest cached tokens allowed for the chat template ahead of media
_SCHEDULE_LAG_FACTOR = 5  # P99 may be this many times the limit of P95
_DEFAULT_LIMITS = Validity()

Kinds = Mapping[str, Kind]


def judge(endings: Endings, metrics: Metrics, case: Case, kinds: Kinds, validity: Validity) -> Iterator[Note]:
    """Yield the notes on a round, or on one step of a search."""
    header, good = endings.header, endings.good
    if header.given_up == WORKER_DIED:
        yield note("client_worker_died")
    yield from _failures(endings, validity)
    yield from token_counts(good, kinds)
    if good:
        yield from _cache_hits(endings, metrics, kinds, validity)
        yield from _replies_without_text(endings, validity)
        yield from endings.signs.notes()
        if case.history == "real" and endings.signs.without_answer:
            yield note("empty_history", count=endings.signs.without_answer, total=good.total())
        yield from _lag(metrics, validity)
    if good and not header.given_up:
        yield from _rate(endings) if header.rate else _concurrency(endings, metrics, validity)
    if header.rate and not header.objective:
        trend = trend_of(endings.requests.rows())
        if is_overloaded(trend, header.rate):
            yield note("overloaded", rate=header.rate, growth_s=trend.growth_s, span_s=trend.span_s)
    if (metrics["p95_chunk_lag_ms"] or 0) > MAX_CHUNK_LAG_MS:
        yield note("no_itl_percentiles")
    if header.dropped:
        yield note("requests_dropped", dropped=header.dropped, context=header.max_context)
    if resent := among(endings.counts, lambda ending: ending.resent).total():
        yield note("requests_resent", count=resent, total=endings.counts.total())
    if header.given_up == INTERRUPTED:
        yield note("round_interrupted")
    elif not header.objective:
        yield from _request_count(endings, case)


def _failures(endings: Endings, validity: Validity) -> Iterator[Note]:
    header, failed, total = endings.header, endings.failed, endings.counts.total()
    if header.objective and failed and all(ending.status in _OVERLOAD_STATUSES for ending in failed):
        return  # shedding load is how some servers miss an objective
    unsent = total - failed.total() - endings.good.total()
    is_result = header.soak_s and failed.total() <= validity.max_soak_failures * total
    is_whole = not unsent and not header.given_up
    yield from endings.failures("soak_failures" if is_result and is_whole else "requests_failed")
    if unsent and header.given_up != STOPPED_EARLY:
        yield note("requests_not_sent", unsent=unsent, total=total, said=header.given_up)


def _request_count(endings: Endings, case: Case) -> Iterator[Note]:
    if case.sessions:
        if endings.sessions != case.sessions:
            yield note("wrong_session_count", found=endings.sessions, asked=case.sessions)
    elif case.requests or case.duration:  # and not a whole trace
        asked = case.request_count - ((endings.header.dropped or 0) if case.counts_dropped else 0)
        if endings.counts.total() != asked:
            yield note("wrong_request_count", found=endings.counts.total(), asked=asked)


def token_counts(good: Counter[Ending], kinds: Kinds) -> Iterator[Note]:
    """Yield a problem for each way in which the server's token counts are missing or wrong."""
    counted = among(good, lambda one: one.as_expected or None not in (one.input_tokens, one.output_tokens))
    if missing := good.total() - counted.total():
        yield note("no_usage", missing=missing, total=good.total())
    for kind in kinds.values():
        yield from _lengths(counted, kind)


def _lengths(counted: Counter[Ending], kind: Kind) -> Iterator[Note]:
    own = among(counted, lambda ending: ending.kind == kind.name)
    expected = {ending: ending.expected or _expected_of(kind) for ending in own if not ending.as_expected}

    def miscounted(code: str, wrong: list[Ending], tokens: str) -> Note:
        return note(
            code,
            counted=_ends(getattr(ending, tokens) for ending in wrong),
            expected=_ends(getattr(expected[ending], tokens) for ending in wrong),
            wrong=sum(own[ending] for ending in wrong),
            total=own.total(),
            kind=kind.name,
        )

    if wrong := [ending for ending in expected if not has_right_input(ending.input_tokens, expected[ending])]:
        code = "wrong_text_length" if kind.form == "text" else "wrong_input_length"
        yield miscounted(code, wrong, "input_tokens")
    wrong = [ending for ending in expected if not has_right_output(ending.output_tokens, expected[ending])]
    if wrong:
        code = "replies_too_long"
        if (wrong[0].output_tokens or 0) < (expected[wrong[0]].output_tokens or 0):
            code = "replies_cut_by_context" if wrong[0].finish == "length" else "replies_ended_early"
        yield miscounted(code, wrong, "output_tokens")


def _expected_of(kind: Kind) -> Expected:
    """Derive the counts for a request that stores none: one of an older round, or of `vllm bench serve`."""
    is_media = kind.form == "media"
    return Expected(None if is_media else kind.input_tokens, kind.output_tokens, ends_by_itself=is_media)


def _ends(values: Iterable[int | None]) -> list[int]:
    ordered = sorted(value or 0 for value in values)
    return [ordered[0], ordered[-1]]


def _cache_hits(endings: Endings, metrics: Metrics, kinds: Kinds, validity: Validity) -> Iterator[Note]:
    header = endings.header
    cached, total = metrics["cached_ratio"], metrics["total_input_tokens"]
    if header.preparation and header.preparation.counts_transfers:
        return  # its prompts come from a fresh seed, so none can have been cached
    if cached is None or not total:
        yield note("hits_unreported")
        return
    if (hits := endings.hits).unstated and header.counted_cached is None:
        stated = (hits.reported or 0) / total
        yield note("hits_partly_reported", count=hits.unstated, total=endings.good.total(), stated=stated)
    shared = sum(kinds[ending.kind].shared_tokens * times for ending, times in endings.good.items())
    ideal = (shared if header.uniform else endings.hits.ideal) / total
    if has_unexpected_hits(endings, kinds, validity):
        yield note("all_cached" if cached > 1 - _TOLERANCE else "unexpected_hits", cached=cached, ideal=ideal)
    elif has_unexpected_hits(endings, kinds, _DEFAULT_LIMITS):
        yield note("cached", cached=cached, ideal=ideal, limit=validity.max_cached)
    elif is_below_ideal(metrics, ideal):
        yield note("hits_below_ideal", cached=cached, ideal=ideal)


def has_unexpected_hits(endings: Endings, kinds: Kinds, validity: Validity) -> bool:
    """Whether prompts were cached beyond their shared prefix and template."""
    good, counted = endings.good, endings.header.counted_cached
    if validity.max_cached == 1:
        return False
    for ending in good:
        expected = _expected_hits(ending, kinds)
        unshared = (ending.input_tokens or 0) - expected
        if (ending.cached_tokens or 0) - expected > max(validity.max_cached * unshared, _ORDINARY_HITS):
            return True
    if not endings.header.uniform:
        loosened = validity.max_cached > _DEFAULT_LIMITS.max_cached
        return endings.hits.exceed_ideal(counted, validity.max_cached if loosened else 0)
    total = sum((ending.input_tokens or 0) * times for ending, times in good.items())
    if not (counted and total and all(ending.cached_tokens is None for ending in good)):
        return False
    # Only their sum is known. Prompts differ from their first token on, so a hit means that a whole prompt
    # was seen before. The limit for the sum is reached when one prompt in ten is over the limit for one.
    expected = sum((_expected_hits(ending, kinds) + _ORDINARY_HITS) * times for ending, times in good.items())
    return counted - expected > validity.max_cached / 10 * max(0, total - expected)


def _expected_hits(ending: Ending, kinds: Kinds) -> int:
    kind = kinds[ending.kind]
    if kind.shape.media and kind.shape.media.fresh:
        return max(kind.added_tokens, _MEDIA_TEMPLATE_TOKENS)
    if kind.shape.media:
        return ending.input_tokens or 0
    own_ideal = ending.expected.cached_tokens if ending.expected else None
    return max(own_ideal or 0, kind.shared_tokens + kind.added_tokens)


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
    asked = endings.header.concurrency or 1
    peak = metrics.get("max_concurrent_sessions") or metrics["max_concurrent_requests"] or 0
    idle = endings.late_us
    whole = idle + endings.busy_us
    # If replies are faster than the allowed lag, some may end before all of the initial requests are sent.
    if peak < asked and (metrics["median_e2el_ms"] or 0) > validity.max_lag_ms:
        yield note("concurrency_not_reached", reached=peak, asked=asked)
    elif idle > max(_TOLERANCE * whole, validity.max_lag_ms * 1e3 * endings.counts.total()):
        yield note("concurrency_not_held", asked=asked, idle=idle / whole)


def _rate(endings: Endings) -> Iterator[Note]:
    header, gaps = endings.header, endings.sessions - 1
    # In a search, waiting for a slot is latency like any other, and the step misses its objective.
    if header.objective or not header.rate:
        return
    seconds = endings.last_sent_us / 1e6
    planned = gaps / header.rate if endings.last_due_us is None else endings.last_due_us / 1e6
    if seconds - planned > max(_TOLERANCE * planned, 1 / header.rate, 0.1):
        reached = header.rate * planned / seconds if endings.last_due_us else gaps / seconds
        code = "rate_capped" if header.concurrency else "rate_not_reached"
        yield note(code, reached=reached, asked=header.rate, concurrency=header.concurrency)
