"""Reads the requests of a gateway's log or of a trace, in the order in which they began."""

import math
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, islice, repeat, starmap
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from dayzero.errors import DayzeroError
from dayzero.study.fields import MAX_TOKENS
from dayzero.study.traffic import Trace
from dayzero.traffic import logs
from dayzero.traffic.datasets import Conversation, changed_at, conversation_of, file_of, with_threads
from dayzero.traffic.messages import has_media
from dayzero.traffic.rows import BadRow, Row, located
from dayzero.traffic.trace_layout import PER_SECOND, Layout, hash_ids, tokens, trace_rows
from dayzero.wording import rough_duration

_ROWS_TO_ESTABLISH = 2000
_ROWS_AT_ONCE = 256
_HIDDEN_TOKENS = 1000
"""More than a provider adds to a prompt. Beyond these, no text has more tokens than bytes."""
_Tokens = Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)]
_Time = Annotated[float, msgspec.Meta(gt=-(2**64), lt=2**64)]
_Columns = tuple[list[_Time], list[_Tokens], list[_Tokens], list[list[int]]]


class TraceRow(NamedTuple):
    time: float | None
    """Seconds after the first request. None if the file has no times."""
    input_tokens: int
    """0 if a log with text does not state it."""
    output_tokens: int
    """0 if a log does not state it, and its replies end by themselves."""
    hash_ids: bytes
    """A JSON list, with an id for each block of the prompt, of which the last may be partial or lack one.
    Bailian hashes each block alone, so only a leading run of equal ids is a shared prefix."""


class Requests:
    """The requests of a trace's window, as columns. A log's text is read only by `read_texts`."""

    def __init__(self, trace: Trace) -> None:
        path, rows = file_of(trace), trace_rows(trace)
        if not (head := list(islice(rows, _ROWS_TO_ESTABLISH))):
            raise DayzeroError(f"{path}: holds no requests")
        self.trace, self.layout = trace, Layout(trace, head)
        self.skipped: Counter[str] = Counter()
        """The rows of the whole file that are no request for a model, by reason."""
        # The hash ids of a million requests would take 300 MB of memory.
        self._ids_file = tempfile.TemporaryFile(buffering=2**16)  # noqa: SIM115
        self._offsets = array("q", [0])
        weakref.finalize(self, self._ids_file.close)
        moments, inputs, outputs = self._read_all(chain(head, rows))
        if self.skipped.total() == len(moments):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
            raise DayzeroError(f"{path}: holds no request to replay; of its rows, {reasons}")
        self.positions, self.times = _window(trace, self.layout, moments)
        self.input_tokens, self.output_tokens = inputs[self.positions], outputs[self.positions]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[TraceRow]:
        return map(TraceRow._make, zip(*self.columns(), strict=False))

    def columns(self) -> tuple[Iterable[float | None], Iterable[int], Iterable[int], Iterable[bytes]]:
        """Those of `TraceRow`. A memoryview yields Python's own numbers, without a list of them all."""
        seconds = self.times.data if self.layout.time else repeat(None)
        return seconds, self.input_tokens.data, self.output_tokens.data, self._hash_ids()

    def _hash_ids(self) -> Iterator[bytes]:
        file, offsets = self._ids_file, self._offsets
        for position in self.positions.data:
            file.seek(offsets[position])
            yield file.read(offsets[position + 1] - offsets[position])

    def _read_all(self, rows: Iterator[tuple[str, Row]]) -> list[NDArray[Any]]:
        """Return the time and lengths of each row, and store its hash ids. A skipped row's time is NaN."""
        columns: list[array[Any]] = [array("d"), array("q"), array("q")]
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            plain: Iterable[Sequence[Any]] | None = self._at_once([row for _, row in some])
            *numbers, ids = plain or zip(*starmap(self._values, some), strict=True)
            for column, values in zip(columns, numbers, strict=True):
                column.fromlist(list(values))
            encoded = list(map(msgspec.json.encode, ids))
            self._offsets.extend(accumulate(map(len, encoded), initial=self._offsets.pop()))
            self._ids_file.write(b"".join(encoded))
        return list(map(np.asarray, columns))

    def _at_once(self, rows: list[Row]) -> _Columns | None:
        """The columns, if all rows have hash ids and nothing to convert. This saves a third of the time."""
        layout = self.layout
        may_skip = self.trace.only_model or not logs.OUTCOME_KEYS.isdisjoint(chain.from_iterable(rows))
        if may_skip or not (layout.time_unit and layout.block_size):
            return None
        keys = layout.time, layout.input_tokens, layout.output_tokens, "hash_ids"
        try:
            columns = msgspec.convert([[row.get(key) for row in rows] for key in keys], _Columns)
        except msgspec.ValidationError:
            return None
        _, inputs, _, ids = columns
        return columns if all(map(_fits, inputs, ids, repeat(layout.block_size))) else None

    def _values(self, place: str, row: Row) -> tuple[float, int, int, list[int]]:
        layout = self.layout
        try:
            if isinstance(lengths := _lengths(self.trace, layout, row), str):
                self.skipped[lengths] += 1
                return math.nan, 0, 0, []
            moment = layout.moment(row)
            ids = hash_ids(row["hash_ids"]) if "hash_ids" in row and not layout.has_text else []
            if ids and not (layout.block_size and _fits(lengths[0], ids, layout.block_size)):
                raise BadRow(
                    f"{len(ids):,} hash ids do not cover {lengths[0]:,} tokens in blocks of "
                    f"{layout.block_size}; correct the row, or state the right block_size"
                )
        except BadRow as problem:
            raise located(file_of(self.trace), place, problem) from None
        return moment, *lengths, ids


