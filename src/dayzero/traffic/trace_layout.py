"""Establishes from a trace's first rows which columns it has, and how they are read. It never guesses."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from dayzero.errors import DayzeroError
from dayzero.study.fields import MAX_TOKENS
from dayzero.study.traffic import TimeUnit, Trace
from dayzero.traffic import logs
from dayzero.traffic.datasets import file_of
from dayzero.traffic.rows import BadRow, Row, embedded_json, located, plain_key, read_rows, whole_number

_TIME_NAMES = ("starttime", "start_time", "arrived_at", "timestamp", "time", "ts", "created_at", "created")
_KEYS = {
    "time": tuple(name + unit for name in _TIME_NAMES for unit in ("", "_s", "_ms", "_us", "_ns")),
    "input_tokens": (
        *("input_length", "contexttokens", "request_tokens"),
        *("input_tokens", "prompt_tokens", "num_prefill_tokens"),
    ),
    "output_tokens": (
        *("output_length", "generatedtokens", "response_tokens"),
        *("output_tokens", "completion_tokens", "num_decode_tokens"),
    ),
}
"""For each column that can be named, the keys that stand for it. The first that the file has is read."""
_TEXT_KEYS = ("messages", "prompt", "text_input")
_EXPECTED = (
    "a time, a prompt or its length, and a reply's length; name the columns, as in "
    "columns: {time: A, input_tokens: B, output_tokens: C}"
)
_MOONCAKE_BLOCK = 512
_NARROW = 1.05
PER_SECOND: dict[TimeUnit, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SINCE_1970_S = 1.5e9, 2.5e9  # the years 2017 to 2049
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+|\d{4,},\d+")
_EPOCH = datetime(1970, 1, 1)


def trace_rows(trace: Trace) -> Iterator[tuple[str, Row]]:
    """Yield the file's rows, with what a log nests and what the user has named among their own keys."""
    titles = [title for name in _KEYS if (title := getattr(trace.columns, name))]
    reply_keys = {*_KEYS["output_tokens"], *logs.NESTING_KEYS, *_TEXT_KEYS}
    is_header = (logs.top_keys((*titles, *trace.columns.prompt)) or reply_keys).intersection
    for place, row in read_rows(file_of(trace), trace.encoding, is_header, _EXPECTED):
        if not logs.NESTING_KEYS.isdisjoint(row):
            row = logs.with_response(logs.with_request(row))
        for title in titles:
            row[plain_key(title)] = logs.named(row, title)
        row.pop("", None)  # an untitled column, such as pandas' index, would stand in for any absent one
        yield place, row


class Layout:
    """`time`, `input_tokens` and `output_tokens` are the keys of those columns, or empty."""

    def __init__(self, trace: Trace, head: Sequence[tuple[str, Row]]) -> None:
        path = file_of(trace)
        present = dict.fromkeys(key for _, row in head for key, value in row.items() if value is not None)

        def key_of(name: str) -> str:
            title = getattr(trace.columns, name)
            if title and plain_key(title) not in present:
                raise DayzeroError(f"{path} has no column {title}, only {', '.join(present):.300}")
            return plain_key(title) if title else next((key for key in _KEYS[name] if key in present), "")

        self.time, self.input_tokens, self.output_tokens = map(key_of, _KEYS)
        self.has_text = has_text = trace.text and any(_holds_text(trace, row) for _, row in head)
        if not (has_text or (self.input_tokens and self.output_tokens)):
            raise DayzeroError(f"{path} has the columns {', '.join(present):.300}. It needs {_EXPECTED}")
        if not (has_text or trace.force_length):
            raise DayzeroError(
                f"{path}: replies to random words do not end by themselves; remove force_length"
            )
        self.block_size = 0 if has_text else trace.block_size or _block_size(path, head, self.input_tokens)
        """How many tokens a hash id stands for. 0 if the trace has none."""
        self.time_unit = self._time_unit(trace, head) if self.time else None
        """None for dates."""

    def moment(self, row: Row) -> float:
        """When a row's request began, in the time unit, or else in seconds."""
        if not self.time:
            return 0
        return (_number if self.time_unit else _date)(self.time, row.get(self.time))

    def _time_unit(self, trace: Trace, head: Sequence[tuple[str, Row]]) -> TimeUnit | None:
        """The unit that is stated, or that the times show, or that this very format documents."""
        key, path = self.time, file_of(trace)
        place, first = next((place, row) for place, row in head if row.get(key) is not None)
        if re.match(r"\d+[-/.]\d+[-/.]\d", str(first[key])):
            return None
        try:
            if unit := trace.time_unit or _unit_of(key, _number(key, first[key])):
                return unit
        except BadRow as problem:
            raise located(path, place, problem) from None
        keys = key, self.input_tokens, self.output_tokens
        is_bailian = {"chat_id", "parent_chat_id"} <= first.keys()
        is_burstgpt = keys == ("timestamp", "request_tokens", "response_tokens")
        is_vidur = keys == ("arrived_at", "num_prefill_tokens", "num_decode_tokens")
        if is_bailian or is_burstgpt or is_vidur:
            return "s"
        has_mooncakes_keys = keys == ("timestamp", "input_length", "output_length") and "hash_ids" in first
        has_whole_times = all(re.fullmatch(r"\d+(\.0+)?", str(row.get(key))) for _, row in head)
        if has_mooncakes_keys and self.block_size == _MOONCAKE_BLOCK and has_whole_times:
            return "ms"
        raise DayzeroError(
            f"{path}: the unit of its times is not clear; state s, ms, us or ns, "
            f"as in trace: {{path: {path.name}, time_unit: ms}}"
        )


