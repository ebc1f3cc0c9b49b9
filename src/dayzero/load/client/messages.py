"""Builds the messages of a batch, in advance where it can, so that they leave on time."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from dayzero.engines.endpoint import Endpoint
from dayzero.load.client.batch import Batch
from dayzero.load.client.clock import now_us
from dayzero.load.client.connection import Pool
from dayzero.load.client.reply import Reply
from dayzero.load.client.response import Response
from dayzero.records.timings import Expected

_MOST_AHEAD = 2048
_SMALL_MESSAGE = 4096
_LARGE_AHEAD = 64  # more than the longest burst of Mooncake's traces
_TIME_TO_BUILD_US = 500
_NO_LIMIT = 1 << 20  # stands for the output tokens of a request that has no limit


class Message(Struct):
    """A request as it is sent, and what will read its reply."""

    data: bytes
    response: Response
    kind: str
    expected: Expected


class Messages:
    def __init__(
        self, batch: Batch, endpoint: Endpoint, pool: Pool, concurrency: int, *, keeps_replies: bool
    ) -> None:
        self._batch, self._endpoint, self._pool = batch, endpoint, pool
        self._keeps_replies = keeps_replies
        # While idle, build up to 2 × concurrency small requests in advance.
        self._ahead = min(2 * concurrency, _MOST_AHEAD)
        self._ready: dict[int, Message] = {}
        """The first requests of sessions, by session."""
        self._latest = self._built = -1

    def build(self, index: int, replies: Sequence[str] = ()) -> Message:
        request = self._batch.request(index)
        expected, judged = request.expected, index in self._batch.judges
        reply = Reply(
            expected.output_tokens or _NO_LIMIT,
            keep_answer=judged or self._keeps_replies,
            may_be_empty=request.is_messages and expected.ends_by_itself,
        )
        route, body = self._batch.route_and_body(request, replies)
        data = self._pool.message(self._endpoint.path(route), body)
        return Message(data, Response(reply), request.kind, expected)

    def take_first(self, session: int) -> Message:
        """Return the first request of a session, which is built now unless it was built in advance."""
        self._latest = session
        return self._ready.pop(session, None) or self.build(self._batch.requests_of(session)[0])

    def build_before_start(self) -> None:
        for session in range(self._ahead):
            self._build_if_small(session)

    def build_in_place_of(self, session: int) -> None:
        """Build one more request in advance, now that this session has ended."""
        self._build_if_small(session + self._ahead)

    async def build_while_waiting(self, session: int, due_us: int | None) -> None:
        """Build the next requests of a schedule, whatever their size, so that a burst leaves on time."""
        self._built = max(self._built, session - 1)
        while self._built + 1 < min(session + _LARGE_AHEAD, self._batch.sessions):
            if self._built + 1 not in self._ready:
                if due_us is not None and due_us - now_us() < _TIME_TO_BUILD_US:
                    return
                await asyncio.sleep(0)  # the request before goes first
                self._ready[self._built + 1] = self.build(self._batch.requests_of(self._built + 1)[0])
            self._built += 1

    def _build_if_small(self, session: int) -> None:
        if self._latest < session < self._batch.sessions and session not in self._ready:
            index = self._batch.requests_of(session)[0]
            if self._batch.size(index) <= _SMALL_MESSAGE:
                self._ready[session] = self.build(index)
