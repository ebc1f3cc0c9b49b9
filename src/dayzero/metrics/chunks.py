"""When a round's requests waited and when their chunks came, as arrays that stay small for a long round."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from dayzero.metrics.requests import Floats
from dayzero.metrics.streams import Stream, stream_of, succeeded
from dayzero.records.timings import Request

SHORTEST_SILENCE_US = 150_000
_NOTABLE_LAG_US = 10_000
_MOST_SAMPLED_CHUNKS = 200_000
_COLUMNS = ("sent", "first", "last", "tokens", "chunks", "ttft", "tpot", "kind", "prompt", "most", "least")
"""`most` and `least` bound the prompt tokens that were computed, since a server may not report its hits."""


def chunk_times(request: Request) -> Floats:
    return request.start_us + np.cumsum(request.gaps_us, dtype=np.float64)


class Chunks:
    """Times are in microseconds. `rows` has the replies with text, in the order of their first tokens."""

    def __init__(self, requests: Iterable[Request], pauses_us: Iterable[tuple[int, int]] = ()) -> None:
        numbers, heard = array("d"), array("d", chain.from_iterable(pauses_us))
        kinds: dict[str, int] = {}
        self._sample: list[Floats] = []
        self._stride, self._sampled_chunks = 1, 0
        for number, request in enumerate(requests):
            if succeeded(request):
                stream = stream_of(request)
                numbers.extend(_row(request, stream, kinds.setdefault(request.kind, len(kinds))))
                heard.extend(chain.from_iterable(_heard(request)))
                if number % self._stride == 0:
                    self._add_to_sample(chunk_times(request)[stream.first :])
            elif request.sent_us is not None:  # what the server did for it is unknown
                heard.extend((request.sent_us, request.end_us))
        rows = np.frombuffer(numbers, [(name, np.float64) for name in _COLUMNS])
        self.rows = rows[np.argsort(rows["first"], kind="stable")]
        self.heard = merged(np.frombuffer(heard).reshape(-1, 2))
        """The spans in which chunks kept coming, or in which the client cannot tell that they did not."""

    def _add_to_sample(self, times: Floats) -> None:
        self._sample.append(times)
        self._sampled_chunks += len(times)
        if self._sampled_chunks > _MOST_SAMPLED_CHUNKS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
            self._sampled_chunks = sum(map(len, self._sample))

    def gaps(self) -> tuple[Floats, Floats]:
        """The starts and the ends of the gaps between chunks, in an even sample of the replies."""
        sample = self._sample or [np.zeros(0)]
        return np.concatenate([own[:-1] for own in sample]), np.concatenate([own[1:] for own in sample])


def _row(request: Request, stream: Stream, kind: int) -> Iterable[float]:
    prompt = request.input_tokens or 1
    ideal = request.expected.cached_tokens if request.expected else None
    most_cached = ideal if request.cached_tokens is None else request.cached_tokens
    row = {
        "sent": request.start_us if request.sent_us is None else request.sent_us,
        "first": request.start_us + stream.ttft_us,
        "last": request.start_us + sum(request.gaps_us),
        "tokens": request.output_tokens or 0,
        "chunks": len(stream.gaps_us) + 1,
        "ttft": stream.ttft_us,
        "tpot": np.nan if stream.tpot_us is None else stream.tpot_us,
        "kind": kind,
        "prompt": prompt,
        "most": max(prompt - (request.cached_tokens or 0), 1),
        "least": max(prompt - (most_cached or 0), 1),
    }
    return (row[name] for name in _COLUMNS)


def _heard(request: Request) -> Iterator[tuple[float, float]]:
    gaps = request.gaps_us
    late = {chunk: lag for chunk, lag in request.lags_us.items() if lag > _NOTABLE_LAG_US}
    if not late and max(gaps[1:], default=0) < SHORTEST_SILENCE_US:
        yield request.start_us + gaps[0], request.start_us + sum(gaps)
        return
    times = chunk_times(request)
    breaks = np.flatnonzero(np.diff(times) >= SHORTEST_SILENCE_US)
    yield from zip(times[np.append(0, breaks + 1)], times[np.append(breaks, -1)], strict=True)
    yield from ((times[chunk] - lag, times[chunk] + lag) for chunk, lag in late.items())


def merged(spans: Floats) -> Floats:
    """Join the rows of (start, end) that overlap or touch, and put them in order."""
    starts, ends = np.sort(spans[:, 0]), np.sort(spans[:, 1])
    is_first: NDArray[np.bool_] = starts > np.append(-np.inf, ends)[:-1]
    return np.column_stack([starts[is_first], ends[np.roll(is_first, -1)]])


def time_within(spans: Floats, starts: Floats, ends: Floats) -> Floats:
    """For each start and end, how much of the time between them lies in the merged `spans`."""
    if not spans.size:
        return np.zeros(len(starts))
    totals = np.repeat(np.append(0, np.cumsum(np.diff(spans))), 2)[1:-1]
    return np.asarray(np.interp(ends, spans.ravel(), totals) - np.interp(starts, spans.ravel(), totals))
