"""The HTTP framing of one reply. Each read carries its time, so parsing it can be put off."""

from typing import Any

import httptools

from dayzero.load.client.reads import Read
from dayzero.load.client.reply import Reply

_BROKEN = httptools.HttpParserError, httptools.HttpParserUpgrade
_MAX_HEAD_BYTES = 1 << 20


class Response:
    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.head = b""
        """The status line and headers of a stream, while they are put off."""
        self.put_off: list[Read] = []
        """Reads of a chunked body that end with an event, and at most one after them that ends the body."""
        self.framed = self.chunked = self.complete = self.keep_alive = False
        self.broken = ""
        self._head_bytes = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: Any = httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]

    def parse(self, read: Read) -> None:
        self.catch_up()
        if body := self._body(read[0]):
            self.reply.feed((body, *read[1:]))

    def catch_up(self) -> None:
        """Parse what was put off. Many reads at a time take half as long as each by itself."""
        if self.head:
            self._body(self.head)
            self.head = b""
        if not self.put_off:
            return
        reads = self.put_off.copy()
        self.put_off.clear()  # the connection adds to this same list
        feed, pieces, ends = self._parser.feed_data, self._pieces, []
        try:
            for read in reads:
                feed(read[0])
                ends.append(len(pieces))
        except _BROKEN as error:
            self.broken = self.broken or f"the reply is not valid HTTP: {error}"
        if not self.broken:
            self.reply.feed_all(pieces, reads, ends)
        pieces.clear()

    def finish(self) -> None:
        if self.put_off:
            self.catch_up()
            if not (self.complete or self.reply.done or self.reply.error):
                self.reply.error = self.broken or "the reply is not valid HTTP: it ended within a chunk"
        self._parser = None  # it refers back to us, and collections are rare

    def _body(self, data: bytes) -> bytes:
        try:
            self._parser.feed_data(data)
        except _BROKEN as error:
            self.broken = self.broken or f"the reply is not valid HTTP: {error}"
        if not self.reply.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.broken = "the reply is not valid HTTP: its headers had not ended after 1 MiB"
        body = b"".join(self._pieces)
        self._pieces.clear()
        return body

    # httptools calls the rest.

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self.chunked |= name == b"transfer-encoding" and b"chunked" in value.lower()
        self.framed |= self.chunked or name == b"content-length"

    def on_headers_complete(self) -> None:
        self.keep_alive = self._parser.should_keep_alive()
        if (status := self._parser.get_status_code()) >= 200:
            self.reply.status = status

    def on_message_complete(self) -> None:
        self.complete = self._parser.get_status_code() >= 200
