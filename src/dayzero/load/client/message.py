"""One request as it is sent, and the HTTP framing of its reply."""

from typing import Any

import httptools

from dayzero.load.client.poller import Read
from dayzero.load.client.reply import Reply
from dayzero.records.timings import Expected

_BROKEN = httptools.HttpParserError, httptools.HttpParserUpgrade
_MAX_HEAD_BYTES = 1 << 20


class Message:
    def __init__(self, data: bytes, kind: str, expected: Expected, reply: Reply) -> None:
        self.data, self.kind, self.expected, self.reply = data, kind, expected, reply
        self.resent = self.framed = self.complete = self.keep_alive = False
        self.broken = ""
        self.sent_us = self._head_bytes = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: Any = httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]

    def parse(self, read: Read) -> None:
        data, arrived_us, since_us, exact = read
        try:
            self._parser.feed_data(data)
        except _BROKEN as error:
            self.broken = self.broken or f"the reply is not valid HTTP: {error}"
        if not self.reply.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.broken = "the reply is not valid HTTP: its headers had not ended after 1 MiB"
        if body := b"".join(self._pieces):
            self._pieces.clear()
            self.reply.feed((body, arrived_us, since_us, exact))

    def finish(self) -> None:
        self._parser = None  # it refers back to us, and collections are rare

    # httptools calls the rest.

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        is_chunked = name == b"transfer-encoding" and b"chunked" in value.lower()
        self.framed |= is_chunked or name == b"content-length"
        if name == b"location":
            self.reply.location = value.decode(errors="replace")

    def on_headers_complete(self) -> None:
        self.keep_alive = self._parser.should_keep_alive()
        if (status := self._parser.get_status_code()) >= 200:
            self.reply.status = status

    def on_message_complete(self) -> None:
        self.complete = self._parser.get_status_code() >= 200
