"""Replays a log or a trace: its times, its lengths, and its text or else its shared prefixes."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import count

import msgspec

from dayzero.errors import DayzeroError
from dayzero.load.workloads.base import PlannedRequest, Session
from dayzero.load.workloads.chat import ChatWorkload, tagged
from dayzero.load.workloads.prefix_tree import PrefixTree
from dayzero.load.workloads.segments import SegmentWorkload
from dayzero.traffic.traces import Requests, read_texts, read_trace


class TraceReplay(SegmentWorkload, ChatWorkload):
    def sessions(self, first: int) -> Iterator[Session]:
        return self._passes(first, count() if self.case.slo or self.case.duration else [0])

    def warmups(self, first: int) -> Iterator[Session]:
        return self._passes(first, count())

    @cached_property
    def _rows(self) -> Requests:
        assert self.case.trace
        rows = read_trace(self.case.trace)
        if self.case.speed and not rows.layout.time:
            raise DayzeroError(
                f"{rows.trace.name} has no times; name them, with columns: {{time: NAME}}, "
                f"or give case {self.case.name} a concurrency or a rate"
            )
        if len(rows) < (self.case.last_row or 0) and not self.case.duration:
            raise DayzeroError(
                f"case {self.case.name} has requests: {self.case.requests}, but its trace has {len(rows):,}; "
                "lower it"
            )
        return rows

    def _passes(self, first: int, numbers: Iterable[int]) -> Iterator[Session]:
        """Replay it for each number. Each pass has other tokens, so that it has no hits from the last."""
        requests = self._with_own_text if self._rows.layout.has_text else self._with_random_words
        start_s = 0.0
        for number in numbers:
            rows, time_s, any_fits = 0, 0.0, False
            for row, request in zip(self._rows, requests(first, number), strict=False):
                rows, time_s = rows + 1, row.time or 0
                if request:
                    any_fits = True
                    yield Session((request,), due_s=None if row.time is None else start_s + time_s)
                else:
                    yield Session((), dropped=1)
            if not any_fits:
                raise DayzeroError(
                    f"{self._rows.trace.name}: none of its requests fits the context of {self.max_context:,} "
                    f"tokens; give case {self.case.name} a deployment with a longer one"
                )
            start_s = start_s + time_s + time_s / max(1, rows - 1)

    def _with_random_words(self, first: int, number: int) -> Iterator[PlannedRequest | None]:
        """Yield the request of each row, or None if it does not fit."""
        salt = self.generator.salt("pass", first, number)
        with closing(PrefixTree(self.source, self._rows.layout.block_size, salt)) as tree:
            for row in self._rows:
                if self.fits(row.input_tokens, row.output_tokens):
                    segments, ideal = tree.add(msgspec.json.decode(row.hash_ids), row.input_tokens)
                    yield self.request(segments, row.input_tokens, row.output_tokens, ideal)
                else:
                    yield None

    def _with_own_text(self, first: int, number: int) -> Iterator[PlannedRequest | None]:
        """A row that repeats an earlier one gets no second tag: it hit the cache in production too."""
        tag = self.begin_pass(first, number)
        for row, logged in zip(self._rows, read_texts(self._rows, self.case.last_row), strict=False):
            if self.chat_fits(logged, logged.single_turn, row.output_tokens):
                yield self.chat_request(tagged(logged, tag), logged.single_turn, row.output_tokens or None)
            else:
                yield None
