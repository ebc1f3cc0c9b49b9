"""A workload yields sessions of requests. Each request states what the server should count for it."""

import hashlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from dayzero.load.workloads.prompts import Judge, PromptGenerator
from dayzero.records.timings import Expected
from dayzero.study.cases import Case
from dayzero.study.kinds import Kind
from dayzero.study.lengths import Varied

LEAST_ROOM_FOR_OUTPUT = 6  # SGLang refuses a prompt that leaves less of the context


class PlannedRequest(msgspec.Struct, array_like=True, gc=False):
    """One request to send.

    In a later turn, an `expected.cached_tokens` of None is taken from the counts of the turn before.
    """

    prompt: bytes
    """JSON: token ids, a text, or the content of one user's message; with `is_messages`, all messages."""
    expected: Expected
    kind: str = ""
    is_messages: bool = False
    reply_positions: Sequence[int] = ()
    """The messages whose content becomes the server's real reply to the first turn, the second, and so on."""
    is_recipe: bool = False
    """Whether `prompt` is only a short recipe, which `Workload.expand` turns into the JSON when it is due."""
    fields: dict[str, Any] | None = None
    """Further fields of the body, such as tools."""
    thread: int | None = None
    """Equal for the requests of one conversation, even where each is a session of its own."""


@dataclass(slots=True)
class Session:
    """Requests that are sent one after the other. Most workloads have one in each."""

    requests: Sequence[PlannedRequest]
    dropped: int = 0
    """How many more it would have had, if they had fitted the context."""
    due_s: float | None = None
    """When it begins, if the workload has times of its own."""
    judge: Judge | None = None
    """Tells whether the answer to its first request is right."""


@dataclass
class Workload(ABC):
    """The requests of one round of a case."""

    case: Case
    kinds: Mapping[str, Kind]
    """How requests are sent to this server, with what the warm-up has learned. A mix has several."""
    generator: PromptGenerator
    """Its seed is replaced when the server may have the usual prompts cached."""
    seed: int = 0
    """The study's. It is never replaced, so what is drawn from it is the same for every deployment."""
    max_context: int | None = None
    with_prompts: bool = True
    """False for a preview, which reads everything but the prompts."""
    unsent_fields: set[str] = field(default_factory=set)
    """The fields of a file's requests that were left out so far."""

    @abstractmethod
    def sessions(self, first: int) -> Iterator[Session]:
        """Yield sessions without end. Only a trace at its own times ends.

        `first` numbers the first of them within the round. The steps of a search and the warm-up each begin
        at another number, and must not repeat one another's prompts.
        """

    def warmups(self, first: int) -> Iterator[Session]:
        """Yield the sessions of the warm-up. Only the first request of each is sent."""
        return self.sessions(first)

    def expand(self, recipe: bytes) -> bytes:
        """The JSON of a prompt that was given as a recipe. This runs while requests are timed."""
        raise NotImplementedError

    def fits(self, input_tokens: int, output_tokens: int) -> bool:
        needed = input_tokens + max(output_tokens, LEAST_ROOM_FOR_OUTPUT)
        return self.max_context is None or needed <= self.max_context

    def draw_length(self, length: int | Varied | None, *place: object) -> int:
        """The length at a place, such as ("input", 7). All rounds and cases of a family have the same."""
        if not isinstance(length, Varied):
            return length or 0
        digest = hashlib.sha256(repr((self.seed, self.case.family, *place)).encode()).digest()
        return length.quantile((int.from_bytes(digest[:6]) + 0.5) / 2**48)


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Find the length of the common prefix by bisection: comparing slices is far faster than a loop."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])
