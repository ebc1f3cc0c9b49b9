"""Streams the rows of a Parquet, JSONL, JSON or CSV file, each with its place, such as "line 7"."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from operator import methodcaller
from pathlib import Path
from typing import Any

import msgspec

from dayzero.errors import DayzeroError
from dayzero.text_files import open_text

Row = dict[str, Any]
_IsHeader = Callable[[set[str]], object]
_Values = Iterator[tuple[str, object]]
_MAX_CELL = 2**26
_HEADER_WITHIN = 50
_COMMENTS = ("#", "//", "```")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(?:[,_'’\s]\d{3})+(?:\.0+)?")
_ZERO_DECIMALS = re.compile(r"\+?(\d+)(?:[.,](?!000$)0*)?")
_NO_DELIMITER = "\x1f"
_unmarked = methodcaller("strip", "\ufeff\x1a")
"""Removes the marks of a file's start and end. Files that were joined have them inside."""
_decoder = msgspec.json.Decoder()


class BadRow(ValueError):
    """What is wrong with one row. The reader adds the file and the place."""


def located(path: Path, place: str, problem: object) -> DayzeroError:
    return DayzeroError(f"{path}, {place}: {problem}")


def read_rows(
    path: Path, encoding: str | None, is_header: _IsHeader, expected: str
) -> Iterator[tuple[str, Row]]:
    """Yield each row with its place. Keys go through `plain_key`. A JSON string is a row with that prompt.

    `is_header` finds a CSV's column titles, and `expected` describes them for the error.
    """
    is_parquet = path.suffix.lower() == ".parquet"
    values = _parquet_rows(path) if is_parquet else _text_rows(path, encoding, is_header, expected)
    for place, value in values:
        if isinstance(value, dict):
            keys = _changed_keys(*value)
            yield place, dict(zip(keys, value.values(), strict=True)) if keys else value
        elif isinstance(value, str):
            yield place, {"prompt": value}
        else:
            raise located(path, place, "expected a JSON object for each row")


@lru_cache(maxsize=1024)
def plain_key(title: str) -> str:
    """Normalize a title, so that `Request tokens` and `request_tokens` are one key."""
    return re.sub(r"[\W_]+", "_", title.lower()).strip("_")


def whole_number(key: str, value: object) -> int:
    """Parse a count of zero or more, as JSON or a spreadsheet writes it."""
    if type(value) is int and value >= 0:
        return value
    if isinstance(value, float) and value >= 0 and value.is_integer():
        return int(value)
    if isinstance(value, str) and len(value) < 20:
        if value.isdecimal():
            return int(value)
        if _GROUPED_DIGITS.fullmatch(value):
            return int(re.sub(r"\D", "", value.partition(".")[0]))
        if match := _ZERO_DECIMALS.fullmatch(value):
            return int(match[1])
    found = "missing" if value is None else f"{value!r:.40}"
    raise BadRow(f"{key} is {found}; write a whole number of zero or more, such as 1024")