def read_trace(trace: Trace) -> Requests:
    """Read a local file. The warm-up and each step of a search ask again, so it is kept until it changes."""
    return _read(trace, changed_at(file_of(trace)))


@lru_cache(maxsize=4)
def _read(trace: Trace, _changed_at: object) -> Requests:
    return Requests(trace)


def _window(
    trace: Trace, layout: Layout, moments: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The positions of the rows in the window, sorted by time, and their seconds after the first of them."""
    path, per_second = file_of(trace), PER_SECOND[layout.time_unit or "s"]
    if (trace.start or trace.duration) and not layout.time:
        raise DayzeroError(
            f"{path} has no times to take a window of; name them, with columns: {{time: NAME}}"
        )
    order = np.argsort(moments, kind="stable")  # a log is written as its requests end
    order = order[~np.isnan(moments[order])]
    seconds = np.round((moments[order] - moments[order[0]]) / per_second, 6)
    first, last = np.searchsorted(seconds, [trace.start, trace.start + (trace.duration or np.inf)])
    if first == last:
        span = rough_duration(seconds[-1])
        raise DayzeroError(
            f"{path} has no request in this window; from the first to the last, it spans {span}"
        )
    return order[first:last], np.round(seconds[first:last] - seconds[first], 6)


@lru_cache(maxsize=1)
def read_texts(requests: Requests, count: int | None) -> list[Conversation]:
    """Read the text of a log's first `count` requests, or of all. Each is given its `thread`."""
    trace = requests.trace
    wanted = dict(zip(requests.positions[:count].tolist(), requests.input_tokens.data, strict=False))
    found: dict[int, Conversation] = {}
    for position, (place, row) in enumerate(islice(trace_rows(trace), max(wanted) + 1)):
        if position in wanted:
            try:
                found[position] = conversation_of(place, row, trace.columns, is_logged=True)
                _require_all_logged(found[position], wanted[position])
            except BadRow as problem:
                raise located(file_of(trace), place, problem) from None
    return list(with_threads(found[position] for position in wanted))


def _require_all_logged(conversation: Conversation, input_tokens: int) -> None:
    """Some loggers keep only the last message, or the start of each."""
    if not conversation.turns:
        raise BadRow("it has no message of a user")
    messages = conversation.messages(conversation.single_turn)
    size = len(msgspec.json.encode([messages, conversation.tools]))
    if input_tokens > size + _HIDDEN_TOKENS and not any(map(has_media, messages)):
        raise BadRow(
            f"its prompt had {input_tokens:,} tokens, but the log holds only {size:,} bytes of it; "
            "log whole requests, or replay the lengths with trace: {path: …, text: false}"
        )


def _fits(input_tokens: int, ids: list[int], block_size: int) -> bool:
    """Whether there is an id for each block. A partial last block may lack one."""
    return input_tokens // block_size <= len(ids) <= -(-input_tokens // block_size)


def _lengths(trace: Trace, layout: Layout, row: Row) -> tuple[int, int] | str:
    """The input and output tokens of a row, or the reason to skip it."""
    if not logs.OUTCOME_KEYS.isdisjoint(row) and (reason := logs.why_not_served(row)):
        return reason
    if trace.only_model and trace.only_model not in (row.get("model"), row.get("model_group")):
        return "asked another model"
    input_key, output_key = layout.input_tokens, layout.output_tokens
    if row.get(output_key) is None and (layout.has_text or not logs.NESTING_KEYS.isdisjoint(row)):
        return _without_usage(trace, layout, row)
    if not (output_tokens := tokens(output_key, row.get(output_key))):  # as BurstGPT marks a failure
        return "have no reply"
    if layout.has_text:
        return tokens(input_key, row.get(input_key) or 0), output_tokens
    input_tokens = tokens(input_key, row.get(input_key))
    return (input_tokens, output_tokens) if input_tokens else "have no prompt"


def _without_usage(trace: Trace, layout: Layout, row: Row) -> tuple[int, int] | str:
    """A logged request has no usage if it failed, or if it was streamed without asking for that."""
    was_answered = any(map(row.get, ("choices", "status", "status_code"))) or type(row.get("response")) is str
    if layout.output_tokens and not was_answered:
        return "have no reply"
    if trace.force_length:
        raise BadRow(
            "it does not state the reply's length; name its column with columns: {output_tokens: NAME}, "
            "or let the replies end by themselves, with trace: {path: …, force_length: false}"
        )
    return 0, 0
