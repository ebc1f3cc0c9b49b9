"""Sends one chat request and parses its reply strictly. Keeps the raw bytes and any protocol error."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

import requests
import urllib3
from pydantic import BaseModel, Field, ValidationError

from dayzero.engines.endpoint import Endpoint, Unreachable, complaint
from dayzero.load.client.sse import EventTooLong, Parser
from dayzero.records.tool_calls import Call

ROUTE = "/v1/chat/completions"
MAX_BYTES = 64 * 2**20
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")
_REASONING_PARTS = ("thinking", "reasoning", "reasoning_text")
_MIN_DISTINCT_CHARACTERS = 3  # "!", "!", "!!" are tokens that a model may really write


@dataclass
class Reply:
    request: dict[str, Any]
    status: int | None = None
    """None when the server gave no answer at all."""
    raw: bytearray = field(default_factory=bytearray)
    breach: str | None = None
    """How the reply violated the protocol, or why it did not arrive."""
    stalled: bool = False
    content: str = ""
    reasoning: str = ""
    calls: dict[int, Call] = field(default_factory=dict)
    finish: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    chunks: int = 0
    """The number of chunks that carried output."""
    content_chunks: list[str] = field(default_factory=list)
    reasoning_chunks: list[str] = field(default_factory=list)
    tokens: list[bytes] = field(default_factory=list)
    """The tokens that came with log-probabilities."""
    began: float = field(default_factory=time.perf_counter)
    ttft_ms: float | None = None
    e2e_ms: float | None = None

    @property
    def streamed(self) -> bool:
        return bool(self.request.get("stream"))

    @property
    def text(self) -> str:
        return self.raw.decode(errors="replace")

    @property
    def raw_text(self) -> str | None:
        """What the model wrote before any parser. None unless every token was listed, and is whole text."""
        text = b"".join(self.tokens).decode(errors="replace")
        return text if len(self.tokens) == self.completion_tokens and "\ufffd" not in text else None

    @property
    def complaint(self) -> str:
        return complaint(self.raw)

    def move_inline_reasoning(self, markers: tuple[str, str] | None) -> None:
        """Take the reasoning out of the content, if a study says that the parser leaves it there."""
        if not markers:
            return
        opening, closing = markers
        reasoning, closed, answer = self.content.partition(closing)
        if closed or reasoning.lstrip().startswith(opening):  # the chat template may have opened it
            self.reasoning += reasoning.lstrip().removeprefix(opening)
            self.content = answer.lstrip()


def first_repeat(chunks: Sequence[str]) -> str | None:
    """Find the first chunk that begins with all the text before it, where it should hold only what is new.

    A model may say a word twice, so one chunk that equals the one before it proves nothing.
    """
    grows = len(chunks) >= 3 and len(chunks[0]) < len(chunks[1]) < len(chunks[2])
    is_cumulative = grows and all(later.startswith(earlier) for earlier, later in pairwise(chunks))
    if is_cumulative and len(set(chunks[-1])) >= _MIN_DISTINCT_CHARACTERS:
        return chunks[1]
    before = "".join(chunks[:2])
    for chunk in chunks[2:]:
        if chunk.startswith(before) and len(set(before)) >= _MIN_DISTINCT_CHARACTERS:
            return chunk
        before += chunk
    return None


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Part(BaseModel):
    """One entry of a content list, such as Mistral's API sends."""

    type: str
    text: str | None = None
    thinking: "str | list[_Part] | None" = None

    def words(self) -> str:
        if isinstance(self.thinking, list):
            return "".join(part.words() for part in self.thinking)
        return self.thinking or self.text or ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None

    def reasoning_and_answer(self) -> tuple[str, str]:
        reasoning = self.reasoning or self.reasoning_content or ""
        if not isinstance(self.content, list):
            return reasoning, self.content or ""
        thoughts = "".join(part.words() for part in self.content if part.type in _REASONING_PARTS)
        answer = "".join(part.text or "" for part in self.content if part.type not in _REASONING_PARTS)
        return reasoning or thoughts, answer


class _Token(BaseModel):
    token: str
    bytes: list[Annotated[int, Field(ge=0, le=255)]] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    logprobs: Annotated[_Logprobs | Any, Field(union_mode="left_to_right")] = None
    """An unknown format is not a protocol error. It only gives no tokens."""
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


class _ProtocolError(Exception):
    pass


