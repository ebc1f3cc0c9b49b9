"""Finds how much of a request's hash ids earlier requests had, and gives equal prefixes equal tokens."""

import sqlite3
from collections.abc import Sequence

import msgspec

from dayzero.load.workloads.base import common_length
from dayzero.load.workloads.segments import Segment, TokenSource


class PrefixTree:
    """A radix tree. Each request adds one branch at most: its blocks that no earlier request had.

    It is kept in a temporary database on disk, so that memory does not grow with the trace.
    """

    def __init__(self, source: TokenSource, block_size: int, salt: int) -> None:
        self._source, self._block_size, self._salt = source, block_size, salt
        self._roots = 0
        self._database = sqlite3.connect("").cursor()
        self._database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE branches (
                fork TEXT, first_id TEXT, head INTEGER, ids BLOB, sent_tokens INTEGER, UNIQUE (fork, first_id)
            );
            CREATE TABLE forks (fork TEXT PRIMARY KEY, branches INTEGER) WITHOUT ROWID;
            """
        )

    def add(self, hash_ids: Sequence[int], input_tokens: int) -> tuple[list[Segment], int]:
        """Add a request. Return the segments of its prompt, and how many of its tokens were seen before."""
        segments: list[Segment] = []
        depth, fork, newly_sent = 0, "", 0
        while depth < len(hash_ids) and (branch := self._branch(fork, hash_ids[depth])):
            number, head, ids, sent_tokens = branch
            shared = common_length(ids, hash_ids[depth : depth + len(ids)])
            segments.append((head, shared * self._block_size))
            # The last block of an earlier request may have been only partly filled.
            tokens = min(shared * self._block_size, input_tokens - depth * self._block_size)
            if tokens > sent_tokens:
                newly_sent += tokens - sent_tokens
                self._database.execute(
                    "UPDATE branches SET sent_tokens = ? WHERE rowid = ?", (tokens, number)
                )
            depth, fork = depth + shared, f"{number}/{shared}"
        seen = min(depth * self._block_size, input_tokens)
        if seen < input_tokens:
            head = self._new_head(fork, segments)
            segments.append((head, input_tokens - seen))
            if new_ids := hash_ids[depth:]:
                row = fork, str(new_ids[0]), head, msgspec.json.encode(new_ids), input_tokens - seen
                self._database.execute("INSERT INTO branches VALUES (?, ?, ?, ?, ?)", row)
        return segments, seen - newly_sent

    def close(self) -> None:
        self._database.connection.close()

    def _branch(self, fork: str, first_id: int) -> tuple[int, int, list[int], int] | None:
        query = "SELECT rowid, head, ids, sent_tokens FROM branches WHERE fork = ? AND first_id = ?"
        row = self._database.execute(query, (fork, str(first_id))).fetchone()
        return (row[0], row[1], msgspec.json.decode(row[2]), row[3]) if row else None

    def _new_head(self, fork: str, before: Sequence[Segment]) -> int:
        """Take the next head, so that a branch differs from its siblings and parent in its first token."""
        if not before:
            self._roots += 1
            return self._source.head(self._salt + self._roots)
        row = self._database.execute("SELECT branches FROM forks WHERE fork = ?", (fork,)).fetchone()
        branches = row[0] + 1 if row else 1
        self._database.execute("REPLACE INTO forks VALUES (?, ?)", (fork, branches))
        return self._source.head(self._source.head_at(*before[-1]) + branches)