def tokens(key: str, value: object) -> int:
    count = value if type(value) is int and value >= 0 else whole_number(key, value)
    if count > MAX_TOKENS:
        raise BadRow(f"{key} is {count:,}, more than the limit of {MAX_TOKENS:,}")
    return count


def hash_ids(value: object) -> list[int]:
    try:
        return msgspec.convert(embedded_json("hash_ids", value) or [], list[int])
    except msgspec.ValidationError:
        raise BadRow("hash_ids must be a list of whole numbers") from None


def _holds_text(trace: Trace, row: Row) -> bool:
    keys = (*_TEXT_KEYS, "input") if not row.keys().isdisjoint(logs.REQUEST_KEYS) else _TEXT_KEYS
    values = (logs.named(row, title) for title in trace.columns.prompt or keys)
    texts = (str(value) for value in values if value and isinstance(value, str | list))
    return any(not (text.isdecimal() or text == "{}" or logs.REDACTED in text) for text in texts)


def _block_size(path: Path, head: Sequence[tuple[str, Row]], input_key: str) -> int:
    """The one size that fits or fills every block, or the power of two in a range of a few percent."""
    low, high, means = 1, math.inf, set()
    for place, row in head:
        try:
            if blocks := len(hash_ids(row.get("hash_ids"))):  # a partial block has an id too
                length = tokens(input_key, row.get(input_key))
                means.add(length / blocks)
                low = max(low, math.ceil(length / blocks))
                high = min(high, (length - 1) // (blocks - 1)) if blocks > 1 else high
        except BadRow as problem:
            raise located(path, place, problem) from None
        if low > high:
            misfit = "no block size fits its hash ids and those above; correct it, or state block_size"
            raise located(path, place, misfit)
    if not means:
        return 0
    if low == high or (means == {low} and high < math.inf):
        return low
    if (power := 1 << (low - 1).bit_length()) <= high <= low * _NARROW:
        return power
    raise DayzeroError(
        f"{path}: how many tokens a hash id stands for is not clear, as any size from {low} "
        f"{'up' if high == math.inf else f'to {high}'} fits its rows; "
        f"state it, as in trace: {{path: {path.name}, block_size: {_MOONCAKE_BLOCK}}}"
    )


def _unit_of(key: str, first: float) -> TimeUnit | None:
    """The unit that a column's name ends in, or the only one in which its first time is a recent date."""
    low, high = _SINCE_1970_S
    named = (unit for unit in PER_SECOND if key.endswith(f"_{unit}"))
    since_1970 = (unit for unit, per_second in PER_SECOND.items() if low < first / per_second < high)
    return next(named, None) or next(since_1970, None)


def _number(key: str, value: object) -> float:
    if type(value) is int and abs(value) < 2**64:
        return float(value)
    if isinstance(value, str) and "," in value and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    if isinstance(value, str | float):
        with suppress(ValueError):
            if math.isfinite(parsed := float(value)):
                return parsed
    found = "missing" if value is None else f"{value!r:.40}"
    raise BadRow(f"{key} is {found}; write a plain number, such as 1234.5")


def _date(key: str, value: object) -> float:
    try:
        moment = datetime.fromisoformat(str(value).replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise BadRow(f"{key} is {value!r:.40}; write a date such as 2023-11-16 18:17:03.979") from None
    # Only differences are used. Read as UTC, a date without a zone does not jump with summer time.
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
