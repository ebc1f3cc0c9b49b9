"""Decodes a run of chunks that carry text and nothing else of note, with no Python code for each of them.

The chunks of a stream have the same bytes around their choice: an id, a model's name and so on. Those are
decoded in the first chunk, and only compared in the others, which halves the work.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Generic, Literal, TypeVar

import msgspec

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Delta = TypeVar("_Delta")


class _Chunk(msgspec.Struct, gc=False):
    choices: tuple[msgspec.Raw]
    usage: None = None
    error: None = None
    timings: None = None


class _TextChoice(msgspec.Struct, gc=False):
    text: _Text
    finish_reason: None = None


class _DeltaChoice(msgspec.Struct, Generic[_Delta], gc=False):
    delta: _Delta
    finish_reason: None = None


class _Content(msgspec.Struct, gc=False):
    content: _Text


class _Reasoning(msgspec.Struct, gc=False):
    reasoning: _Text
    content: Literal[""] | None = None


class _ReasoningContent(msgspec.Struct, gc=False):
    reasoning_content: _Text
    content: Literal[""] | None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
# For each field that may carry the output: how to decode a choice, and how to get its text.
_READERS: dict[str, tuple[Callable[[bytes], object], Callable[[object], str]]] = {
    "text": (msgspec.json.Decoder(_TextChoice).decode, attrgetter("text")),
    "content": (msgspec.json.Decoder(_DeltaChoice[_Content]).decode, attrgetter("delta.content")),
    "reasoning": (msgspec.json.Decoder(_DeltaChoice[_Reasoning]).decode, attrgetter("delta.reasoning")),
    "reasoning_content": (
        msgspec.json.Decoder(_DeltaChoice[_ReasoningContent]).decode,
        attrgetter("delta.reasoning_content"),
    ),
}


def plain_texts(pieces: Sequence[bytes], field: str) -> list[str]:
    """Return the text in `field` of each piece, for as long as each is one plain chunk like the first."""
    texts: list[str] = []
    decode, text_of = _READERS[field]
    with suppress(ValueError):  # what was decoded before it stays in the list
        if pieces:
            (choice,) = _decode_chunk(pieces[0].removeprefix(b"data: ")).choices
            before, _, after = pieces[0].partition(choice)
            choices = map(bytes.removesuffix, map(bytes.removeprefix, pieces, repeat(before)), repeat(after))
            texts.extend(map(text_of, map(decode, choices)))
    return texts
