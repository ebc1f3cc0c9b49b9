"""Requests that are ready to send. They are made beforehand and kept on disk, to cost no time or memory."""

import hashlib
import os
from array import array
from collections.abc import Iterable, Sequence
from typing import IO
from urllib.parse import quote, urlsplit

import msgspec

from dayzero.engines.endpoint import Endpoint
from dayzero.load.client.message import Message
from dayzero.load.client.reply import Reply
from dayzero.load.workloads.base import PlannedRequest, Session, Workload
from dayzero.load.workloads.prompts import Judge

_NO_LIMIT = 1 << 20  # stands for the output tokens of a request that has no limit
_SESSION_MARK = "<dayzero's session id>"
_HEADERS = {
    "User-Agent": "dayzero",
    "Accept": "text/event-stream",
    "Accept-Encoding": "identity",
    "Content-Type": "application/json",
}
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(PlannedRequest).decode


class Batch:
    """Some sessions of a workload. Requests are numbered through all of them."""

    def __init__(
        self,
        file: IO[bytes],
        endpoint: Endpoint,
        workload: Workload,
        sessions: Iterable[Session],
        *,
        is_warmup: bool = False,
    ) -> None:
        self._file, self.endpoint, self.workload = file, endpoint, workload
        self._heads = {name: _head(endpoint, kind.route) for name, kind in workload.kinds.items()}
        self._fields = {name: msgspec.json.encode(kind.fields)[:-1] for name, kind in workload.kinds.items()}
        self._offsets, self._session_starts = array("q", [0]), array("q", [0])
        self.has_turns = workload.case.traits.multi_turn and not is_warmup
        self.keeps_replies = self.has_turns and workload.case.history == "real"
        self.due_s = array("d")
        """For each session; empty if the workload has no times of its own."""
        self.schedule: Sequence[int] | None = None
        """When each session begins, in microseconds from the start. None for a closed loop."""
        self.dropped = self.output_tokens = 0
        self.longest = 0
        """The most context that a request is known to need."""
        self.judges: dict[int, Judge] = {}
        self.sha256 = self._store(sessions, judged=is_warmup)

    def _store(self, sessions: Iterable[Session], judged: bool) -> str:
        digest, written = hashlib.sha256(), 0
        for session in sessions:
            self.dropped += session.dropped
            if not session.requests:
                continue
            if session.judge and judged:
                self.judges[len(self)] = session.judge
            if session.due_s is not None:
                self.due_s.append(session.due_s)
            for request in session.requests:
                digest.update(request.prompt + b"\n")
                written += self._file.write(_encode(request))
                self._offsets.append(written)
                output_tokens = request.expected.output_tokens or 0
                self.output_tokens += output_tokens
                self.longest = max(self.longest, (request.expected.input_tokens or 0) + output_tokens)
            self._session_starts.append(len(self))
        self._file.flush()
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @property
    def sessions(self) -> int:
        return len(self._session_starts) - 1

    def claim_session(self) -> int | None:
        """Take the next session that no worker has taken.

        The count is the file's offset, which forked processes share and the kernel moves atomically.
        """
        session = os.lseek(self._file.fileno(), 1, os.SEEK_CUR) - 1
        return session if session < self.sessions else None

    def requests_of(self, session: int) -> range:
        return range(self._session_starts[session], self._session_starts[session + 1])

    def request(self, index: int) -> PlannedRequest:
        start, end = self._offsets[index], self._offsets[index + 1]
        return _decode(os.pread(self._file.fileno(), end - start, start))

    def message(self, session: int, replies: Sequence[str] = ()) -> Message:
        """Build the session's next request. `replies` are the server's, to its earlier turns."""
        index = self._session_starts[session] + len(replies)
        request = self.request(index)
        expected, body = request.expected, self._body(request, replies)
        reply = Reply(
            expected.output_tokens or _NO_LIMIT,
            keep_answer=self.keeps_replies or index in self.judges,
            may_be_empty=request.is_messages and expected.ends_by_itself,
        )
        # The same prompts have the same ids, so that a router treats a repeated round alike.
        conversation = session if request.thread is None else request.thread
        head = f"{self.sha256[:16]}-{conversation}".join(self._heads[request.kind])
        data = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        return Message(data, request.kind, expected, reply)

    def _body(self, request: PlannedRequest, replies: Sequence[str]) -> bytes:
        kind, fields = self.workload.kinds[request.kind], self._fields[request.kind]
        if request.fields or kind.limit_varies:
            own = (request.fields or {}) | kind.fields_with_limit(request.expected.output_tokens)
            fields = msgspec.json.encode(own)[:-1]
        if request.is_messages:
            frame = b'%b,"messages":%b}'
        else:
            frame = b'%b,"messages":[{"role":"user","content":%b}]}' if kind.chat else b'%b,"prompt":%b}'
        return frame % (fields, self.prompt(request, replies))

    def prompt(self, request: PlannedRequest, replies: Sequence[str] = ()) -> bytes:
        prompt = self.workload.expand(request.prompt) if request.is_recipe else request.prompt
        if not request.reply_positions:
            return prompt
        messages = msgspec.json.decode(prompt)
        for position, reply in zip(request.reply_positions, replies, strict=False):
            messages[position]["content"] = reply
        return msgspec.json.encode(messages)


def _head(endpoint: Endpoint, route: str) -> list[str]:
    """The request line and the headers, in pieces between which the session's id belongs."""
    url = urlsplit(endpoint.request_url(route))
    target = quote(url.path + (f"?{url.query}" if url.query else ""), safe="/%:@+,=?&;$")
    headers = endpoint.request_headers(_SESSION_MARK, {"Host": url.netloc} | _HEADERS)
    lines = [f"POST {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), ""]
    return "\r\n".join(lines).split(_SESSION_MARK)
