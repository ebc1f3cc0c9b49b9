"""The digest of what a data set or a trace holds, whatever its name, format and encoding are."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, repeat

import msgspec

from dayzero.files import cache_dir, write_atomic
from dayzero.study.cases import Case
from dayzero.study.fields import fingerprint
from dayzero.study.traffic import Dataset, Trace
from dayzero.traffic.datasets import Conversation, file_of, read_dataset, with_threads
from dayzero.traffic.traces import read_texts, read_trace

_READERS = 3
"""Raise this when a file is read otherwise than before, so that no remembered digest is used."""
_SETTLED_S = 2
"""A file that changed more recently could change again and keep its times."""


def content_digest(case: Case) -> str:
    """Hash what a case may send of its local file. That is read again only after it has changed."""
    if case.trace:
        source: Dataset | Trace = case.trace
        reading: object = case.last_row
        rows = _trace_rows(case.trace, case.last_row)
    else:
        assert case.dataset
        source, reading = case.dataset, (case.samples_threads, case.force_length)
        rows = _dataset_rows(case.dataset, case.samples_threads, case.force_length)
    try:
        info = (path := file_of(source).resolve()).stat()
    except OSError:
        return _digest(rows)  # the reader says what is wrong
    state = str(path), info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
    key = fingerprint(_READERS, type(source).__name__, source.stated(), reading, state)
    remembered, has_settled = cache_dir() / "traffic" / key, time.time() - info.st_ctime >= _SETTLED_S
    with suppress(OSError):
        return remembered.read_text()
    digest = _digest(rows)
    if has_settled:
        with suppress(OSError):
            write_atomic(remembered, digest)
    return digest


def _digest(rows: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(row)
    return f"sha256:{digest.hexdigest()}"


def _trace_rows(trace: Trace, count: int | None) -> Iterator[bytes]:
    """Stored rounds have these digests, so the form of a row must not change."""
    requests = read_trace(trace)
    if requests.layout.has_text:
        for row, conversation in zip(requests, read_texts(requests, count), strict=False):
            yield msgspec.json.encode([row.time, row.output_tokens, conversation.thread])
            yield _canonical(conversation, trace.force_length)
    else:
        *columns, hash_ids = requests.columns()
        rows = zip(*columns, map(msgspec.Raw, hash_ids), repeat(requests.layout.block_size), repeat(0))
        yield from map(msgspec.json.encode, islice(rows, count))


def _dataset_rows(dataset: Dataset, samples_threads: bool, force_length: bool) -> Iterator[bytes]:
    for number, conversation in enumerate(with_threads(read_dataset(dataset))):
        yield _canonical(conversation, force_length)
        if samples_threads and conversation.thread != number:
            yield b"continues %d" % conversation.thread


def _canonical(conversation: Conversation, force_length: bool) -> bytes:
    row = {key: getattr(conversation, key) for key in ("turns", "tools", "output_tokens", "single_turn")}
    rare = {
        "turn_lengths": list(conversation.turn_lengths.items()),
        "constraints": None if force_length else conversation.constraints,
    }
    stated = {key: value for key, value in rare.items() if value}
    return msgspec.json.encode(row | stated | {"line": 0}, order="sorted")
