"""HTTP/1.1 over one connection, one request at a time, and the pool of those that are idle."""

import asyncio
import random
from urllib.parse import quote, urlsplit

import httptools

from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.load.clock import Clock, now_us
from dayzero.load.reply import Reply
from dayzero.load.transport import Dialer, Read, Transport

UNANSWERED = "the server closed the connection without a reply"
# A read that ends with a JSON event in a whole HTTP chunk cannot be the last, so parsing it can wait.
_MORE_TO_COME = b"}\n\n\r\n"
_LAST = b"\n0\r\n\r\n"
_BROKEN = httptools.HttpParserError, httptools.HttpParserUpgrade
_AT_ONCE_US = 1_000_000  # sooner than any keep-alive timeout
_GRACE_S = 0.25  # from [DONE] to the end of the response, without which the connection cannot be used again


class Pool:
    """As many connections as there are requests in flight: it sets no limit of its own."""

    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        url = urlsplit(endpoint.url)
        tls = url.scheme == "https"
        key = endpoint.api_key
        if key and not (key.isascii() and key.isprintable()):
            raise DayzeroError(
                "the API key holds a line break or a character that no header can; set it again"
            )
        self.dialer = Dialer(url.hostname or "", url.port or (443 if tls else 80), tls, clock)
        self._base = quote(url.path, safe="/%:@+,=")
        self._headers = (
            f"Host: {url.netloc}\r\nUser-Agent: dayzero\r\nAccept: text/event-stream\r\n"
            "Accept-Encoding: identity\r\nContent-Type: application/json\r\n"
        ) + (f"Authorization: Bearer {key}\r\n" if key else "")
        self.idle: dict[Connection, None] = {}
        self.ends_responses: bool | None = None
        """False once it is known that this server leaves a response open after [DONE]."""
        self.keeps_alive: bool | None = None
        """False once it is seen to close after a response, as llama.cpp does whatever its headers say."""

    def message(self, route: str, body: bytes) -> bytes:
        head = f"POST {self._base}{route} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        return head.encode() + body

    def take(self) -> "Connection | None":
        return self.idle.popitem()[0] if self.idle else None

    async def open(self) -> "Connection":
        connection = Connection(self)
        connection.transport = await self.dialer.connect(connection)
        return connection

    def close(self) -> None:
        while connection := self.take():
            connection.close()


class Connection:
    transport: Transport

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]
        self._ended: asyncio.Future[int] | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._framed = self._chunked = self._complete = self._keep_alive = self._closed = False
        self.reply: Reply | None = None
        self._answered = self.streaming = False
        self._idle_at_us = 0
        self._unparsed: list[Read] = []
        # Streams that run in step must not all stop to parse at once.
        self._parse_at = random.randint(8, 16)

    def exchange(self, message: bytes, reply: Reply) -> asyncio.Future[int]:
        """Send a request. The result is the time at which its reply ended, well or badly."""
        self.reply = reply
        self._framed = self._chunked = self._complete = self._answered = False
        self._ended = ended = asyncio.get_running_loop().create_future()
        if self._closed:
            self.lost(None)
        else:
            self.transport.write(message)
        return ended

    def received(self, read: Read) -> None:
        if self.streaming and self._chunked and read[0].endswith(_MORE_TO_COME):
            self._unparsed.append(read)
            if len(self._unparsed) >= self._parse_at:
                self.catch_up()
        elif self.streaming and self._chunked and read[0].endswith(_LAST):
            self._take_last(read)
        else:
            self.catch_up()
            self._parse(read)

    def catch_up(self) -> None:
        """Parse what was put off. Several reads at a time take half as long as each by itself."""
        if self._unparsed and (reply := self.reply) and self._unframe(reply):
            reply.catch_up()
            if reply.done:
                self._await_end(reply)

    def _take_last(self, read: Read) -> None:
        """Free the connection for the next request first. The events can be read at leisure."""
        self._unparsed.append(read)
        if not (reply := self.reply) or not self._unframe(reply):
            return
        if self._complete:
            self._pool.ends_responses = True
            self._end(read[1], reuse=self._keep_alive)
        else:
            reply.catch_up()
            if reply.done:
                self._await_end(reply)

    def _unframe(self, reply: Reply) -> bool:
        reads, self._unparsed, bodies = self._unparsed, [], []
        feed, pieces = self._parser.feed_data, self._pieces
        try:
            for read in reads:
                feed(read[0])
                bodies.append(b"".join(pieces))
                pieces.clear()
        except _BROKEN as error:
            self.fail(f"the reply is not valid HTTP: {error}")
            return False
        reply.unread = bodies, reads
        return True

    def _parse(self, read: Read) -> None:
        reply, pieces, (data, arrived_us, since_us, exact) = self.reply, self._pieces, read
        if reply is None:  # such as a 408 on an idle connection
            self.close()
            return
        self._answered = True
        if self._idle_at_us:
            self._pool.keeps_alive = True
        broken = ""
        try:
            self._parser.feed_data(data)
        except _BROKEN as error:
            broken = f"the reply is not valid HTTP: {error}"
        if pieces:
            reply.feed((b"".join(pieces), arrived_us, since_us, exact))
            pieces.clear()
        if self._complete:
            self._pool.ends_responses = True
            self._end(arrived_us, reuse=self._keep_alive and reply.status == 200 and not broken)
        elif broken:
            self.fail(broken)
        elif reply.done:
            self._await_end(reply)
        else:
            self.streaming = reply.has_begun

    def lost(self, error: Exception | None) -> None:
        self.catch_up()
        if self._pool.keeps_alive is None and self._idle_at_us and now_us() - self._idle_at_us < _AT_ONCE_US:
            self._pool.keeps_alive = False
        if self._answered and not self._framed and not error:
            self._end(now_us(), reuse=False)
        else:
            self.fail("the server closed the connection in mid-reply" if self._answered else UNANSWERED)

    def fail(self, error: str) -> None:
        if self.reply and not self.reply.done:
            self.reply.error, self.reply.end_us = error, now_us()
        self._end(now_us(), reuse=False)

    def close(self) -> None:
        self._closed = True
        self._pool.idle.pop(self, None)
        if hasattr(self, "transport"):
            self.transport.abort()

    def _await_end(self, reply: Reply) -> None:
        if reply.error or not self._framed or not self._keep_alive or self._pool.ends_responses is False:
            self._end(now_us(), reuse=False)
        elif not self._grace:
            self._grace = asyncio.get_running_loop().call_later(_GRACE_S, self._left_open)

    def _left_open(self) -> None:
        self._pool.ends_responses = bool(self._pool.ends_responses)
        self._end(now_us(), reuse=False)

    def _end(self, moment_us: int, *, reuse: bool) -> None:
        if self._grace:
            self._grace.cancel()
        if self._ended and not self._ended.done():
            self._ended.set_result(moment_us)
        self.reply = self._ended = self._grace = None
        self.streaming = False
        if reuse and self._pool.keeps_alive is not False:
            self._idle_at_us = now_us()
            self._pool.idle[self] = None
        else:
            self.close()

    # httptools calls the rest.

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self._chunked |= name == b"transfer-encoding" and b"chunked" in value.lower()
        self._framed |= self._chunked or name == b"content-length"

    def on_headers_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive()
        if self.reply and (status := self._parser.get_status_code()) >= 200:
            self.reply.status = status

    def on_message_complete(self) -> None:
        self._complete = self._parser.get_status_code() >= 200
