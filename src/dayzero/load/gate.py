"""Decides whether a round's numbers may enter a table, and says why not in plain words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dayzero.load.driver import NOT_SENT
from dayzero.load.prompts import Kind
from dayzero.records import timings
from dayzero.records.rounds import Metrics
from dayzero.records.timings import Header, Request
from dayzero.study.cases import Validity

OVERLOADED = (429, 503)
_TOLERANCE = 0.05  # of the concurrency, of the rate, and of a stated hit ratio
_ORDINARY_HITS = 2  # BOS, and a first token that two prompts share by chance
_MEDIA_TEMPLATE = 32  # cached tokens allowed for the chat template ahead of media, which is not measured
_SHOWN = 3


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def add(self, other: "Verdict", prefix: str = "") -> None:
        self.problems += [prefix + each for each in other.problems]
        self.caveats += [each for each in other.caveats if each not in self.caveats]


def read(path: Path) -> list[Request]:
    """The requests without their chunks, which the gate does not need and which are most of the memory."""
    requests = []
    for request in timings.read_requests(path):
        request.gaps_us = request.empty = _NO_CHUNKS
        request.lags_us = _NO_LAGS
        requests.append(request)
    return requests


_NO_CHUNKS: list[int] = []
_NO_LAGS: dict[int, int] = {}


def judge(path: Path, metrics: Metrics, kinds: Mapping[str, Kind], validity: Validity) -> Verdict:
    """The verdict on a round, or on one step of a search."""
    header, requests = timings.read_header(path), read(path)
    good = [request for request in requests if not request.error]
    verdict = _endings(header, requests, validity)
    verdict.problems += _token_counts(good, kinds)
    if good:
        verdict.add(_cache(header, good, metrics, kinds, validity))
        verdict.problems += _lag(metrics, validity)
    if good and not header.given_up:
        reached = (
            _rate(header, requests) if header.rate else _concurrency(header, requests, metrics, validity)
        )
        verdict.problems += reached
    if resent := sum(request.resent for request in requests):
        verdict.caveats.append(
            f"{resent} of {len(requests)} requests were sent again, because the server closed a kept-alive "
            "connection without a reply; the time that this took is counted"
        )
    return verdict


def failures(requests: list[Request], noun: str = "requests") -> list[str]:
    causes = Counter(request.error for request in requests if request.error not in ("", NOT_SENT))
    lines = [f"{n} of {len(requests)} {noun} failed: {cause}" for cause, n in causes.most_common(_SHOWN)]
    if rest := sum(n for _, n in causes.most_common()[_SHOWN:]):
        lines.append(f"{rest} more {noun} failed in other ways")
    return lines


def wrongly_cached(
    requests: Iterable[Request], kinds: Mapping[str, Kind], validity: Validity
) -> list[Request]:
    def unexpected(request: Request) -> bool:
        tokens = request.input_tokens or 0
        excess = (request.cached_tokens or 0) - _expected_hits(kinds[request.kind], tokens)
        return excess > max(validity.max_cached * tokens, _ORDINARY_HITS)

    return [request for request in requests if unexpected(request)]


def _endings(header: Header, requests: list[Request], validity: Validity) -> Verdict:
    lines = failures(requests)
    failed = [request for request in requests if request.error not in ("", NOT_SENT)]
    if header.objective and failed and all(request.status in OVERLOADED for request in failed):
        return Verdict()  # shedding load is how some servers miss an objective
    if unsent := sum(request.error == NOT_SENT for request in requests):
        return Verdict([*lines, f"{unsent} of {len(requests)} requests were not sent: {header.given_up}"])
    if header.soak_s and len(failed) <= validity.max_soak_failures * len(requests) and not header.given_up:
        return Verdict(caveats=lines)
    return Verdict(lines)


def _token_counts(good: list[Request], kinds: Mapping[str, Kind]) -> Iterator[str]:
    counted = [each for each in good if each.input_tokens is not None and each.output_tokens is not None]
    if missing := len(good) - len(counted):
        yield f"{missing} of {len(good)} replies stated no token usage, so their lengths are unknown"
    for name, kind in kinds.items():
        own = [request for request in counted if request.kind == name]
        of = f"of {len(own)} {name + ' ' if name else ''}requests"
        inputs = [each.input_tokens or 0 for each in own if each.input_tokens != kind.shape.input_tokens]
        if inputs and kind.form != "media":
            hint = "; check that the tokenizer is the served model's" if kind.form == "text" else ""
            yield (
                f"the server counted {_span(inputs)} prompt tokens, not {kind.shape.input_tokens}, "
                f"in {len(inputs)} {of}{hint}"
            )
        allowed = range(1 if kind.form == "media" else kind.output_tokens, kind.output_tokens + 1)
        if wrong := [request for request in own if request.output_tokens not in allowed]:
            outputs = [request.output_tokens or 0 for request in wrong]
            cause = (
                "its context may be too short" if wrong[0].finish == "length" else "it may lack ignore_eos"
            )
            yield (
                f"the server generated {_span(outputs)} output tokens, not {kind.output_tokens}, "
                f"in {len(wrong)} {of}" + (f"; {cause}" if outputs[0] < kind.output_tokens else "")
            )


def _span(values: list[int]) -> str:
    return f"{min(values)}" if min(values) == max(values) else f"{min(values)} to {max(values)}"


def _expected_hits(kind: Kind, input_tokens: int) -> int:
    if kind.shape.media:
        return _MEDIA_TEMPLATE if kind.shape.media.fresh else input_tokens
    return kind.shared_tokens + kind.added_tokens


def _cache(
    header: Header, good: list[Request], metrics: Metrics, kinds: Mapping[str, Kind], validity: Validity
) -> Verdict:
    ratio, total = metrics["cached_ratio"], metrics["total_input_tokens"]
    if ratio is None or not total:
        return Verdict(caveats=["the server does not report prefix-cache hits, so they could not be checked"])
    if hit := wrongly_cached(good, kinds, validity):
        worst = max(hit, key=lambda request: request.cached_tokens or 0)
        return Verdict(
            [
                f"{len(hit)} of {len(good)} requests hit the prefix cache unexpectedly, with up to "
                f"{worst.cached_tokens} of {worst.input_tokens} prompt tokens cached"
            ]
        )
    if all(request.cached_tokens is None for request in good):
        # Only a sum is known. It is too much as soon as it could hide one such request in twenty.
        expected = sum(
            _expected_hits(kinds[each.kind], each.input_tokens or 0) + _ORDINARY_HITS for each in good
        )
        if ratio - expected / total > validity.max_cached * _TOLERANCE:
            return Verdict(
                [f"the server's counters show {ratio:.0%} of the prompt tokens unexpectedly cached"]
            )
    stated = sum(kinds[request.kind].shared_tokens for request in good) / total
    if ratio < stated - _TOLERANCE:
        return Verdict(caveats=[f"the prompts share {stated:.0%}, but the server reports {ratio:.0%} cached"])
    return Verdict()


def _lag(metrics: Metrics, validity: Validity) -> Iterator[str]:
    lag, ttft = metrics["p95_client_lag_ms"], metrics["median_ttft_ms"]
    if lag and ttft and lag > max(validity.max_lag_ms, validity.max_lag_of_ttft * ttft):
        yield (
            f"the client could not keep up: its own lag was {lag:,.1f} ms at P95, against a median TTFT of "
            f"{ttft:,.1f} ms; give it a free core"
        )


def _concurrency(
    header: Header, requests: list[Request], metrics: Metrics, validity: Validity
) -> Iterator[str]:
    asked, peak = header.concurrency or 1, metrics["max_concurrent_requests"] or 0
    idle = sum(request.late_us for request in requests)
    busy = sum(request.end_us - request.start_us for request in requests)
    # Replies faster than the allowed lag may end before the last of the first requests has left.
    if peak < asked and (metrics["median_e2el_ms"] or 0) > validity.max_lag_ms:
        yield f"the concurrency reached {peak}, not {asked}"
    elif idle > max(_TOLERANCE * (idle + busy), validity.max_lag_ms * 1e3 * len(requests)):
        yield (
            f"concurrency {asked} was not held: the client's lag left its slots empty "
            f"{idle / (idle + busy):.0%} of the time; give it a free core"
        )


def _rate(header: Header, requests: list[Request]) -> Iterator[str]:
    # In a search, waiting for a slot is latency like any other, and the step misses its objective.
    if header.objective or not header.rate or len(requests) < 2:
        return
    sent = [request.sent_us or 0 for request in requests]
    seconds, planned = (max(sent) - min(sent)) / 1e6, (len(requests) - 1) / header.rate
    if seconds - planned > max(_TOLERANCE * planned, 1 / header.rate, 0.1):
        reached = (len(sent) - 1) / seconds
        cause = f"the limit of {header.concurrency} in flight" if header.concurrency else "the client"
        yield f"the rate reached {reached:.3g} requests/s, not {header.rate:g}: {cause} held it back"