def send(endpoint: Endpoint, body: dict[str, Any], idle: float, *, hang_up: bool = False) -> Reply:
    """Send a request. A server's failure is noted in the reply. `hang_up` disconnects at the first output."""
    reply = Reply(body)
    try:
        with endpoint.call(ROUTE, body, timeout=idle, stream=True) as response:
            reply.status = response.status_code
            parse(reply, _read_body(response, reply, idle), hang_up)
    except Unreachable as error:
        reply.breach, reply.stalled = str(error), True
    except (urllib3.exceptions.TimeoutError, TimeoutError):
        reply.breach, reply.stalled = f"the reply stalled for {idle:g} s", True
    except (urllib3.exceptions.HTTPError, OSError):
        reply.breach = "the connection broke before the reply was complete"
    reply.e2e_ms = (time.perf_counter() - reply.began) * 1000
    return reply


def parse(reply: Reply, pieces: Iterable[bytes], hang_up: bool) -> None:
    """Fill in a reply from the pieces of its body, as they arrive or as they were stored."""
    try:
        if reply.status == 200 and reply.streamed:
            _read_stream(reply, pieces, hang_up)
        else:
            whole = b"".join(pieces)
            if reply.status != 200:
                return
            _add_chunk(reply, whole)
        if not hang_up and reply.finish not in _FINISH_REASONS:
            has = f"the finish reason {reply.finish!r}" if reply.finish else "no finish reason"
            raise _ProtocolError(f"the reply has {has}")
    except (_ProtocolError, EventTooLong) as breach:
        reply.breach = str(breach)


def _read_body(response: requests.Response, reply: Reply, idle: float) -> Iterator[bytes]:
    """Yield the body as it arrives. Only output resets the timeout; keep-alives do not."""
    chunks, deadline = 0, time.monotonic() + idle
    while piece := response.raw.read1(65536, decode_content=True):
        reply.raw += piece
        if len(reply.raw) > MAX_BYTES:
            del reply.raw[2**20 :]
            raise _ProtocolError(f"the reply is longer than {MAX_BYTES >> 20} MiB")
        yield piece
        if reply.chunks > chunks:
            chunks, deadline = reply.chunks, time.monotonic() + idle
        elif time.monotonic() > deadline:
            raise TimeoutError


def _read_stream(reply: Reply, pieces: Iterable[bytes], hang_up: bool) -> None:
    parser, events = Parser(), 0
    limit = reply.request.get("max_tokens")
    for piece in pieces:
        for event in parser.feed(piece):
            events += 1
            if event.data.strip() == b"[DONE]":
                return
            if event.name == b"error":
                raise _ProtocolError(f"HTTP 200, then an error: {event.data.decode(errors='replace')}")
            if event.data.strip():
                _add_chunk(reply, event.data)
            if reply.chunks and reply.ttft_ms is None:
                reply.ttft_ms = (time.perf_counter() - reply.began) * 1000
            if reply.chunks and hang_up:
                return
            # Generous, because a gateway may split a token into characters.
            if isinstance(limit, int) and reply.chunks > 16 * limit + 256:
                raise _ProtocolError(f"the stream runs on far past max_tokens {limit}")
    if not events:
        raise _ProtocolError(f"a stream was asked for, but the reply holds no event: {reply.complaint}")


def _add_chunk(reply: Reply, data: bytes) -> None:
    """Add one event of a stream, or a whole reply."""
    try:
        chunk = _Chunk.model_validate_json(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"])) or "its body"
        raise _ProtocolError(f"the reply is malformed at {place}: {error['msg']}") from None
    if chunk.error or chunk.object == "error":
        raise _ProtocolError(f"HTTP 200, then an error: {complaint(data)}")
    if chunk.usage:
        reply.prompt_tokens = chunk.usage.prompt_tokens
        reply.completion_tokens = chunk.usage.completion_tokens
    if chunk.choices:
        _add_choice(reply, chunk.choices[0])


def _add_choice(reply: Reply, choice: _Choice) -> None:
    message = (choice.delta if reply.streamed else choice.message) or _Message()
    reasoning, content = message.reasoning_and_answer()
    reply.finish = choice.finish_reason or reply.finish
    if isinstance(choice.logprobs, _Logprobs):
        for token in choice.logprobs.content or []:
            reply.tokens.append(token.token.encode() if token.bytes is None else bytes(token.bytes))
    if content:
        reply.content += content
        reply.content_chunks.append(content)
    if reasoning:
        reply.reasoning += reasoning
        reply.reasoning_chunks.append(reasoning)
    if content or reasoning or message.tool_calls:
        reply.chunks += 1
    for position, part in enumerate(message.tool_calls or []):
        index = part.index if reply.streamed else position
        if index is None:
            raise _ProtocolError("a streamed tool call has no index")
        so_far = reply.calls.get(index) or Call(name="", arguments="")
        function = part.function or _Function()
        reply.calls[index] = Call(
            id=part.id or so_far.id,
            name=so_far.name + (function.name or ""),
            arguments=so_far.arguments + (function.arguments or ""),
        )
