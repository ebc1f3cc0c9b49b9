"""HTTP/1.1 over one connection, one request at a time, and the pool of those that are idle."""

import asyncio
import random
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.reads import MORE_TO_COME, Read
from dayzero.load.client.response import Response
from dayzero.load.client.transport import Dialer, Transport

UNANSWERED = "the server closed the connection without a reply"
_LAST = b"\n\n\r\n0\r\n\r\n"  # the end of an event, of its chunk, and of the body
_AT_ONCE_US = 1_000_000  # sooner than any keep-alive timeout
_BYTES_PUT_OFF = 6_000  # for each stream: more saves little CPU time, and makes the end of a reply slower
_GRACE_S = 0.25  # from [DONE] to the end of the response, without which the connection cannot be used again

NextRequest = Callable[[int], tuple[bytes, Response] | None]
"""Is given the time at which a reply ended. Returns a message to send at once with its response, or None."""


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
        self._ended: asyncio.Future[int] | None = None
        self._next_request: NextRequest | None = None
        self._grace: asyncio.TimerHandle | None = None
        self.response: Response | None = None
        self._answered = self._closed = self.streaming = False
        self._idle_at_us = self.room = 0
        self.put_off: list[Read] = []

    def exchange(
        self, message: bytes, response: Response, next_request: NextRequest | None = None
    ) -> asyncio.Future[int]:
        """Send a request. The result is the time at which its reply ended, well or badly.

        While the connection can be used again, each request that `next_request` gives is sent as the reply
        before it ends, which is sooner than a task could wake. The result is then that of the last.
        """
        self._ended = ended = asyncio.get_running_loop().create_future()
        self._next_request = next_request
        self._send(message, response)
        return ended

    def _send(self, message: bytes, response: Response) -> None:
        self.response, self._answered, self.put_off = response, False, response.put_off
        if self._closed:
            self.lost(None)
        else:
            self.transport.write(message)

    def received(self, read: Read) -> None:
        if (response := self.response) is None:  # such as a 408 on an idle connection
            self.close()
            return
        if self.streaming and response.chunked:
            if read[0].endswith(MORE_TO_COME):
                response.put_off.append(read)
                self.room -= len(read[0])
                if self.room <= 0:
                    self._parse_put_off()
                return
            if read[0].endswith(_LAST):  # the next request comes first; Response.finish checks this one
                response.put_off.append(read)
                self._pool.ends_responses = True
                self._end(read[1], reuse=response.keep_alive)
                return
        first, self._answered = not self._answered, True
        if self._idle_at_us:
            self._pool.keeps_alive = True
        if first and read[0].endswith(b": chunked\r\n\r\n") and read[0].startswith(b"HTTP/1.1 200 "):
            response.head = read[0]
        else:
            response.parse(read)
            self._follow(response, read[1])

    def catch_up(self) -> None:
        """Parse all that was read so far."""
        self.transport.deliver_held()
        self._parse_put_off()

    def _parse_put_off(self) -> None:
        if (response := self.response) and (response.put_off or response.head):
            response.catch_up()
            self._follow(response, now_us())

    def _follow(self, response: Response, arrived_us: int) -> None:
        reply = response.reply
        if response.complete:
            self._pool.ends_responses = True
            self._end(arrived_us, reuse=response.keep_alive and reply.status == 200 and not response.broken)
        elif response.broken:
            self.fail(response.broken)
        elif not reply.done:
            # Streams that run in step must not all stop to parse at once, so the first batch has any size.
            room = _BYTES_PUT_OFF if self.streaming else random.randint(1, _BYTES_PUT_OFF)
            self.streaming = reply.has_begun
            self.room = room if self.streaming and response.chunked else 0
            if end_us := reply.expected_end_us():
                self._pool.dialer.naps.expected_ends_us[self] = end_us
        elif (
            reply.error or not (response.framed and response.keep_alive) or self._pool.ends_responses is False
        ):
            self._end(now_us(), reuse=False)
        elif not self._grace:
            self._grace = asyncio.get_running_loop().call_later(_GRACE_S, self._left_open)

    def lost(self, error: Exception | None) -> None:
        self._parse_put_off()
        if self._pool.keeps_alive is None and self._idle_at_us and now_us() - self._idle_at_us < _AT_ONCE_US:
            self._pool.keeps_alive = False
        if self._answered and self.response and not self.response.framed and not error:
            self._end(now_us(), reuse=False)
        else:
            self.fail("the server closed the connection in mid-reply" if self._answered else UNANSWERED)

    def fail(self, error: str) -> None:
        if self.response and not (reply := self.response.reply).done:
            reply.error, reply.end_us = error, now_us()
        self._end(now_us(), reuse=False)

    def close(self) -> None:
        self._closed = True
        self._pool.idle.pop(self, None)
        self._pool.dialer.naps.expected_ends_us.pop(self, None)
        if hasattr(self, "transport"):
            self.transport.abort()

    def _left_open(self) -> None:
        self._pool.ends_responses = bool(self._pool.ends_responses)
        self._end(now_us(), reuse=False)

    def _end(self, moment_us: int, *, reuse: bool) -> None:
        if self._grace:
            self._grace.cancel()
        self.response = self._grace = None
        self._pool.dialer.naps.expected_ends_us.pop(self, None)
        self.streaming, self.room, self.put_off = False, 0, []
        if self._ended and not self._ended.done():
            try:
                if reuse and self._pool.keeps_alive and self._send_next(moment_us):
                    return
                self._ended.set_result(moment_us)
            except Exception as error:  # such as a full disk; over TLS, a raised error would be lost
                self._ended.set_exception(error)
        self._ended = self._next_request = None
        if reuse and self._pool.keeps_alive is not False:
            self._idle_at_us = now_us()
            self._pool.idle[self] = None
        else:
            self.close()

    def _send_next(self, moment_us: int) -> bool:
        following = self._next_request(moment_us) if self._next_request else None
        if following:
            self._send(*following)
        return following is not None