def embedded_json(key: str, value: object) -> object:
    """Parse a list or an object that a CSV's cell, or a JSON string, holds as text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        raise BadRow(f"{key} is not valid JSON; check its brackets and double quotes") from None


@lru_cache(maxsize=1024)
def _changed_keys(*titles: str) -> tuple[str, ...]:
    """The plain keys of these titles, or none if they are plain already."""
    keys = tuple(map(plain_key, titles))
    return () if keys == titles else keys


def _parquet_rows(path: Path) -> _Values:
    import pyarrow.parquet  # it takes 70 MB, which other files do not need

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            batches = file.iter_batches(batch_size=1024, use_threads=False)
            yield from _numbered(_without_nulls(row) for batch in batches for row in batch.to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise DayzeroError(
            f"{path}: not a whole Parquet file ({error}); if it comes from a clone, run `git lfs pull`"
        ) from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object every key that any other in its column has."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _numbered(values: Iterable[object]) -> _Values:
    return ((f"row {number}", value) for number, value in enumerate(values, 1))


def _text_rows(path: Path, encoding: str | None, is_header: _IsHeader, expected: str) -> _Values:
    with open_text(path, encoding, "state its `encoding`") as file:
        head = list(map(_unmarked, islice(file, _HEADER_WITHIN)))
        first = next((line.strip() for line in head if not _is_blank(line)), "")
        lines = chain(head, map(_unmarked, file))
        if first.startswith("version https://git-lfs"):
            raise DayzeroError(f"{path} is only a pointer of Git LFS; run `git lfs pull` to get the file")
        if first.startswith("[") or (first.startswith("{") and not first.endswith("}")):
            yield from _json_document(path, "".join("\n" if _is_blank(line) else line for line in lines))
        elif first.startswith("{") or (first.startswith('"') and ".jsonl" in path.name.lower()):
            yield from _json_lines(path, lines)
        elif first:
            yield from _csv_rows(path, lines, is_header, expected)


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(_COMMENTS)


def _json_lines(path: Path, lines: Iterable[str]) -> _Values:
    for number, line in enumerate(lines, 1):
        try:
            value = _decoder.decode(line)
        except (ValueError, RecursionError):
            if _is_blank(line):
                continue
            value = _python_json(path, line.rstrip().removesuffix(","), number)
        if _is_page(value):
            yield from _numbered(value["data"])
        else:
            yield f"line {number}", value


def _json_document(path: Path, text: str) -> _Values:
    """Read lists of rows, or rows of several lines each."""
    try:
        values = _decoder.decode_lines(text)
    except (ValueError, RecursionError):
        values = [_python_json(path, text, 1)]
    lists = (value["data"] if _is_page(value) else value for value in values)
    return _numbered(chain.from_iterable(value if isinstance(value, list) else [value] for value in lists))


def _is_page(value: Any) -> bool:
    """Whether it is the answer of an API that lists rows, such as LiteLLM's for its spend logs."""
    return isinstance(value, dict) and "total" in value and isinstance(value.get("data"), list)


def _python_json(path: Path, text: str, line: int) -> Any:
    """Python's own parser is slower, but it reads the NaN that Python writes, and it counts lines."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg.removesuffix(' at')}); correct or remove it"
        raise located(path, f"line {line + error.lineno - 1}", problem) from None
    except (ValueError, RecursionError):
        raise located(path, f"line {line}", "a number is too long, or lists are nested too deeply") from None


def _csv_rows(path: Path, lines: Iterator[str], is_header: _IsHeader, expected: str) -> _Values:
    csv.field_size_limit(_MAX_CELL)
    for header_line, text in enumerate(islice(lines, _HEADER_WITHIN), 1):  # noqa: B007
        if found := _header(text, is_header):
            break
    else:
        raise DayzeroError(f"{path}: neither JSON nor a CSV with {expected}")
    delimiter, titles = found
    keys = list(map(plain_key, titles))
    if twice := next((key for key in keys if key and keys.count(key) > 1), None):
        raise located(path, f"line {header_line}", f"two columns are named {twice}; rename one")
    # The fast readers of pandas and pyarrow take a stray quote or a short line without a word.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {header_line + 1}"
    try:
        for cells in reader:
            cells = list(map(str.strip, cells))
            if any(cells) and cells != titles:
                if len(cells) != len(keys) and (any(cells[len(keys) :]) or any(keys[len(cells) :])):
                    problem = f"{len(cells)} cells under {len(keys)} column titles; complete the line"
                    raise located(path, place, f"{problem}, and quote any text with a {delimiter!r}")
                yield place, {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
            place = f"line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise located(path, place, f"not valid CSV ({error}); check its quotes") from None


def _header(line: str, is_header: _IsHeader) -> tuple[str, list[str]] | None:
    """The delimiter and the titles, if this line holds the column titles."""
    # In a file of one column, a comma is part of the text.
    for delimiter in [mark for mark in ",;\t|" if mark in line] or [_NO_DELIMITER]:
        titles = [title.strip() for title in next(csv.reader([line], delimiter=delimiter), [])]
        if is_header(set(map(plain_key, titles))):
            return delimiter, titles
    return None
