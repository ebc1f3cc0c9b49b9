"""The requests of a round, or of a part of one, as NumPy columns. Every metric is a sum over these."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dayzero.metrics import streams
from dayzero.records.timings import NOT_SENT, Drafts, Request

Floats = NDArray[np.float64]
Rows = NDArray[Any]
"""A structured array with the columns below. Times are in microseconds. What a request lacks is NaN."""

_COLUMNS = (
    *("start", "sent", "end", "late", "due", "session", "turn", "completed"),
    # Of a request that was completed, with or without text.
    *("input_tokens", "output_tokens", "cached_tokens", "ideal_cached_tokens"),
    # Of a reply with text.
    *("ttft", "first_chunk", "first_answer", "tpot", "e2el", "first_lag", "mean_lag"),
)
_ROW = np.dtype([(name, np.float64) for name in _COLUMNS])


class Failure(NamedTuple):
    kind: str
    status: int
    error: str


class Counts:
    """How often each value occurred. A round has millions of gaps between chunks, but few distinct ones."""

    _MOST_PENDING = 2**18

    def __init__(self) -> None:
        self._pending = array("q")
        self._values, self._times = np.zeros(0), np.zeros(0)
        self.zeros = 0
        """Zeros may be counted here, which is faster than adding them."""

    def add(self, values: list[int]) -> None:
        self._pending.fromlist(values)
        if len(self._pending) > self._MOST_PENDING:
            self.counted()

    def counted(self) -> tuple[Floats, Floats]:
        """Return the distinct values in rising order, and how often each occurred."""
        values, times = np.unique(self._pending, return_counts=True)
        if self.zeros:
            values, times = np.append(values, 0), np.append(times, self.zeros)
        self._values, positions = np.unique(np.append(self._values, values), return_inverse=True)
        self._times = np.bincount(positions, np.append(self._times, times)).astype(np.float64)
        self._pending, self.zeros = array("q"), 0
        return self._values, self._times


class Requests:
    """Collects requests, from a raw file or as they end. Without `chunks`, it keeps only the columns."""

    def __init__(self, requests: Iterable[Request] = (), *, chunks: bool = True) -> None:
        self._keeps_chunks = chunks
        self._numbers = array("d")
        self.gaps, self.chunk_lags = Counts(), Counts()
        self.drafts: Drafts | None = None
        self.failed: Counter[Failure] = Counter()
        for request in requests:
            self.add(request)

    def __len__(self) -> int:
        return len(self._numbers) // len(_COLUMNS)

    def rows(self) -> Rows:
        """Return a view of the columns, in the order of adding. While it exists, no request can be added."""
        return np.frombuffer(self._numbers, _ROW)

    def add(self, request: Request) -> None:
        if request.error not in ("", NOT_SENT):
            self.failed[Failure(request.kind, request.status, request.error)] += 1
        row: dict[str, float | None] = {
            "start": request.start_us,
            "sent": request.sent_us,
            "end": request.end_us,
            "late": request.late_us,
            "due": request.due_us,
            "session": request.session,
            "turn": request.turn,
            "completed": streams.succeeded(request) or streams.is_without_text(request),
        }
        if row["completed"]:
            row |= _token_counts(request)
            self.drafts = _added(self.drafts, request.drafts)
        if streams.succeeded(request):
            row |= self._latencies(request)
        self._numbers.fromlist([math.nan if value is None else value for value in map(row.get, _COLUMNS)])

    def _latencies(self, request: Request) -> dict[str, float | None]:
        stream, gaps, lags = streams.stream_of(request), request.gaps_us, request.lags_us
        if self._keeps_chunks:
            self.gaps.add(stream.gaps_us)
            self.chunk_lags.add(list(lags.values()))
            self.chunk_lags.zeros += len(gaps) - len(lags)
        return {
            "ttft": stream.ttft_us,
            "first_chunk": gaps[0],
            "first_answer": None if request.first_answer is None else sum(gaps[: request.first_answer + 1]),
            "tpot": stream.tpot_us,
            "e2el": request.end_us - request.start_us,
            "first_lag": lags.get(stream.first, 0),
            "mean_lag": sum(lags.values()) / len(gaps),
        }


def _token_counts(request: Request) -> dict[str, float | None]:
    ideal = request.expected.cached_tokens if request.expected else None
    return {
        "input_tokens": request.input_tokens or 0,
        "output_tokens": request.output_tokens or 0,
        "cached_tokens": request.cached_tokens,
        "ideal_cached_tokens": None if ideal is None else min(ideal, request.input_tokens or 0),
    }


def _added(one: Drafts | None, other: Drafts | None) -> Drafts | None:
    if one is None or other is None:
        return other if one is None else one
    positions = zip_longest(one.accepted_by_position, other.accepted_by_position, fillvalue=0)
    has_positions = bool(one.accepted_by_position and other.accepted_by_position)
    return Drafts(
        accepted=_sum(one.accepted, other.accepted),
        drafted=_sum(one.drafted, other.drafted),
        steps=_sum(one.steps, other.steps),
        accepted_by_position=[first + second for first, second in positions] if has_positions else [],
    )


def _sum(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def session_spans(rows: Rows) -> tuple[Floats, Floats]:
    """Return when each session that was sent began, and when it ended."""
    sent = rows[~np.isnan(rows["session"]) & ~np.isnan(rows["sent"])]
    numbers, positions = np.unique(sent["session"], return_inverse=True)
    starts, ends = np.full(len(numbers), np.inf), np.zeros(len(numbers))
    np.minimum.at(starts, positions, sent["start"])
    np.maximum.at(ends, positions, sent["end"])
    return starts, ends
