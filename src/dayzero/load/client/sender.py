"""Sends a request on an idle connection or on a new one, and knows which connections are busy."""

import asyncio
import os
import ssl
from collections.abc import Callable

from msgspec import Struct

from dayzero.load.client.clock import now_us
from dayzero.load.client.connection import UNANSWERED, Connection, Pool
from dayzero.load.client.messages import Message
from dayzero.load.client.reply import Reply
from dayzero.load.client.response import Response

_RACE_US = 1_000_000  # a server that closes later than this had taken the request, and dropped it


class Sending(Struct):
    """One request with its times, which are on the client's clock."""

    index: int
    message: Message
    ready_us: int
    """When its time had come and a slot was free."""
    due_us: int | None
    sent_us: int = 0
    free_us: int = 0
    """When its reply ended, well or badly."""
    resent: bool = False

    def begin(self) -> None:
        reply = self.message.response.reply
        reply.end_us = reply.progress_us = self.sent_us = now_us()


Successor = Callable[[Sending], Sending | None]
"""Sees a request whose connection can be used again. Returns a request to send on it at once, or None."""


class Sender:
    def __init__(self, pool: Pool, url: str, connect_s: float, on_unreachable: Callable[[], None]) -> None:
        self._pool, self._url, self._connect_s = pool, url, connect_s
        self._on_unreachable = on_unreachable
        self._busy: set[Connection] = set()

    async def send(self, request: Sending, successor: Successor | None = None) -> Sending:
        """Send a request and all its successors. Returns the last of them, when its reply has ended."""
        request.begin()
        idle = self._pool.take()
        while connection := idle or await self._connect(request.message.response.reply):
            last = await self._exchange(connection, request, successor)
            was_used_before = idle is not None or last is not request
            reply = last.message.response.reply
            # The keep-alive race: the server closed an idle connection as the request was on its way.
            if not (was_used_before and reply.error == UNANSWERED and last.free_us - last.sent_us < _RACE_US):
                return last
            reply.error, last.resent = "", True
            request, idle = last, None
        request.free_us = now_us()
        return request

    def in_flight(self) -> list[tuple[Connection, Reply]]:
        return [(connection, connection.response.reply) for connection in self._busy if connection.response]

    async def _exchange(
        self, connection: Connection, request: Sending, successor: Successor | None
    ) -> Sending:
        def next_request(ended_us: int) -> tuple[bytes, Response] | None:
            nonlocal request
            request.free_us = ended_us
            if not (successor and (following := successor(request))):
                return None
            request = following
            request.begin()
            return request.message.data, request.message.response

        self._busy.add(connection)
        try:
            ended_us = await connection.exchange(request.message.data, request.message.response, next_request)
        except asyncio.CancelledError:
            connection.close()
            raise
        finally:
            # By now it may be serving another slot.
            if connection.response in (None, request.message.response):
                self._busy.discard(connection)
        request.free_us = ended_us
        return request

    async def _connect(self, reply: Reply) -> Connection | None:
        try:
            async with asyncio.timeout(self._connect_s):
                return await self._pool.open()
        except (OSError, UnicodeError) as error:
            reply.error = f"cannot connect to {self._url}: {_reason(error)}"
            reply.end_us = now_us()
            self._on_unreachable()
            return None


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return str(error) or "no answer in time"
