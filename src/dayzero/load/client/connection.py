"""HTTP/1.1 over one connection, one request at a time, and the pool that sends requests on them."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from dayzero.engines.endpoint import Endpoint, connection_failure
from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.message import Message
from dayzero.load.client.poller import Poller, Read, Stream
from dayzero.load.client.reply import Reply

_UNANSWERED = "the server closed the connection without a reply"
_AT_ONCE_US = 1_000_000  # sooner than any keep-alive timeout
_RACE_US = 1_000_000  # a server that closes later than this had taken the request, and dropped it
_GRACE_S = 0.25  # from [DONE] to the end of the response, without which the connection cannot be used again


class Habits(Struct):
    """How a server treats connections. What one batch has learned, the next begins with."""

    ends_responses: bool | None = None
    """False once it is known that this server leaves a response open after [DONE]."""
    keeps_alive: bool | None = None
    """False once it is seen to close after a response, as llama.cpp does whatever its headers say."""


class Pool:
    """As many connections as there are requests in flight. They are direct: a proxy would buffer streams."""

    def __init__(
        self, endpoint: Endpoint, habits: Habits, connect_s: float, on_unreachable: Callable[[], None]
    ) -> None:
        self._url, self._connect_s, self._on_unreachable = endpoint.address(""), connect_s, on_unreachable
        url = urlsplit(self._url)
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._tls_name = endpoint.server_name if self._tls else None
        self._host, self._port = url.hostname or "", url.port or (443 if self._tls else 80)
        self._addresses: list[Any] = []
        self.habits, self.clock = habits, Clock()
        self.idle: dict[Connection, None] = {}
        self.busy: dict[Connection, Reply] = {}

    async def open_idle(self) -> None:
        """Open a connection for later. If that fails, the request that needs it will say why."""
        with suppress(OSError, UnicodeError):
            self.idle[await self._open()] = None

    async def send(self, message: Message) -> int:
        """Send a request. Returns the time at which its reply ended, well or badly."""
        reply = message.reply
        idle = self.idle.popitem()[0] if self.idle else None
        reply.end_us = reply.progress_us = message.sent_us = now_us()
        if idle:
            ended_us = await idle.exchange(message)
            if reply.error != _UNANSWERED or ended_us - message.sent_us >= _RACE_US:
                return ended_us
            # The keep-alive race: the server closed an idle connection as the request was on its way.
            reply.error, message.resent = "", True
        try:
            connection = await self._open()
        except (OSError, UnicodeError) as error:
            reply.error = f"cannot connect to {self._url}: {connection_failure(error)}"
            reply.end_us = now_us()
            self._on_unreachable()
            return reply.end_us
        return await connection.exchange(message)

    @cached_property
    def _poller(self) -> Poller:
        return Poller(self.clock)

    async def _open(self) -> "Connection":
        connection = Connection(self)
        async with asyncio.timeout(self._connect_s):
            sock = await self._dial()
            if sys.platform == "linux" and not self._tls:
                connection.transport = self._poller.add(sock, connection)
            else:
                connection.transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: connection, sock=sock, ssl=self._tls, server_hostname=self._tls_name
                )
        return connection

    async def _dial(self) -> socket.socket:
        """Connect to the first of the host's addresses that answers, and keep to that one."""
        addresses = self._addresses or socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        self._addresses = addresses
        for address in addresses:
            try:
                sock = await _connected(address[0], address[-1])
                break
            except OSError:
                if address is addresses[-1]:
                    raise
        self._addresses = [address]
        return sock


async def _connected(family: int, address: tuple[object, ...]) -> socket.socket:
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, address)
    except BaseException:
        sock.close()
        raise
    return sock


class Connection(asyncio.Protocol):
    """It is read by the poller, or with TLS and off Linux by asyncio."""

    transport: Stream | asyncio.Transport

    def __init__(self, pool: Pool) -> None:
        self._pool, self._habits = pool, pool.habits
        self._ended: asyncio.Future[int] | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._message: Message | None = None
        self._answered = self._closed = self.streaming = False
        self._idle_at_us = 0

    def exchange(self, message: Message) -> asyncio.Future[int]:
        """Send a request. The result is the time at which its reply ended."""
        if not self._closed:
            self.transport.write(message.data)
        self._ended = ended = asyncio.get_running_loop().create_future()
        self._message, self._answered = message, False
        self._pool.busy[self] = message.reply
        if self._closed:
            self.connection_lost(None)
        return ended

    def data_received(self, data: bytes) -> None:
        """Take a read from asyncio. It has no time of the kernel's, so it is stamped now."""
        self.received((data, now_us(), self._pool.clock.attentive_us(), False))

    def received(self, read: Read) -> None:
        if (message := self._message) is None:  # such as a 408 on an idle connection
            self._close()
            return
        self._answered = True
        message.parse(read)
        reply = message.reply
        if message.complete:
            self._habits.ends_responses = True
            self._end(read[1], reuse=message.keep_alive and reply.status == 200 and not message.broken)
        elif message.broken:
            self.fail(message.broken)
        elif not reply.done:
            self.streaming = self.streaming or reply.has_begun
        elif (
            reply.error or not (message.framed and message.keep_alive) or self._habits.ends_responses is False
        ):
            self._end(now_us(), reuse=False)
        elif not self._grace:
            self._grace = asyncio.get_running_loop().call_later(_GRACE_S, self._left_open)

    def connection_lost(self, error: Exception | None) -> None:
        is_at_once = self._idle_at_us and now_us() - self._idle_at_us < _AT_ONCE_US
        if is_at_once and self._habits.keeps_alive is None:
            self._habits.keeps_alive = self._answered and self._message is not None
        if self._answered and self._message and not self._message.framed and not error:
            self._end(now_us(), reuse=False)
        else:
            self.fail("the server closed the connection in mid-reply" if self._answered else _UNANSWERED)

    def fail(self, error: str) -> None:
        if self._message and not (reply := self._message.reply).done:
            reply.error, reply.end_us = error, now_us()
        self._end(now_us(), reuse=False)

    def _close(self) -> None:
        self._closed = True
        self._pool.idle.pop(self, None)
        if hasattr(self, "transport"):
            self.transport.abort()

    def _left_open(self) -> None:
        self._habits.ends_responses = bool(self._habits.ends_responses)
        self._end(now_us(), reuse=False)

    def _end(self, moment_us: int, *, reuse: bool) -> None:
        if self._grace:
            self._grace.cancel()
        if self._ended:
            self._ended.set_result(moment_us)
        self._message = self._grace = self._ended = None
        self.streaming = False
        self._pool.busy.pop(self, None)
        if reuse and self._habits.keeps_alive is not False:
            if self._idle_at_us:  # this was its second reply
                self._habits.keeps_alive = True
            self._idle_at_us = now_us()
            self._pool.idle[self] = None
        else:
            self._close()
